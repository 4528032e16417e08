"""Shrinking keeps the fault, and ends in tensors that can be read."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.models import X, parse
from tests.planted import Fault
from tests.repro.faults import repro_of, tensors_of

RANDOM = np.random.RandomState(0)


def floats(*shape):
    return RANDOM.randn(*shape).astype(np.float32)


def weighted(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def first_input(feeds):
    return next(iter(feeds[-1].values()))


MODELS = {
    "weights in the store": (
        ("Conv",),
        "g (float[2, 64, 20, 20] x) => (float[2, 96, 18, 18] y) {y = Conv <dilations = [1, 1]> (x, w, b)}",
        {"x": floats(2, 64, 20, 20)},
        {"w": floats(96, 64, 3, 3), "b": floats(96)},
    ),
    "groups": (
        ("Conv",),
        "g (float[1, 40, 30] x) => (float[1, 80, 30] y) {y = Conv <group = 5> (x, w)}",
        {"x": floats(1, 40, 30)},
        {"w": floats(80, 8, 1)},
    ),
    "a split into heads": (
        ("MatMul", "Reshape"),
        "g (float[50, 24] x) => (float[50, 6, 16] y) {p = MatMul(x, w) y = Reshape(p, heads)}",
        {"x": floats(50, 24)},
        {"w": floats(24, 96), "heads": np.array([50, 6, 16])},
    ),
    "indices": (
        ("Gather",),
        "g (int64[200] x) => (float[200, 32] y) {y = Gather(w, x)}",
        {"x": RANDOM.randint(0, 5000, 200, np.int64)},
        {"w": floats(5000, 32)},
    ),
    "boxes": (
        ("RoiAlign",),
        """g (float[1, 32, 50, 60] x, float[9, 4] boxes) => (float[9, 32, 7, 7] y)
        {y = RoiAlign <output_height = 7, output_width = 7> (x, boxes, batch)}""",
        {"x": floats(1, 32, 50, 60), "boxes": np.sort(RANDOM.uniform(20, 50, (9, 4))).astype(np.float32)},
        {"batch": np.zeros(9, np.int64)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_tensors_shrink_together(tmp_path, name):
    operators, text, inputs, weights = MODELS[name]
    finding, repro = repro_of(tmp_path, weighted(text, **weights), inputs, Fault(operators, operand=np.float32(50)))
    onnx.checker.check_model(repro / "model.onnx", full_check=True)
    model = onnx.load(repro / "model.onnx")
    assert tuple(node.op_type for node in model.graph.node) == operators
    assert "dilations" not in [attribute.name for attribute in model.graph.node[0].attribute]
    assert all(0 < tensor.size <= 36 for tensor in tensors_of(repro).values())
    assert finding.repro_facts.holds[0] == "The repro holds none of your weights or activations."


def test_a_fault_that_takes_size_keeps_it_and_states_the_threshold(tmp_path):
    fault = Fault(("Neg",), when=lambda model, feeds: first_input(feeds).size > 300_000)
    text = "g (float[400000] x) => (float[400000] y) {y = Neg(x)}"
    finding, repro = repro_of(tmp_path, text, {"x": floats(400_000)}, fault)
    size = tensors_of(repro)["x0"].size
    assert 300_000 < size < 301_000
    assert f"({size:,} values), and not as" in finding.repro_facts.notes[0]
    assert finding.repro_facts.notes[0] in finding.repro_facts.issue
    assert f'"x0": pattern(({size},)' in (repro / "repro.py").read_text()
    assert (repro.parent / finding.repro_facts.archive).stat().st_size < 10_000


def test_a_window_never_outgrows_its_axis(tmp_path):
    text = """g (float[1, 8, 30] x) => (float[1, 8, 30] y)
    {y = AveragePool <kernel_shape = [5], auto_pad = "SAME_UPPER"> (x)}"""
    _, repro = repro_of(tmp_path, text, {"x": floats(1, 8, 30)}, Fault(("AveragePool",)))
    assert tensors_of(repro)["x0"].shape[2] == 5


def test_values_that_would_hide_the_error_are_not_taken(tmp_path):
    """The planted error is 0.0001, and large only beside values as small as the user's."""
    x = floats(40) * 1e-4
    _, repro = repro_of(
        tmp_path, "g (float[40] x) => (float[40] y) {y = Neg(x)}", {"x": x}, Fault(("Neg",), operand=np.float32(1e-4))
    )
    values = tensors_of(repro)["x0"]
    assert np.abs(values).max() < 1e-3
    assert not np.isin(values, x).any()


def test_only_the_padding_that_is_needed_stays(tmp_path):
    text = "g (float[6] x) => (float[6] y) {a = Sin(x) b = Cos(x) c = Sub(a, b) y = Tanh(c)}"
    _, repro = repro_of(
        tmp_path,
        text,
        {"x": floats(6)},
        Fault(("Sub",)),
        leaves_to_cpu=lambda model: [node.name for node in model.graph.node] if len(model.graph.node) == 1 else [],
    )
    assert [node.op_type for node in onnx.load(repro / "model.onnx").graph.node] == ["Concat", "Sub"]


def test_quick_leaves_the_cut_as_it_is(tmp_path):
    x = floats(30, 40)
    finding, repro = repro_of(
        tmp_path, "g (float[30, 40] x) => (float[30, 40] y) {y = Neg(x)}", {"x": x}, Fault(("Neg",)), quick=True
    )
    np.testing.assert_array_equal(tensors_of(repro)["x0"], x)
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load_tensor(repro / "test_data_set_0/output_0.pb")), -x)
    assert "x0 (float32[30, 40])" in finding.repro_facts.holds[0]


def test_what_does_not_show_from_its_files_is_no_repro(tmp_path, own_scratch):

    fault = Fault(("Neg",), when=lambda model, feeds: not any(own_scratch.glob("*/out/repro-*")))
    finding, _ = repro_of(tmp_path, "g (float[3] x) => (float[3] y) {y = Neg(x)}", {"x": floats(3)}, fault, quick=True)
    assert finding.repro is None
    assert "run from its files" in finding.notes[-1]
    assert not list((tmp_path / "out").glob("repro*"))


def test_a_culprit_if_is_shrunk_inside_and_loses_the_weights_there(tmp_path):
    model = parse("""g (float[N, 3] x, bool flag) => (float[N, 3] y) {
        y = If(flag) <
            then_branch = t () => (float[N, 3] d) { a = MatMul(x, up) b = Tanh(a) c = MatMul(b, down) d = Sin(c) },
            else_branch = e () => (float[N, 3] g) { e = Cos(x) f = Mul(e, x) g = Abs(f) }> }""")
    for name, shape in (("up", (3, 20_000)), ("down", (20_000, 3))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(shape, 0.01, np.float32), name))
    finding, _ = repro_of(tmp_path, model, {**X, "flag": np.array(True)}, Fault(("If",), "load-error"))
    assert [node.op_type for node in finding.nodes] == ["If"]
    assert finding.repro_facts.nodes <= 3 and finding.repro_facts.bytes < 2000


def test_a_crash_on_a_negative_index_is_made_to_read_far_outside(tmp_path):
    text = "g (float[4] x, int64[3] at) => (float[3] y) { y = Gather(x, at) }"

    def is_negative(model, feeds):
        return any(value.dtype == np.int64 and (value < 0).any() for value in feeds[-1].values())

    feed = {"x": np.arange(4, dtype=np.float32), "at": np.array([-1, 0, 2])}
    fault = Fault(("Gather",), "crash", "SIGSEGV", when=is_negative)
    _, repro = repro_of(tmp_path, text, feed, fault, reference="none")
    assert min(values.min() for values in tensors_of(repro).values()) < -1_000_000
