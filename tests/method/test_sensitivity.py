"""Faults that one limit for a whole tensor or a whole number type would pass, and rounding that must still pass."""

import numpy as np
import pytest

from tests.models import save
from tests.planted import Fault, blamed, diagnose_with

TYPES = {np.float16: "float16", np.float32: "float"}


def uniform(high, shape, dtype=np.float32, low=0):
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def times(node, factor, **more):
    return Fault((node,), op="Mul", operand=factor, **more)


def names(nodes):
    return [node.name for node in nodes]


def detector(tmp_path, dtype, pixels, *faults, **options):
    kind = TYPES[dtype]
    text = f"""g ({kind}[20, 4] b, {kind}[20, 1] s) => ({kind}[20, 5] rows) {{
        boxes = Abs(b) score = Sigmoid(s) rows = Concat<axis = 1>(boxes, score) }}"""
    feed = {"b": uniform(pixels, (20, 4), dtype), "s": uniform(1, (20, 1), dtype)}
    return diagnose_with(save(tmp_path, text), feed, *faults, **options)


@pytest.mark.parametrize(("dtype", "pixels", "factor"), [(np.float16, 640, 0), (np.float32, 1920, 0.99)])
def test_wrong_scores_beside_pixel_coordinates(tmp_path, dtype, pixels, factor):
    diagnosis = detector(tmp_path, dtype, pixels, times("score", dtype(factor)))
    assert blamed(diagnosis) == [["score"]]
    difference = diagnosis.outputs[0].difference
    assert (difference.error, difference.index[1]) == (pytest.approx(1 - factor, 0.01), 4)
    assert difference.limit == (4e-2 if dtype == np.float16 else 5e-4)


def test_within_the_users_tolerance_outputs_agree(tmp_path):
    assert detector(tmp_path, np.float32, 1920, times("score", np.float32(0.99)), rtol=1e-3).verdict == "agree"


@pytest.mark.parametrize(("factor", "culprits"), [(0.5, [["size"]]), (1 + 2e-7, [])])
def test_a_small_channel_is_wrong_where_it_is_made_and_not_where_it_is_picked(tmp_path, factor, culprits):
    text = """g (float[16, 4] x) => (float[16, 1] y) <float[4] units = {1e4, 1e4, 1, 1e4}, int64[1] small = {2}> {
        a = Mul(x, units) size = Abs(a) y = Gather<axis = 1>(size, small) }"""
    fault = times("size", np.float32([1, 1, factor, 1]))
    diagnosis = diagnose_with(save(tmp_path, text), {"x": uniform(1, (16, 4))}, fault)
    assert (diagnosis.verdict, blamed(diagnosis)) == ("fault" if culprits else "agree", culprits)


def test_a_slice_that_is_small_through_cancellation_agrees(tmp_path):
    text = """g (float[16, 4] x) => (float[16, 4] y) <float[4] level = {0, 0, 1000, 0}> {
        a = Abs(x) y = Sub(a, level) }"""
    x = uniform(1000, (16, 4))
    x[:, 2] = 1000 + x[:, 2] / 1e4
    diagnosis = diagnose_with(save(tmp_path, text), {"x": x}, times("a", np.float32(1 + 2e-7)))
    assert "Tracing" in {probe.step for probe in diagnosis.probes}, "the slice starts the audit"
    assert (diagnosis.verdict, diagnosis.outputs[0].difference.agrees) == ("agree", True)


SOFTMAX = "g (float16[16, 10] x) => (float16[16, 10] y) { logits = Abs(x) y = Softmax(logits) }"


@pytest.mark.parametrize("factor", [1.02, 1.08])
def test_a_float16_node_that_is_some_percent_off_is_no_amplifier(tmp_path, factor):
    feed = {"x": uniform(16, (16, 10), np.float16)}
    diagnosis = diagnose_with(save(tmp_path, SOFTMAX), feed, times("logits", np.float16(factor)))
    assert (blamed(diagnosis), diagnosis.amplifiers) == ([["logits"]], ())


def test_a_difference_that_only_starts_the_audit_is_no_noise(tmp_path):
    steps = np.float16(1 + np.random.default_rng(0).choice([-1, 0, 1], (16, 10)) / 1024)
    diagnosis = diagnose_with(save(tmp_path, SOFTMAX), {"x": uniform(16, (16, 10), np.float16)}, times("logits", steps))
    assert 5e-3 < diagnosis.outputs[0].difference.error < 4e-2
    assert (diagnosis.verdict, diagnosis.sources, diagnosis.amplifiers) == ("agree", (), ())


@pytest.mark.parametrize(("signed", "verdict"), [(False, "fault"), (True, "agree")])
def test_a_bias_shows_in_a_long_float16_sum_where_rounding_of_that_size_passes(tmp_path, signed, verdict):
    text = "g (float16[8, 768] x, float16[768, 32] w) => (float16[8, 32] y) { y = MatMul(x, w) }"
    feed = {"x": uniform(1, (8, 768), np.float16, -1), "w": uniform(1, (768, 32), np.float16, -1)}
    factors = 1 + 0.02 * (np.random.default_rng(1).choice([-1, 1], (8, 32)) if signed else np.ones(()))
    assert diagnose_with(save(tmp_path, text), feed, times("y", factors.astype(np.float16))).verdict == verdict


def test_a_float32_node_keeps_its_limit_in_a_model_that_has_float16_too(tmp_path):
    text = """g (float[16, 8] x) => (float[16, 8] y) {
        narrow = Cast<to = 10>(x) wide = Cast<to = 1>(narrow) y = Sin(wide) }"""
    uneven = np.float32(1 + 0.008 * np.random.default_rng(1).choice([-1, 1], (16, 8)))
    assert blamed(diagnose_with(save(tmp_path, text), {"x": uniform(1, (16, 8))}, times("y", uneven))) == [["y"]]


@pytest.mark.parametrize(("error", "verdict"), [(8e-5, "fault"), (2e-7, "agree")])
def test_many_nodes_that_are_each_slightly_wrong(tmp_path, error, verdict):
    nodes = " ".join(f"size{index} = Abs(n{index}) n{index + 1} = Neg(size{index})" for index in range(10))
    model = save(tmp_path, f"g (float[16, 8] n0) => (float[16, 8] n10) {{ {nodes} }}")
    faults = [times(f"size{index}", np.float32(1 + error)) for index in range(10)]
    diagnosis = diagnose_with(model, {"n0": uniform(1, (16, 8))}, *faults)
    groups = [group for finding in diagnosis.findings for group in (finding.nodes, *finding.repeats)]
    named = {node.name for group in groups for node in group}
    assert (diagnosis.verdict, named) == (verdict, {fault.nodes[0] for fault in faults if verdict == "fault"})


def test_a_node_that_makes_the_difference_from_equal_inputs_is_a_source(tmp_path):
    text = """g (float[100] x) => (float[100] y) <float scale = {0.25}> {
        steps = QuantizeLinear(x, scale) y = DequantizeLinear(steps, scale) }"""
    halves = np.arange(100, dtype="f") % 4 / 2 + 0.125
    diagnosis = diagnose_with(save(tmp_path, text), {"x": halves}, Fault(("steps",), operand=np.uint8(1)))
    assert (diagnosis.verdict, names(diagnosis.sources), diagnosis.amplifiers) == ("noise", ["steps"], ())
    assert diagnosis.complete


def test_only_the_first_node_that_amplifies_is_named(tmp_path):
    text = """g (float[16, 8] x) => (float[16, 8] y) {
        a = Abs(x) b = Abs(x) more = Greater(a, b) flags = Cast<to = 1>(more) y = Round(flags) }"""
    diagnosis = diagnose_with(save(tmp_path, text), {"x": uniform(1, (16, 8))}, times("a", np.float32(1 + 2e-6)))
    assert (diagnosis.verdict, names(diagnosis.amplifiers)) == ("noise", ["more"])


def test_float16_values_too_small_to_have_digits_do_not_hide_a_fault(tmp_path):
    """The CPU keeps such values until a cut makes it store them, so the control differs from the model in most."""
    text = """g (float[1, 64] x) => (float[1, 64] y) { h = Cast<to = 10>(x) e = Exp(h)
        total = ReduceSum(e) share = Div(e, total) y = Cast<to = 1>(share) }"""
    x = uniform(-18, (1, 64), low=-22)
    x[0, :3] = 0, -1, -2
    assert blamed(diagnose_with(save(tmp_path, text), {"x": x}, times("share", np.float16(1.05)))) == [["share"]]


def test_noise_is_told_where_the_suspect_does_not_load_with_every_tensor_exposed(tmp_path):
    text = """g (float[16, 8] x) => (float[16, 8] y) {
        a = Abs(x) b = Abs(x) more = Greater(a, b) flags = Cast<to = 1>(more) y = Neg(flags) }"""
    crowded = Fault((), "load-error", when=lambda model, feeds: len(model.graph.output) > 3)
    faults = times("a", np.float32(1 + 2e-6)), crowded
    diagnosis = diagnose_with(save(tmp_path, text), {"x": uniform(1, (16, 8))}, *faults)
    assert (diagnosis.verdict, names(diagnosis.amplifiers)) == ("noise", ["more"])
    assert next(row.own for row in diagnosis.nodes if row.node.name == "more").agrees
