"""Nodes that do what the specification says, and go wrong since a value leaves the range of float16."""

import math
from collections.abc import Collection

import numpy as np

from bisect_ort.graph import operators
from bisect_ort.graph.patch import in_float32
from bisect_ort.graph.protos import bodies
from bisect_ort.method.audit import Audit
from bisect_ort.probe import CutResult
from bisect_ort.probe.allowance import terms_summed
from bisect_ort.tensors.float16 import FLOAT16_MAX
from bisect_ort.tensors.scales import largest_magnitude
from bisect_ort.tensors.store import Tensor


def out_of_range(audit: Audit, wrong: Collection[str]) -> list[frozenset[str]]:
    """Sets of nodes, each from one whose result overflows to those that bring it back into range.

    A reference may go on in float32 between float16 nodes, and overflow only in the copy that it exposes.
    """
    graph, upstream = audit.graph, audit.graph.ancestors(wrong, set(audit.nodes))
    regions: list[set[str]] = []
    region_of: dict[str, set[str]] = {}
    for node in audit.nodes:
        if node not in upstream or bodies(graph.nodes[node]):
            continue
        joined = [region_of[value] for value in graph.reads[node] if value in region_of]
        beyond = list(filter(audit.is_beyond_float16, graph.writes[node]))
        # A mask that holds Inf on purpose is no overflow.
        starts = beyond and not any(map(audit.is_beyond_float16, graph.reads[node]))
        if not (joined or starts):
            continue
        region = {node}.union(*joined)
        regions = [*(other for other in regions if other not in joined), region]
        region_of |= {value: region for value, other in region_of.items() if other in joined}
        region_of |= dict.fromkeys(beyond, region)
    return [frozenset(region) for region in regions]


def is_right_in_float32(cut: CutResult) -> bool:
    """The control for a set that is out of range. A target that computes float32 in float16 can't run it."""
    traced, problem = cut.traced, cut.problem
    if problem.suspect.precision == "float16":
        return True
    widened = problem.of(in_float32(problem.graph, cut.spec.nodes, traced.types_at(cut.spec.nodes)))
    return not traced.oracle.observe(widened, cut.symptom, expected=cut.seen.reference).symptoms


def overflows_inside(cut: CutResult) -> bool:
    """Is it one node whose sums can leave the range, and that is right on inputs too small for that?"""
    (name, *others), run, traced, store = cut.spec.nodes, cut.symptom.run, cut.traced, cut.traced.store
    node = traced.graph.nodes[name]
    if others or run is None or cut.symptom.failure or traced.precision_of([name]) != "float16":
        return False
    is_product = node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    if not (is_product or node.op_type in (*operators.REDUCING, *operators.NORMALIZING, "AveragePool")):
        return False
    # Beside a bias, any fault fades with a product's input, so only its NaN and Inf count.
    if is_product and all(found.mismatch != "nonfinite" for found in cut.seen.differences.values()):
        return False
    data, terms = cut.problem.runs[run].get(node.input[0]), terms_summed(node, traced.typed)
    if not (isinstance(data, Tensor) and terms):
        return False
    power = 2 if node.op_type in operators.SQUARING else 1
    largest_sum = terms * largest_magnitude(store.get(data)) ** power
    if is_product:
        largest_sum *= largest_magnitude(traced.array_of(node.input[1], traced.trace.values[run]))
    if largest_sum <= FLOAT16_MAX:
        return False
    halvings = math.ceil(math.log2(largest_sum / FLOAT16_MAX) / power) + 1
    smaller = store.put((store.get(data).astype(np.float32) / 2**halvings).astype(data.dtype))
    scaled = cut.problem.fed({run: {**cut.problem.runs[run], node.input[0]: smaller}})
    return traced.oracle.ask(scaled, cut.symptom) == "gone"
