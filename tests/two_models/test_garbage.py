"""A rewritten node whose wrong values change with the graph, as those from memory that nothing wrote do."""

import numpy as np

from tests.models import save
from tests.planted import Fault, blamed, diagnose_with

ORIGINAL = "g (float[2, 3] x) => (float[2, 3] y) { a = Sin(x) b = Add(a, a) c = Abs(b) y = Neg(c) }"
REWRITTEN = ORIGINAL.replace("Add(a, a)", "Sum(a, a)")
X = {"x": np.float32([[1, 2, 3], [4, 5, 6]])}


def diagnosed(folder, *faults):
    (folder / "other").mkdir()
    return diagnose_with(save(folder, ORIGINAL), X, *faults, suspect_model=save(folder / "other", REWRITTEN))


def has_sum(model):
    return any(node.op_type == "Sum" for node in model.graph.node)


def in_the_model(model, feeds):
    return has_sum(model) and len(model.graph.output) == 1 and len(model.graph.node) > 1


def test_it_is_proven_by_separation(tmp_path):
    inside = Fault(("b",), operand=np.float32(1e8), when=in_the_model)
    exposed = Fault(("b",), operand=np.float32(7e9), when=lambda *given: has_sum(given[0]) and not in_the_model(*given))
    found = diagnosed(tmp_path, inside, exposed)
    assert (blamed(found), found.findings[0].proof, found.complete) == ([["b"]], "separation", True)


def test_a_node_that_is_right_wherever_it_is_seen_is_not(tmp_path):
    """Restoring it only keeps its neighbour from going wrong."""
    assert diagnosed(tmp_path, Fault(("c",), operand=np.float32(1e8), when=in_the_model)).findings == ()
