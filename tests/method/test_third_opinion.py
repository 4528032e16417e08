"""Where onnx.reference can't run the culprits, the installed release is asked, if it is newer than both sides."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from bisect_ort import diagnose
from bisect_ort.report import story
from tests.models import X, parse, save
from tests.planted import Fault, Planted, connected, diagnose_with
from tests.targets.runtimes import interpreter, linux_only


def with_contrib(text):
    model = parse(text)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


GELU = with_contrib("g (float[2, 3] x) => (float[2, 3] y) { a = com.microsoft.FastGelu(x) y = Neg(a) }")


def test_a_newer_release_takes_a_side(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, GELU), X, Fault(("a",)), quick=False)
    assert diagnosis.findings[0].referee == "reference" and diagnosis.findings[0].newer_release
    assert "returns wrong values" in story.of_verdict(diagnosis).headline


def test_a_release_that_is_compared_is_no_third_opinion(tmp_path):
    def on_the_newest_cpu(folder):
        runner = Planted(folder)
        runner.runtime = replace(runner.runtime, provider="CPUExecutionProvider", release="99.0")
        return runner

    with connected(on_the_newest_cpu, lambda folder: Planted(folder, [Fault(("a",))])):
        diagnosis = diagnose(save(tmp_path, GELU), X)
    assert (diagnosis.findings[0].referee, diagnosis.findings[0].newer_release) == ("unavailable", None)
    assert "--reference cpu@latest" in " ".join(story.of_verdict(diagnosis).lead)


def test_an_opinion_with_one_sides_shape_is_on_that_side(tmp_path):
    def with_fault(fault):
        return lambda folder: Planted(folder, [fault])

    off, longer = Fault(("a",)), Fault(("a",), op="Concat", operand=np.zeros((1, 3), np.float32))
    with connected(with_fault(off), with_fault(longer)):
        diagnosis = diagnose(save(tmp_path, "g (float[N, 3] x) => (float[?, 3] y) { a = Sin(x) y = Neg(a) }"), X)
    assert diagnosis.findings[0].referee == "reference"


@linux_only
def test_a_crash_that_a_newer_release_turns_into_an_error(tmp_path):
    """The position is so far before the cache that the read always crashes."""
    text = """g (float[1, 2, 32] x, int64[1, 2] at, float[4, 16] cos, float[4, 16] sin) => (float[1, 2, 32] y) {
        y = com.microsoft.RotaryEmbedding(x, at, cos, sin) }"""
    table = np.ones((4, 16), np.float32)
    feed = {"x": np.ones((1, 2, 32), np.float32), "at": np.array([[-(1 << 24), 0]]), "cos": table, "sin": table}
    interpreter("cpu@1.22.1")
    diagnosis = diagnose(save(tmp_path, with_contrib(text)), feed, reference="none", suspect="cpu@1.22.1")
    (finding,) = diagnosis.findings
    with pytest.raises(Exception, match="position_ids"):
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert (finding.kind, "position_ids" in finding.newer_failure.message) == ("crash", True)
