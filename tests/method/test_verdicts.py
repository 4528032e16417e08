"""What is not a fault: agreement and its worth, noise, randomness, and a reference that fails."""

import numpy as np
import pytest
from onnx import numpy_helper

from bisect_ort import BisectError, diagnose
from bisect_ort.targets.target import Capabilities, Settings, Variant
from tests.models import X, chain, parse, save
from tests.planted import Fault, Planted, blamed, diagnose_with

ROUNDING = {"op": "Mul", "operand": np.float32(1 + 2e-6)}


def test_rounding_agrees(tmp_path, all_sessions):
    diagnosis = diagnose_with(save(tmp_path, chain(9)), X, Fault(("n3",), **ROUNDING))
    assert (diagnosis.verdict, diagnosis.cost.probes, diagnosis.warnings) == ("agree", 12, ())


def test_the_users_tolerance_decides_but_never_makes_rounding_a_fault(tmp_path):
    model = save(tmp_path, chain(9))
    assert diagnose_with(model, X, Fault(("n3",), op="Mul", operand=np.float32(1.01)), rtol=0.1).verdict == "agree"
    assert diagnose_with(model, X, Fault(("n3",), **ROUNDING), rtol=1e-8).verdict in ("noise", "inconclusive")


NEAR_TIE = """g (float[N, 3] x) => (float[N, 3] y) {
    a = Abs(x) b = Abs(x) more = Greater(a, b) picked = Where(more, x, a) late = Sin(picked) y = Neg(late) }"""


def test_noise_names_its_amplifier(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, NEAR_TIE), X, Fault(("a",), **ROUNDING))
    assert (diagnosis.verdict, [node.name for node in diagnosis.amplifiers]) == ("noise", ["more"])


def test_noise_before_a_fault(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, NEAR_TIE), X, Fault(("a",), **ROUNDING), Fault(("late",)))
    assert (blamed(diagnosis), [node.name for node in diagnosis.amplifiers]) == ([["late"]], ["more"])


def test_noise_from_a_fusion_that_exposure_hides(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) <float big = {1e6}> {
        a = Abs(x) b = Neg(a) c = Add(b, a) y = Mul(c, big) }"""
    fused = Fault(("a", "b"), when=lambda model, feeds: len(model.graph.output) < 3, **ROUNDING)
    diagnosis = diagnose_with(save(tmp_path, text), X, fused)
    assert (diagnosis.verdict, diagnosis.findings) in (("noise", ()), ("inconclusive", ()))


def test_a_model_that_is_random_by_design_is_no_fault(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) <float half = {0.5}, bool training = {1}> {
        r = RandomNormalLike(x) a = Add(x, r) d = Dropout(a, half, training) y = Sin(d) }"""
    model = save(tmp_path, text)
    diagnosis = diagnose(model, X, suspect="cpu", quick=True)
    assert diagnosis.verdict == "agree"
    assert any("random by design" in warning for warning in diagnosis.warnings)
    assert blamed(diagnose_with(model, X, Fault(("y",)))) == [["y"]]


def test_an_agreement_on_nothing_says_so(tmp_path):
    text = """g (float[N, 3] x) => (int64[2, ?] y, float[N, 3] z) <float many = {9}> {
        big = Greater(x, many) places = NonZero(big) y = Neg(places) z = Sub(x, x) }"""
    warnings = " ".join(diagnose_with(save(tmp_path, text), X).warnings)
    assert "Output y is empty" in warnings
    assert "Output z holds one value" in warnings
    assert "2 of 4 nodes saw no data" in warnings


def test_generated_inputs_try_several_sizes(tmp_path):
    batched = Fault(("n3",), when=lambda model, feeds: any(len(value) > 1 for value in feeds[-1].values()))
    diagnosis = diagnose_with(save(tmp_path, chain(9)), (), batched)
    assert blamed(diagnosis) == [["n3"]]
    assert any("generated" in warning.lower() or "random" in warning.lower() for warning in diagnosis.warnings)


def test_the_first_nan_and_the_nodes_after_it(tmp_path):
    nan = Fault(("n3",), operand=np.float32("nan"))
    diagnosis = diagnose_with(save(tmp_path, chain(9)), X, nan)
    assert (blamed(diagnosis), diagnosis.first_nonfinite.node.name) == ([["n3"]], "n3")
    assert diagnosis.first_nonfinite.overflow is None


def test_a_reference_that_fails_names_the_node(tmp_path):
    text = "g (float[N, 3] x) => (float[?] y) <int64[1] five = {5}> { a = Sin(x) bad = Reshape(a, five) y = Neg(bad) }"
    with pytest.raises(BisectError, match=r"(?s)fails too at bad \(Reshape\).*--reference unbatched.*check the values"):
        diagnose(save(tmp_path, text), X, suspect="cpu")


def test_a_reference_without_a_kernel_computes_in_a_wider_type(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) {
        narrow = Cast<to = 16>(x) bent = Sin(narrow) y = Cast<to = 1>(bent) }"""
    diagnosis = diagnose_with(save(tmp_path, text, opset=22), X, Fault(("bent",), "load-error"))
    assert (blamed(diagnosis), diagnosis.findings[0].kind) == ([["bent"]], "load-error")
    assert any("no kernel for Sin" in warning for warning in diagnosis.warnings)


def test_a_release_that_loads_no_such_model_blames_no_node(tmp_path):
    model = parse(chain(4))
    with pytest.raises(BisectError, match="loads no model with this IR version"):
        diagnose_with(save(tmp_path, model), X, Fault((), "load-error", "Unsupported model IR version: 9"))


def test_a_provider_that_takes_no_node_is_an_error(tmp_path):
    with pytest.raises(BisectError, match="took no node"):
        diagnose_with(save(tmp_path, chain(4)), X, leaves_to_cpu=lambda model: [n.name for n in model.graph.node])


def test_a_symptom_of_size_blames_no_node(tmp_path):
    too_big = Fault((), "run-error", "no room", when=lambda model, feeds: len(model.graph.node) > 90)
    diagnosis = diagnose_with(save(tmp_path, chain(120)), X, too_big)
    assert (diagnosis.verdict, diagnosis.findings, len(diagnosis.narrowed)) == ("inconclusive", (), 91)


@pytest.mark.parametrize(("order", "verdict"), [([1, 0, 2], "noise"), ([2, 1, 0], "fault")])
def test_the_order_of_ties_is_the_runtimes_choice(tmp_path, order, verdict):
    text = (
        """g (float[3] x) => (int64[3] y) <int64[1] k = {3}> { a = Abs(x) top, places = TopK(a, k) y = Neg(places) }"""
    )
    reordered = Fault(("top",), output=1, op="Gather", operand=np.array(order))
    assert diagnose_with(save(tmp_path, text), {"x": np.float32([2, -2, 1])}, reordered).verdict == verdict


@pytest.mark.parametrize(("change", "verdict"), [([0, 1, 0], "noise"), ([0, 7, 0], "fault"), ([1, 0, 0], "fault")])
def test_the_winner_of_two_writes_is_the_runtimes_choice(tmp_path, change, verdict):
    text = """g (float[3] x) => (float[3] y) <int64[2, 1] at = {1, 1}, float[2] new = {6, 5}> {
        a = Abs(x) written = ScatterND(a, at, new) y = Neg(written) }"""
    fault = Fault(("written",), operand=np.float32(change))
    assert diagnose_with(save(tmp_path, text), {"x": np.float32([2, -2, 1])}, fault).verdict == verdict


@pytest.mark.parametrize(("place", "verdict"), [(0, "noise"), (1, "fault")])
def test_a_step_of_a_quantizer_is_rounding_only_at_a_boundary(tmp_path, place, verdict):
    text = """g (float[100] x) => (float[100] y) <float scale = {0.25}> {
        steps = QuantizeLinear(x, scale) y = DequantizeLinear(steps, scale) }"""
    on_steps = np.arange(100, dtype="f") % 8 / 4
    on_steps[0] = 0.125
    fault = Fault(("steps",), operand=(np.arange(100) == place).astype(np.uint8))
    assert diagnose_with(save(tmp_path, text), {"x": on_steps}, fault).verdict == verdict


@pytest.mark.parametrize(
    ("always", "verdict", "told"),
    [(False, "agree", "tf32 is the whole difference"), (True, "fault", "differ with TF32 off too")],
)
def test_a_narrow_format_is_switched_off_to_see_if_it_is_the_difference(tmp_path, monkeypatch, always, verdict, told):
    off, loaded, load = Settings("disable", {"use_tf32": "0"}), [], Planted.load
    monkeypatch.setattr(
        Planted, "precision", lambda self, settings: "tf32" if self.faults and settings != off else "float32"
    )
    monkeypatch.setattr(Planted, "variants", lambda self, settings, nodes: (Variant("TF32 off", off),))
    monkeypatch.setattr(Planted, "load", lambda self, *given: loaded.append(given[1]) or load(self, *given))
    coarse = Fault(("n3",), op="Mul", operand=np.float32(1.003), when=lambda model, feeds: always or off not in loaded)
    diagnosis = diagnose_with(save(tmp_path, chain(9)), X, coarse)
    assert (diagnosis.verdict, told in " ".join(diagnosis.warnings)) == (verdict, True)


@pytest.mark.parametrize("fault", [{"operand": np.float32("nan")}, {"op": "Concat", "operand": np.ones((1, 3), "f")}])
def test_a_random_node_with_nan_or_another_shape_does_not_pass(tmp_path, fault):
    model = save(tmp_path, "g (float[N, 3] x) => (float[N, 3] y) { r = RandomUniformLike(x) y = Neg(r) }")
    assert diagnose_with(model, X, Fault(("r",), **fault)).verdict == "inconclusive"


def test_a_random_node_does_not_excuse_an_output_that_it_does_not_reach(tmp_path):
    text = "g (float[N, 3] x) => (float[N, 3] y, float[N, 3] z) { y = RandomUniformLike(x) c = Sin(x) z = Neg(c) }"
    found = diagnose_with(save(tmp_path, text), X, Fault(("y", "c")))
    assert found.verdict == "inconclusive"
    assert not next(output for output in found.outputs if output.name == "z").difference.agrees


@pytest.mark.parametrize("with_noise", [True, False])
def test_a_flipped_step_does_not_excuse_an_error_of_any_size(tmp_path, with_noise):
    text = """g (float[N, 3] x) => (float[N, 3] y) {
        a = Abs(x) b = Max(x, x) more = Greater(a, b) minus = Neg(a) y = Where(more, x, minus) }"""
    faults = [Fault(("more", "y"), operand=np.float32(1000)), *[Fault(("a",), **ROUNDING)] * with_noise]
    assert blamed(diagnose_with(save(tmp_path, text), {"x": X["x"] + 3}, *faults)) == [["more", "y"]]


@pytest.mark.parametrize(("size", "verdict"), [(5, "noise"), (3, "fault")])
def test_a_card_may_compute_a_5_by_5_conv_by_winograds_method(tmp_path, monkeypatch, size, verdict):
    monkeypatch.setattr(Planted, "capabilities", Capabilities(approximated=("Conv",)))
    random = np.random.default_rng(0)
    model = parse("g (float[1, 4, 12, 12] x) => (float[1, 4, h, w] y) { y = Conv(x, kernel) }")
    weights = random.normal(size=(4, 4, size, size)).astype("f")
    model.graph.initializer.append(numpy_helper.from_array(weights, "kernel"))
    error = 1 + random.uniform(-4e-3, 4e-3, (13 - size, 13 - size)).astype("f")
    feed = {"x": random.normal(size=(1, 4, 12, 12)).astype("f")}
    assert diagnose_with(save(tmp_path, model), feed, Fault(("y",), op="Mul", operand=error)).verdict == verdict


def test_a_step_after_the_verdict_does_not_lose_it(tmp_path, monkeypatch):
    def refused(*arguments):
        raise BisectError("The device refuses this precision.")

    monkeypatch.setattr("bisect_ort.kinds.nodes.kind.with_workarounds", refused)
    found = diagnose_with(save(tmp_path, chain(4)), X, Fault(("n2",)), quick=False)
    assert (blamed(found), found.warnings) == (
        [["n2"]],
        ("Trying workarounds was given up: The device refuses this precision.",),
    )
