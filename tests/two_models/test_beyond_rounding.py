"""Between two models, rounding is only what the format explains."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.models import parse
from tests.two_models.rewrites import ROWS, compared, outputs, quantized, weighted


def named(diagnosis, kind):
    return [node.name for finding in diagnosis.findings if finding.kind == kind for node in finding.nodes]


@pytest.mark.parametrize(("factor", "broken"), [(1, []), (0, ["second"]), (2, ["second"]), (1e15, ["second"])])
def test_a_quantized_region_far_beyond_its_step_is_broken(tmp_path, factor, broken):
    text = """g (float[N, 32] x) => (float[N, 32] y) {
        first = MatMul(x, w1) t = Tanh(first) second = MatMul(t, w2) y = Neg(second) }"""
    original = weighted(text, w1=(32, 32), w2=(32, 32))
    rewritten = quantized(original, tmp_path)
    scale = next(tensor for tensor in rewritten.graph.initializer if tensor.name == "w2_scale")
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(factor), scale.name))
    diagnosis = compared(tmp_path, original, rewritten, ROWS, rtol=1e-3, quick=True)
    assert named(diagnosis, "wrong-result") == broken
    assert set(named(diagnosis, "precision")) == {"first", "second"}.difference(broken)


@pytest.mark.parametrize(("operator", "is_named"), [("FastGelu", True), ("Gelu", False)])
def test_another_formula_is_named(tmp_path, operator, is_named):
    graph = """g (float[8, 32] x) => (float[8, 32] y)
        <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}> {{
        {} relu = Relu(x) y = Sub(act, relu) }}"""
    exact = "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) act = Mul(d, half)"
    rewritten = parse(graph.format(f"act = com.microsoft.{operator}(x)"))
    rewritten.opset_import.add(domain="com.microsoft", version=1)
    diagnosis = compared(tmp_path, parse(graph.format(exact)), rewritten, ROWS, quick=True)
    assert diagnosis.verdict == ("fault" if is_named else "agree")
    assert any("became act (FastGelu)" in change for each in diagnosis.findings for change in each.changes) == is_named


@pytest.mark.parametrize(
    "rewritten",
    [
        "scaled = Mul(x, by) wide = Identity(scaled)",
        "scaled = Mul(x, by) narrow = Cast <to = 1> (scaled) wide = Cast <to = 11> (narrow)",
    ],
    ids=["lost", "moved"],
)
def test_a_cast_that_flips_labels_is_a_change(tmp_path, rewritten):
    """A tree's thresholds lie on the values that it was trained on, as float32 has them."""
    graph = "g (double[64] x, double[64] limit) => (bool[64] y) <double by = {{3}}> {{ {} y = Greater(wide, limit) }}"
    original = "narrow = Cast <to = 1> (x) again = Cast <to = 11> (narrow) wide = Mul(again, by)"
    x = np.random.default_rng(0).normal(size=64)
    limit = x.astype(np.float32).astype(float) * 3
    assert (x * 3 > limit).any()
    diagnosis = compared(
        tmp_path, parse(graph.format(original)), parse(graph.format(rewritten)), {"x": x, "limit": limit}, quick=True
    )
    assert {"narrow", "again"}.intersection(named(diagnosis, "wrong-result"))


def test_a_slice_that_float16_loses_by_cancellation_is_no_fault(tmp_path):
    original = parse("g (float[16, 4] x) => (float[16, 4] y) <float[4] level = {0, 0, 1000, 0}> { y = Sub(x, level) }")
    x = np.random.default_rng(0).uniform(0, 1000, (16, 4)).astype(np.float32)
    x[:, 2] = 1000 + x[:, 2] / 5000
    narrow = parse("""g (float[16, 4] x) => (float[16, 4] y) <float[4] level = {0, 0, 1000, 0}> {
        h = Cast <to = 10> (x) wide = Cast <to = 1> (h) y = Sub(wide, level) }""")
    assert not outputs(narrow, {"x": x})[:, 2].any()
    assert compared(tmp_path, original, narrow, {"x": x}, quick=True).verdict == "agree"


def test_the_nodes_behind_one_that_a_converter_made_invalid_are_not_blamed(tmp_path):
    def model(number):
        text = f"""g (float[N, 32] x) => (float[N, 64] y) <float scales = {{0}}, float w = {{0}}> {{
            h = Cast<to = {number}>(x) wide = Resize(h, , scales) a = MatMul(wide, w) b = Tanh(a) c = MatMul(b, w)
            y = Cast<to = 1>(c) }}"""
        parsed, dtype = parse(text), helper.tensor_dtype_to_np_dtype(number)
        for tensor, values in zip(parsed.graph.initializer, (np.array([1, 2]), np.eye(64)), strict=True):
            tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype), tensor.name))
        return parsed

    diagnosis = compared(tmp_path, model(TensorProto.FLOAT), model(TensorProto.FLOAT16), ROWS, quick=True)
    assert named(diagnosis, "load-error") == ["wide"]
