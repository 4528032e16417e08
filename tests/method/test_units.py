"""Faults in masked, quiet and tied tensors, which one scale for a tensor hides. The right values come from numpy."""

import numpy as np
import pytest
from onnx import numpy_helper

from bisect_ort import diagnose
from bisect_ort.report.story import of_verdict
from tests.models import parse, save
from tests.planted import Fault, Planted, blamed, connected, diagnose_with


def normal(*shape, size=1, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(0, size, shape).astype(dtype)


def times(node, factor):
    return Fault((node,), op="Mul", operand=factor)


def row_of(diagnosis, name):
    return next(row for row in diagnosis.nodes if row.node.name == name)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4028234e38])
@pytest.mark.parametrize(("factor", "culprits"), [(-1, [["scores"]]), (1.01, [["scores"]]), (1 + 2e-7, [])])
def test_logits_of_which_most_are_masked(tmp_path, mask, factor, culprits):
    text = f"""g (float[1, 16] x, float[16, 128] w, bool[1, 128] real) => (float[1, 128] y) <float m = {{{mask:e}}}> {{
        scores = MatMul(x, w) y = Where(real, scores, m) }}"""
    feed = {"x": normal(1, 16), "w": normal(16, 128), "real": np.arange(128)[None] < 20}
    diagnosis = diagnose_with(save(tmp_path, text), feed, times("scores", np.float32(factor)))
    assert (diagnosis.verdict, blamed(diagnosis)) == ("fault" if culprits else "agree", culprits)


def test_a_wrong_mask_add_with_12_tokens_padded_to_64(tmp_path):
    text = """g (float[2, 64, 64] x, float[64] mask) => (float[2, 64, 64] y) {
        masked = Add(x, mask) y = Softmax(masked) }"""
    real = np.arange(64) < 12
    feed = {"x": normal(2, 64, 64), "mask": np.float32(np.where(real, 0, -1e9))}
    diagnosis = diagnose_with(save(tmp_path, text), feed, times("masked", np.float32(np.where(real, 1.01, 1))))
    assert blamed(diagnosis) == [["masked"]]
    own = row_of(diagnosis, "masked").own
    assert own.error == pytest.approx(0.01, 0.01)
    assert own.limit < own.error and own.units > 1e4


def test_a_lost_epsilon_in_a_few_quiet_frames(tmp_path):
    text = """g (float[512, 64] x) => (float[512, 64] y) <int64[1] axis = {1}, float epsilon = {1e-5}> {
        squares = Mul(x, x) mean = ReduceMean(squares, axis) safe = Add(mean, epsilon) root = Sqrt(safe)
        y = Div(x, root) }"""
    x = normal(512, 64)
    x[:5] *= 1e-3
    diagnosis = diagnose_with(save(tmp_path, text), {"x": x}, Fault(("safe",), op="Sub", operand=np.float32(1e-5)))
    assert (blamed(diagnosis), diagnosis.amplifiers) == ([["safe"]], ())


def test_small_values_that_are_flushed_in_the_quiet_end_of_a_sound(tmp_path):
    sound = np.float32(np.sin(np.arange(16000) / 7) * np.where(np.arange(16000) < 15000, 1, 3e-4))
    model = save(tmp_path, "g (float[16000] x) => (float[16000] y) { quiet = Neg(x) y = Neg(quiet) }")
    flushed = times("quiet", np.float32(np.abs(sound) > 1e-4))
    assert blamed(diagnose_with(model, {"x": sound}, flushed)) == [["quiet"]]


PHASE = "g (float[48000] x) => (float[48000] y) <int64 axis = {0}> { phase = CumSum(x, axis) y = Sin(phase) }"
TONE = np.full(48000, 2 * np.pi * 220 / 24000, np.float32)
# What a sum in float32, one term after another, has lost at each place.
DRIFT = np.float32(np.cumsum(TONE, dtype=np.float64)) - np.cumsum(TONE)


def test_an_exclusive_cumsum(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, PHASE), {"x": TONE}, Fault(("phase",), op="Sub", operand=TONE))
    assert blamed(diagnosis) == [["phase"]]


def test_a_suspect_that_is_nearer_float64_is_not_at_fault(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, PHASE), {"x": TONE}, Fault(("phase",), operand=DRIFT))
    assert (diagnosis.verdict, row_of(diagnosis, "phase").cleared) == ("noise", "float64")
    assert "The reference is the less exact side" in " ".join(of_verdict(diagnosis).lead)


@pytest.mark.parametrize(("side", "verdict"), [("reference", "noise"), ("suspect", "fault")])
def test_a_weak_curve_is_a_fault_only_on_the_suspect(tmp_path, side, verdict):
    def runner(its):
        return lambda folder: Planted(folder, [times("y", np.float32(1.004))] * (its == side))

    with connected(runner("reference"), runner("suspect")):
        model = save(tmp_path, "g (float[64] x) => (float[64] y) { y = Tanh(x) }")
        assert diagnose(model, {"x": normal(64)}, quick=True).verdict == verdict


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [(Fault(("at",), operand=np.float32(1)), "fault"), (times("at", np.float32(1 + 1e-7)), "noise")],
)
def test_positions_that_are_off_by_one_or_by_one_rounding(tmp_path, fault, verdict):
    text = """g (float n) => (float[N] y) <float zero = {0}, float one = {1}> {
        at = Range(zero, n, one) y = Sin(at) }"""
    assert diagnose_with(save(tmp_path, text), {"n": np.array(48000, np.float32)}, fault).verdict == verdict


@pytest.mark.parametrize("is_scattered", [False, True])
def test_a_long_float16_conv_that_ignores_its_bias(tmp_path, is_scattered):
    text = """g (float16[1, 256, 8, 8] x, float16[16, 256, 3, 3] w, float16[16] b) => (float16[1, 16, 8, 8] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w, b) y = Sigmoid(c) }"""
    shapes = {"x": ((1, 256, 8, 8), 1), "w": ((16, 256, 3, 3), 1 / 32), "b": ((16,), 0.15)}
    feed = {name: normal(*shape, size=size, dtype=np.float16, seed=2) for name, (shape, size) in shapes.items()}
    error = normal(16, 8, 8, size=0.01, dtype=np.float16) if is_scattered else feed["b"][:, None, None]
    diagnosis = diagnose_with(save(tmp_path, text), feed, Fault(("c",), op="Sub", operand=error))
    assert blamed(diagnosis) == ([] if is_scattered else [["c"]])


def test_reading_the_shape_of_float16_is_no_float16_arithmetic(tmp_path):
    text = """g (float16[N, 3] half) => (float[N, 3] y) {
        wide = Cast <to = 1> (half) sizes = Shape(half) sine = Sin(wide) y = Reshape(sine, sizes) }"""
    feed = {"half": normal(2, 3, dtype=np.float16)}
    assert blamed(diagnose_with(save(tmp_path, text), feed, times("sine", np.float32(1.004)))) == [["sine"]]


# The first two overlap and tie. The third stands apart with the same score, and the last with a lower one.
BOXES = np.float32([[[0, 0, 10, 10], [0, 1, 10, 11], [20, 20, 30, 30], [40, 40, 50, 50]]])


@pytest.mark.parametrize(
    ("kept", "verdict"),
    [([1, 2, 3], "noise"), ([2, 0, 3], "noise"), ([0, 1, 2], "fault"), ([0, 3, 2], "fault"), ([0, 2, 2], "fault")],
)
def test_suppression_may_only_order_its_ties(tmp_path, kept, verdict):
    text = """g (float[1, 4, 4] boxes, float[1, 1, 4] scores) => (int64[N, 3] y)
        <int64[1] most = {3}, float[1] iou = {0.5}> { y = NonMaxSuppression(boxes, scores, most, iou) }"""
    change = np.outer(np.subtract(kept, [0, 2, 3]), [0, 0, 1])
    feed = {"boxes": BOXES, "scores": np.float32([[[1, 1, 1, 0.5]]])}
    diagnosis = diagnose_with(save(tmp_path, text), feed, Fault(("y",), operand=change))
    assert (diagnosis.verdict, row_of(diagnosis, "y").cleared) == (verdict, "open" if verdict == "noise" else None)


def test_the_precision_that_an_optimizer_lowers_by_design_is_no_fault(tmp_path):
    model = parse("g (float[8, 64] x) => (float[8, 32] y) { w = DequantizeLinear(q, s, z) y = MatMul(x, w) }", 21)
    model.ir_version = 10
    steps, x = np.random.default_rng(0).integers(-127, 128, (64, 32), np.int8), normal(8, 64)
    stored = {"q": steps, "s": np.float32(0.01), "z": np.int8(0)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in stored.items())
    # Release 1.24 does not fuse weights of 8 bits.
    diagnosis = diagnose(save(tmp_path, model), {"x": x}, suspect="cpu@1.32.0", out=tmp_path / "out")
    assert (diagnosis.verdict, diagnosis.leeway.kind) == ("noise", "option")
    assert diagnosis.workarounds[0].summary == "Run with session.qdq_matmulnbits_accuracy_level=0"


def test_the_users_tolerance_clears_a_node_by_its_relative_error(tmp_path):
    text = "g (float[16, 8] x) => (float[16, 8] y) <float by = {1000}> { a = Abs(x) b = Mul(a, by) y = Sin(b) }"
    model, feed, fault = save(tmp_path, text), {"x": normal(16, 8)}, times("a", np.float32(1.0005))
    assert blamed(diagnose_with(model, feed, fault)) == [["a"]]
    assert diagnose_with(model, feed, fault, rtol=1e-3).verdict == "noise"


def test_an_output_has_one_error_wherever_it_is_shown(tmp_path):
    x = normal(16, 8) * np.float32([100, *[1] * 7]) + 3
    model = save(tmp_path, "g (float[16, 8] x) => (float[16, 8] y) { y = Neg(x) }")
    diagnosis = diagnose_with(model, {"x": x}, Fault(("y",), operand=np.float32(0.25)))
    row, (finding,) = row_of(diagnosis, "y"), diagnosis.findings
    shown = [diagnosis.outputs[0].difference, finding.tensors[0].difference, row.own, row.accumulated]
    smallest_slice = min(np.abs(x).max(axis).min() for axis in (0, 1))
    assert [each.error for each in shown] == pytest.approx([0.25 / smallest_slice] * 4, 1e-4)


def test_a_wrong_value_that_becomes_a_wrong_size_far_on(tmp_path):
    steps = " ".join(f"n{index + 1} = Neg(n{index})" for index in range(70))
    text = f"""g (float[1] x, float[3] three) => (float[3] y) {{ n0 = Abs(x) {steps}
        size = Cast <to = 7> (n70) y = Reshape(three, size) }}"""
    feed = {"x": np.float32([3.5]), "three": normal(3)}
    assert blamed(diagnose_with(save(tmp_path, text), feed, times("n0", np.float32(2)))) == [["n0"]]


def test_a_fault_does_not_hide_behind_an_amplifier_of_rounding(tmp_path):
    """The rounding of `a` alone shows in `y`. So does the fault, which is as small beside the sum."""
    text = """g (float[16, 8] x, float[16, 8] z) => (float[16, 8] y) <float large = {1e5}> {
        loud = Mul(x, large) a = Abs(loud) b = Abs(z) sum = Add(a, b) y = Sin(sum) }"""
    model, feed = save(tmp_path, text), {"x": normal(16, 8), "z": normal(16, 8, seed=1)}
    rounding = times("a", np.float32(1 + 2e-7))
    assert diagnose_with(model, feed, rounding).verdict == "noise"
    diagnosis = diagnose_with(model, feed, rounding, times("b", np.float32(1.5)))
    assert (blamed(diagnosis), diagnosis.findings[0].proof, diagnosis.harmless) == ([["b"]], "substitution", ())


def test_integers_beyond_what_a_float_holds_stay_exact_in_a_group(tmp_path):
    model = save(tmp_path, "g (int64[4] x) => (int64[4] y) { a = Abs(x) y = Identity(a) }")
    fused = Fault(("a", "y"), operand=np.int64(1))
    assert blamed(diagnose_with(model, {"x": np.full(4, 2**60)}, fused)) == [["a", "y"]]
