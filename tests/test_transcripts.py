"""Each probe and the summary of some planted cases, so that an extra probe or a changed word shows in a diff.

`pytest tests/test_transcripts.py --update-transcripts` writes them anew.
"""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from bisect_ort import diagnose
from bisect_ort.report.terminal import summary
from tests.method.test_loops import FEEDBACK, RECURRENT, frames, once_the_state_passes, scaled
from tests.models import X, chain, parse, save
from tests.planted import Fault, diagnose_with, planted
from tests.support import needs
from tests.two_models.rewrites import compared

FOLDER = Path(__file__).with_name("transcripts")
EDGES = "g (float[N, 3] x) => (float[N, 3] y) "
NEAR_TIE = EDGES + "{ a = Abs(x) b = Abs(x) more = Greater(a, b) picked = Where(more, x, a) y = Neg(picked) }"
BRANCH = (
    EDGES
    + """<bool yes = {1}> { a = Abs(x) y = If(yes) <
    then_branch = t () => (float[N, 3] p) { inner = Neg(a) p = Relu(inner) },
    else_branch = f () => (float[N, 3] q) { q = Neg(a) }> }"""
)
PLAIN = ("Neg", "Abs", "Neg", "Softsign")


def unexposed(model, feeds):
    return all(output.name != "n5" for output in model.graph.output)


def second_run(model, feeds):
    return len(feeds) > 1


ONE_MODEL = {
    "agree": (chain(9, PLAIN), []),
    "one_node": (chain(9, PLAIN), [Fault(("n3",))]),
    "two_nodes": (chain(9, PLAIN), [Fault(("n2",)), Fault(("n8",))]),
    "same_fault_twice": (chain(9, PLAIN), [Fault(("n4",)), Fault(("n8",))]),
    "fusion": (chain(16, PLAIN), [Fault(("n5", "n6"), when=unexposed)]),
    "load_error": (chain(16, PLAIN), [Fault(("n11",), "load-error")]),
    "crash_before_a_wrong_result": (chain(16, PLAIN), [Fault(("n3",), "crash"), Fault(("n12",))]),
    "earlier_run": (chain(9, PLAIN), [Fault(("n4",), when=second_run)]),
    "in_a_branch": (BRANCH, [Fault(("inner",), operand=np.float32(2))]),
    "noise": (NEAR_TIE, [Fault(("a",), op="Mul", operand=np.float32(1 + 2e-6))]),
}
# The original, and what the rewritten model has in place of the @.
TWO_MODELS = {
    "edit": ("{ a = Neg(x) b = @ y = Softsign(b) }", "LeakyRelu<alpha = 0.25>(a)", "LeakyRelu<alpha = 0.5>(a)"),
    "precision": (
        "<float k = {1e5}> { a = Mul(x, k) @ y = Div(c, k) }",
        "c = Neg(a)",
        "narrow = Cast<to = 16>(a) b = Cast<to = 1>(narrow) c = Neg(b)",
    ),
}
LOOPS = {
    "loop_late_step": Fault(("kept",), when=once_the_state_passes(12)),
    "loop_drift": scaled("kept", 5e-5),
}
NET = """from torch import nn

class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = 0.25

    def forward(self, x):
        return nn.functional.leaky_relu(x, self.slope)

def build():
    return nn.Sequential(nn.Softsign(), Leaky(), nn.Softsign()).eval()
"""


def transcript(diagnosis):
    lines = []
    for probe in diagnosis.probes:
        nodes = ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in probe.nodes)
        lines.append(f"{probe.step}: [{nodes}] {probe.answer or 'ran'}")
    return "\n".join([*lines, "", summary(diagnosis, None).plain, ""])


@pytest.fixture
def is_as_pinned(request, all_sessions):
    def check(name, diagnosis):
        path = FOLDER / f"{name}.txt"
        if request.config.getoption("--update-transcripts"):
            path.write_bytes(transcript(diagnosis).encode())
        assert transcript(diagnosis) == path.read_text("utf-8")

    return check


@pytest.mark.parametrize("name", ONE_MODEL)
def test_one_model(tmp_path, is_as_pinned, name):
    text, faults = ONE_MODEL[name]
    is_as_pinned(name, diagnose_with(save(tmp_path, text), X, *faults))


@pytest.mark.parametrize("name", TWO_MODELS)
def test_two_models(tmp_path, is_as_pinned, name):
    text, *versions = TWO_MODELS[name]
    with planted():
        found = compared(tmp_path, *(parse(EDGES + text.replace("@", each)) for each in versions), X, rtol=1e-4)
    is_as_pinned(name, found)


@pytest.mark.parametrize("name", LOOPS)
def test_loop(tmp_path, is_as_pinned, name):
    is_as_pinned(name, diagnose_with(save(tmp_path, RECURRENT), frames(40), LOOPS[name], **FEEDBACK))


def test_conversion(tmp_path, is_as_pinned):
    model = parse("g (float[N, 3] x) => (float[N, 3] y) { a = MatMul(x, even) b = Neg(a) y = MatMul(b, spiked) }")
    # One large weight takes all steps of int8 for itself, and meets only zeros.
    weights = {"even": np.float32([[1, 0, 0], [0, 1, 0], [0, 0, 0]]), "spiked": np.diag(np.float32([1, 1, 1000]))}
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    is_as_pinned("conversion", diagnose_with(save(tmp_path, model), X, convert="int8-dynamic"))


def test_export(tmp_path, is_as_pinned):
    needs(importlib.util.find_spec("torch"), "needs torch")
    (tmp_path / "net.py").write_text(NET)
    model = save(tmp_path, EDGES + "{ a = Softsign(x) b = LeakyRelu<alpha = 0.5>(a) y = Softsign(b) }")
    found = diagnose(model, X, reference=f"torch@{tmp_path / 'net.py'}:build", suspect="cpu", quick=True)
    # Releases are no part of what is pinned.
    sides = {
        side: replace(each, runtime=replace(each.runtime, release="1", details={}))
        for side, each in (("reference", found.reference), ("suspect", found.suspect))
    }
    is_as_pinned("export", replace(found, **sides))
