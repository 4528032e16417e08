"""Real exports by both exporters, held against their modules."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.report.page import render
from bisect_ort.report.terminal import summary
from tests.models import X, save
from tests.support import needs

NETS = Path(__file__).with_name("nets.py")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    needs(importlib.util.find_spec("torch") and importlib.util.find_spec("onnxscript"), "needs torch and onnxscript")
    folder = tmp_path_factory.mktemp("exports")
    subprocess.run([sys.executable, NETS], cwd=folder, check=True, capture_output=True)
    return folder


def compared(exports, model, function, **options):
    model = exports / f"{model}.onnx" if isinstance(model, str) else model
    options = {"suspect": "cpu", **options}
    return diagnose(model, exports / "feed.npz", reference=f"torch@{NETS}:{function}", **options)


def modules(diagnosis):
    return [(finding.kind, finding.module) for finding in diagnosis.findings]


@pytest.mark.parametrize("model", ["sound", "sound_dynamo"])
def test_a_sound_export_agrees(exports, model):
    assert compared(exports, model, "sound").verdict == "agree"


def test_only_the_worker_imports_torch(exports):
    script = (
        "import sys, bisect_ort\n"
        "found = bisect_ort.diagnose('sound.onnx', 'feed.npz', reference=sys.argv[1], suspect='cpu')\n"
        "print(found.verdict, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, f"torch@{NETS}:sound"], cwd=exports, text=True)
    assert printed.split() == ["agree", "False"]


@pytest.mark.parametrize(
    ("model", "function", "module", "cause"),
    [
        ("frozen_size", "frozen_size", "blocks.1.mix", "the file has 6 where this input has 12"),
        ("frozen_view", "frozen_view", "blocks.1.mix", "A size was frozen"),
        ("clamped_dynamo", "clamped", "blocks.1.mix", "takes the other way at nets.py:"),
        ("skipping", "skipping", "blocks.1.mix", "takes the other way"),
        ("norm", "norm", "blocks.1.mix", "exported in training mode"),
        ("dropout", "dropout", "blocks.1.mix", "exported in training mode"),
        ("other_weights", "sound", "blocks.2.before", "with its blocks.2.before.weight, these"),
        ("other_slope", "sound", "blocks.1.mix", "with alpha=0.2 on"),
    ],
)
def test_a_mistake_is_traced_to_its_module_and_its_cause(exports, model, function, module, cause):
    # The optimizer drops a Dropout even in training mode.
    found = compared(exports, model, function, suspect=TargetSpec("cpu", level="disable"))
    assert modules(found) == [("export", module)]
    assert cause in found.findings[0].cause
    assert found.complete
    assert found.findings[0].heals


def test_modules_are_paired_by_value_where_the_names_are_lost(exports):
    model = onnx.load(exports / "clamped.onnx")
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}"
    found = compared(exports, model, "clamped")
    (finding,) = found.findings
    assert (finding.module, finding.module_class, finding.referee) == ("blocks.1.mix", "Clamped", "suspect")
    assert [node.op_type for node in finding.nodes] == ["Tanh"]
    assert finding.proof == "substitution"
    line = int(finding.module_source.removeprefix("nets.py:"))
    assert NETS.read_text().splitlines()[line].strip() == "if x.shape[1] > 8:"
    assert all("blocks.1.mix" in text for text in (summary(found, None).plain, render(found)))


def test_a_later_mistake_hides_no_earlier_one(exports):
    found = compared(exports, "two_mistakes", "two_mistakes", private=True)
    assert modules(found) == [("export", "blocks.0.mix"), ("export", "blocks.2.mix")]
    assert [finding.proof for finding in found.findings] == ["substitution"] * 2


def test_the_order_of_named_inputs_does_not_matter(exports):
    model = onnx.load(exports / "sound.onnx")
    model.graph.input.reverse()
    assert compared(exports, model, "sound").verdict == "agree"


@pytest.mark.parametrize("name", ["swapped", "swapped_and_renamed", "by_keywords", "skips"])
def test_inputs_go_to_the_parameters_of_their_names(exports, name):
    """The saved output is PyTorch's, called with keywords."""
    model, feed = exports / f"{name}.onnx", exports / f"{name}.npz"
    (got,) = onnxruntime.InferenceSession(model).run(None, dict(np.load(feed)))
    is_sound = np.allclose(got, np.load(exports / f"{name}.npy"), atol=1e-5)
    assert is_sound == ("swapped" not in name)
    found = diagnose(model, feed, reference=f"torch@{NETS}:encoder", suspect="cpu")
    assert found.verdict == ("agree" if is_sound else "fault")
    assert is_sound or "swapped" in found.findings[0].cause


def test_a_fault_of_the_suspect_gets_the_usual_search(exports, tmp_path):
    found = compared(exports, "pooled", "pooled", suspect="cpu@1.24.4", out=tmp_path)
    (finding,) = found.findings
    assert (finding.kind, [node.op_type for node in finding.nodes]) == ("wrong-result", ["AveragePool"])
    assert finding.repro
    assert any("The export is sound" in warning for warning in found.warnings)


def test_a_fault_that_the_cpu_shares_is_not_blamed_on_the_export(exports, tmp_path, monkeypatch):
    from bisect_ort.api import context

    monkeypatch.setattr(context, "TargetSpec", lambda _, spec=context.TargetSpec: spec("cpu@1.24.4"))
    found = compared(exports, "pooled", "pooled", suspect="cpu@1.24.4", out=tmp_path)
    (finding,) = found.findings
    assert (finding.kind, [node.op_type for node in finding.nodes]) == ("wrong-result", ["AveragePool"])
    assert finding.repro
    assert found.workarounds


@pytest.mark.parametrize(
    ("function", "message"),
    [("no_module", "it returns int"), ("pooled", "returns 1 tensors, and the model has 2"), ("", "names no file")],
)
def test_a_function_that_does_not_fit_is_named(exports, function, message):
    with pytest.raises(BisectError, match=message):
        compared(exports, "sound", function)


@pytest.mark.parametrize(("function", "verdict"), [("sound", "agree"), ("leaking", "inconclusive")])
def test_each_side_keeps_its_own_state_in_a_loop(exports, tmp_path, function, verdict):
    (tmp_path / "cell.py").write_text(
        "import torch\n"
        "class Cell(torch.nn.Module):\n"
        "    kept = 1.0\n"
        "    def forward(self, x, state):\n"
        "        return state * self.kept + x\n"
        "class Leaking(Cell):\n"
        "    kept = 0.9999\n"
        "sound, leaking = lambda: Cell(), lambda: Leaking()\n"
    )
    model = save(tmp_path, "g (float[N, 3] x, float[N, 3] state) => (float[N, 3] next) { next = Add(state, x) }")
    steps = [{**X, "state": X["x"]}, *[X] * 99]
    reference = f"torch@{tmp_path / 'cell.py'}:{function}"
    found = diagnose(model, steps, reference=reference, suspect="cpu", feedback={"next": "state"})
    assert (found.verdict, "builds up in the state" in found.reason) == (verdict, verdict != "agree")
