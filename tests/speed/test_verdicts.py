from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from packaging.version import Version

from bisect_ort import BisectError, TargetSpec, speed
from bisect_ort.report.terminal import summary
from tests.models import X, chain, parse, save
from tests.speed.clock import Clock, named, on, speed_with

# Tanh is n3 and n7.
MODEL = chain(8)


@pytest.fixture
def model(tmp_path):
    return save(tmp_path, MODEL)


@pytest.mark.parametrize(
    ("clock", "kind"),
    [
        (Clock(on("Tanh", 30), heavy="Sin"), "slow-run"),
        (Clock(on("Tanh", 30), heavy="Sin", has_profile=False), "slow-run"),
        (Clock(on("Tanh", 30), "load_seconds", heavy="Sin", overhead=3), "slow-load"),
        (Clock(on("Tanh", 30), "peak_bytes", heavy="Sin"), "memory"),
    ],
)
def test_the_nodes_that_cost_more_are_named_and_no_heavy_one(model, clock, kind):
    diagnosis = speed_with(clock, model, X)
    assert (diagnosis.verdict, named(diagnosis)) == ("fault", [["n3"], ["n7"]])
    (gap,) = (gap for gap in diagnosis.speed.gaps if gap.higher)
    assert [gap.kind] == [finding.kind for finding in diagnosis.findings] == [kind]
    assert gap.low < (106 + clock.overhead) / 46 < gap.high
    assert gap.explained > 0.9


def test_a_node_that_is_slow_only_in_a_cut_is_innocent(model):
    def extra(node, graph):
        is_at_the_edge = node.input[0] in [value.name for value in graph.input]
        return 30 * (node.op_type == "Tanh" or (node.op_type == "Neg" and is_at_the_edge))

    assert named(speed_with(Clock(extra), model, X)) == [["n3"], ["n7"]]


@pytest.mark.parametrize("extra", [lambda node, graph: 0, on("Tanh", 1)], ids=["none", "a little"])
def test_a_cost_that_any_model_has_is_no_node_s(model, extra):
    diagnosis = speed_with(Clock(extra, "load_seconds", overhead=50), model, X)
    assert (diagnosis.verdict, diagnosis.findings) == ("inconclusive", ())
    assert "half of the gap in the load time" in diagnosis.reason


@pytest.mark.parametrize(
    ("clock", "verdict"),
    [
        (Clock(), "agree"),
        (Clock(on("Tanh", 0.3)), "agree"),
        (Clock(on("Tanh", -0.9)), "agree"),
        (Clock(on("Tanh", 0.8), noise=0.3), "inconclusive"),
        (Clock(is_crowded=True), "inconclusive"),
        (Clock(on("Tanh", 2), is_crowded=True), "inconclusive"),
    ],
)
def test_only_what_is_beyond_the_noise_is_said(model, clock, verdict):
    diagnosis = speed_with(clock, model, X)
    assert diagnosis.verdict == verdict
    assert ("one thread" in diagnosis.reason) == clock.is_crowded
    assert summary(diagnosis, None).plain.startswith(verdict.capitalize())


def test_one_target_agrees_with_itself_on_a_busy_machine(model):
    diagnosis = speed_with(Clock(noise=0.15, is_crowded=True), model, X, suspect="cpu")
    assert diagnosis.verdict == "agree"
    assert diagnosis.reference.settings.level == diagnosis.suspect.settings.level == "all"


def test_a_lost_fusion_is_one_finding_and_the_level_its_workaround(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
        a = Sin(x) product = Gemm(a, w) active = Relu(product) y = Cos(active) }"""
    clock = Clock(on("Relu", 9), is_suspect=lambda target: target.settings.level == "basic")
    suspect = TargetSpec("cpu", level="basic")
    diagnosis = speed_with(clock, save(tmp_path, text), X, suspect=suspect, quick=False)
    assert named(diagnosis) == [["product", "active"]]
    assert diagnosis.findings[0].changes[0].startswith("A fusion is lost: the reference runs FusedGemm (float)")
    assert "ORT_ENABLE_ALL" in diagnosis.workarounds[0].python
    assert diagnosis.workarounds[0].slowdown == pytest.approx(4 / 13, rel=0.4)


def test_a_constant_that_is_not_folded_is_named_without_its_reader(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
        a = Sin(x) turned = Neg(w) table = Tanh(turned) product = MatMul(a, table) y = Cos(product) }"""
    clock = Clock(on("Tanh", 30), is_suspect=lambda target: target.settings.level == "disable")
    diagnosis = speed_with(clock, save(tmp_path, text), X, suspect=TargetSpec("cpu", level="disable"))
    assert named(diagnosis) == [["turned", "table"]]
    assert diagnosis.findings[0].changes[0].startswith("The reference needs no kernel for it")


def test_of_two_models_the_original_s_nodes_are_named_and_restored(tmp_path):
    original = "g (float[2, 3] x) => (float[2, 3] y) { a = Sin(x) b = Tanh(a) y = Cos(b) }"
    rewritten = original.replace("b = Tanh(a)", "s = Sinh(a) c = Cosh(a) b = Div(s, c)")
    clock = Clock(on("Cosh", 30), heavy="Sin", is_suspect=lambda target: True)
    options = {"suspect": None, "suspect_model": parse(rewritten), "out": tmp_path / "out", "quick": False}
    diagnosis = speed_with(clock, save(tmp_path, original), X, **options)
    assert named(diagnosis) == [["b"]]
    assert [node.op_type for node in diagnosis.findings[0].rewritten] == ["Sinh", "Cosh", "Div"]
    patched = (tmp_path / "out" / diagnosis.workarounds[0].model).read_bytes()
    assert b"Tanh" in patched and b"Cosh" not in patched


def test_the_steps_of_a_loop_are_timed_with_their_state(tmp_path):
    text = "g (float[2, 3] x, float[2, 3] h) => (float[2, 3] y) { a = Add(x, h) y = Tanh(a) }"
    steps = [{**X, "h": X["x"]}, X, X]
    diagnosis = speed_with(Clock(on("Tanh", 9)), save(tmp_path, text), steps, feedback={"y": "h"})
    assert named(diagnosis) == [["y"]]


def test_a_job_that_is_cut_short_claims_nothing(model, tmp_path):
    diagnosis = speed_with(Clock(), model, X, max_time=0, out=tmp_path / "out")
    assert (diagnosis.verdict, diagnosis.interrupted, diagnosis.speed.gaps) == ("inconclusive", True, ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "none"}, "between two targets"),
        ({"suspect": TargetSpec("cpu", session={"dimension:N": "5"})}, "A side fails"),
    ],
)
def test_what_can_t_be_timed_is_refused(model, options, message):
    with pytest.raises(BisectError, match=message):
        speed(model, {"x": np.ones((2, 3), np.float32)}, **options)


@pytest.mark.parametrize(
    ("of_suspect", "verdict"), [(110_000_000, "agree"), (200_000_000, "inconclusive"), (None, "agree")]
)
def test_a_higher_peak_on_the_device_does_not_agree(model, monkeypatch, of_suspect, verdict):
    peaks = iter([100_000_000, of_suspect])
    monkeypatch.setattr("bisect_ort.costs.examine.peak_on_device", lambda bench, side: next(peaks))
    assert speed_with(Clock(), model, X).verdict == verdict


@pytest.mark.skipif(Version(onnxruntime.__version__) < Version("1.28"), reason="older profiles tell of no memory")
def test_the_peak_on_a_device_holds_its_weights(tmp_path, monkeypatch):
    """The CPU's arena stands for the device: the profile tells of any arena alike."""
    monkeypatch.setattr("bisect_ort.costs.device_memory.CPU", SimpleNamespace(name="none"))
    net = parse("g (float[1, 1024] x) => (float[1, 1024] y) { a = MatMul(x, w) y = Tanh(a) }")
    net.graph.initializer.append(numpy_helper.from_array(np.ones((1024, 1024), np.float32), "w"))
    feed = {"x": np.ones((1, 1024), np.float32)}
    costs = speed_with(Clock(), save(tmp_path, net), feed).speed
    assert 4 << 20 <= costs.suspect.device_bytes < 16 << 20
