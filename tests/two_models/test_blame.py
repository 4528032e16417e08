"""Rewrites that invite a wrong blame or a wrong reason."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from bisect_ort.report import story
from tests.models import parse
from tests.planted import blamed
from tests.two_models.rewrites import (
    IMAGE,
    ROWS,
    anonymous,
    compared,
    edited,
    in_float16,
    network,
    normalizing,
    quantized,
    simplified,
    weighted,
    with_an_outlier,
)

pytestmark = pytest.mark.usefixtures("no_workers")
EDGES = "g (float[N, 32] x) => (float[N, 32] y) "


def versions(text, old, new):
    return parse(text.replace("@", old)), parse(text.replace("@", new))


def kinds(diagnosis):
    return [finding.kind for finding in diagnosis.findings]


def other_operator(nodes, graph):
    nodes["gate"].op = "Tanh"


def other_weight(nodes, graph):
    nodes["conv3"].inputs[1].values = -nodes["conv3"].inputs[1].values


@pytest.mark.parametrize(("edit", "node"), [(other_operator, "gate"), (other_weight, "conv3")])
def test_an_edit_in_a_float16_model_is_no_loss_of_precision(tmp_path, edit, node):
    diagnosis = compared(tmp_path, network(), in_float16(edited(network(), edit)), IMAGE)
    assert (blamed(diagnosis), kinds(diagnosis), diagnosis.rewrite.argument) == ([[node]], ["wrong-result"], "")


def test_an_edit_in_a_quantized_model_is_no_loss_of_precision(tmp_path):
    rewritten = quantized(edited(network(), other_operator), tmp_path, IMAGE)
    diagnosis = compared(tmp_path, network(), rewritten, IMAGE, rtol=0.15)
    assert (blamed(diagnosis)[0], kinds(diagnosis)[0]) == (["gate"], "wrong-result")


def test_a_mild_norm_that_was_folded_before_a_conversion_is_no_edit(tmp_path):
    text = EDGES + "<float gain = {1.03}> { @ }"
    original = weighted(text.replace("@", "first = MatMul(x, w) norm = Mul(first, gain) y = Sin(norm)"), w=(32, 32))
    folded = weighted(text.replace("@", "first = MatMul(x, w) y = Sin(first)"), w=(32, 32))
    weight = folded.graph.initializer[-1]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * np.float32(1.03), "w"))
    assert kinds(compared(tmp_path, original, in_float16(folded), ROWS, rtol=1e-5)) == ["precision"]


def test_a_stretch_of_integer_nodes_is_no_edit(tmp_path):
    model = weighted(
        """g (float[8, 32] x) => (float[8, 32] y) {
        first = MatMul(x, w1) sum = Add(first, b) turned = Transpose <perm = [1, 0]> (sum)
        square = MatMul(turned, sum) soft = Softmax(square) erf = Erf(soft) y = MatMul(sum, erf) }""",
        w1=(32, 32),
        b=(32,),
    )
    options = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    diagnosis = compared(tmp_path, model, quantized(model, tmp_path, ROWS, **options), ROWS, rtol=1e-3)
    assert kinds(diagnosis) == ["precision"]


def test_a_node_that_fails_in_float16_goes_on_the_list(tmp_path):
    model = weighted(
        """g (float[8, 32] x) => (float[8, 32] y) <int64[8, 1] rows = {0, 0, 1, 1, 2, 2, 3, 3}> {
        bent = Tanh(x) sums = ScatterND <reduction = "add"> (x, rows, bent) y = Sin(sums) }"""
    )
    diagnosis = compared(tmp_path, model, in_float16(model), ROWS)
    assert diagnosis.findings[0].changes == ("It computes in float16 there.",)
    assert diagnosis.rewrite.argument == "node_block_list=['sums']"


def test_shape_arithmetic_is_not_on_the_list(tmp_path):
    diagnosis = compared(tmp_path, network(), anonymous(quantized(network(), tmp_path, IMAGE)), IMAGE, rtol=0.01)
    assert "flat" in blamed(diagnosis)[0] and "'batch'" not in diagnosis.rewrite.argument


@pytest.mark.parametrize(
    ("private", "cause"),
    [
        (False, "overflow: its constant gain reaches 1e+05, and float16 ends at 65504"),
        (True, "overflow: its constant gain reaches #, and float16 ends at 65504"),
    ],
)
def test_only_what_is_in_float16_overflows_and_values_stay_private(tmp_path, private, cause):
    rewritten = normalizing(1e5)
    rewritten.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array(np.inf, np.float16), "stored"))
    rewritten.graph.node.insert(0, onnx.helper.make_node("Cast", ["stored"], ["gain"], to=onnx.TensorProto.FLOAT))
    diagnosis = compared(tmp_path, normalizing(1e5), rewritten, ROWS, private=private)
    assert diagnosis.findings[0].changes == (f"loud: {cause}.",)
    assert diagnosis.rewrite.ranking[0].causes == (cause,)


def test_bfloat16_gets_no_list_for_the_float16_converter(tmp_path):
    text = EDGES + "<float k = {50}> { a = Mul(x, k) @ y = Sin(c) }"
    diagnosis = compared(
        tmp_path, *versions(text, "c = Identity(a)", "b = Cast <to = 16> (a) c = Cast <to = 1> (b)"), ROWS
    )
    assert (kinds(diagnosis), diagnosis.rewrite.argument) == (["precision"], "")


def test_nodes_on_a_flattened_tensor_are_one_finding(tmp_path):
    model = weighted(
        """g (float[2, 4, 32] x) => (float[2, 4, 32] y) <float two = {2}> {
        up = MatMul(x, w1) wide = Add(up, b1) half = Div(wide, two) gate = Erf(half)
        open = Add(gate, two) scaled = Mul(wide, two) gated = Mul(scaled, open)
        down = MatMul(gated, w2) y = Add(down, b2) }""",
        **dict.fromkeys(("w1", "w2"), (32, 32)),
        **dict.fromkeys(("b1", "b2"), (32,)),
    )
    rewritten = simplified(edited(model, other_operator))
    (finding,) = compared(tmp_path, model, rewritten, {"x": ROWS["x"].reshape(2, 4, 32)}).findings
    assert "gate (Erf) became gate (Tanh)." in finding.changes
    assert all("became" in change for change in finding.changes)


def test_shapes_that_follow_from_an_edit_are_not_blamed(tmp_path):
    text = """g (float[8, 32] x) => (float[A, B] y) <int64[4] pads = {0, 0, 0, @}> {
        padded = Pad(x, pads) bent = Sin(padded) turned = Transpose(bent)
        size = Shape(bent) y = Reshape(turned, size) }"""
    original, rewritten = versions(text, "1", "2")
    rewritten = simplified(rewritten)
    diagnosis = compared(tmp_path, original, rewritten, ROWS)
    assert blamed(diagnosis) == [["padded"]] and "Also restored: size, y." in diagnosis.findings[0].notes[0]
    assert "With this one node and others restored" in story.of_verdict(diagnosis).evidence[-1]


def test_each_change_is_shown_in_a_run_that_has_it(tmp_path):
    models = versions(EDGES + "{ @ }", "a = Relu(x) b = Sin(a) y = Elu(b)", "a = Abs(x) b = Sin(a) y = Selu(b)")
    diagnosis = compared(tmp_path, *models, [{"x": abs(ROWS["x"])}, ROWS])
    assert (blamed(diagnosis), [finding.run for finding in diagnosis.findings]) == ([["a"], ["y"]], [1, 0])


BRANCH = """<bool c = {1}, float k = {@}> { a = Sin(x) y = If(c) <
    then_branch = t () => (float[N, 32] p) { e = Elu <alpha = 1.0> (a) p = Mul(e, k) },
    else_branch = f () => (float[N, 32] r) { r = Abs(a) }> }"""
CHANGES = {
    "small": ("<float k = {@}, float big = {1000}> { a = Mul(x, k) b = Mul(a, big) y = Sin(b) }", "1.0", "1.00002"),
    "captured": (BRANCH, "1.0", "2.0"),
    "body": (BRANCH.replace("@", "1").replace("1.0", "@"), "1.0", "2.0"),
    "unconnected": ("{ a = Sin(x) b = Relu(@) y = Cos(b) }", "a", "nothing"),
}


@pytest.mark.parametrize(
    ("name", "kind", "change"),
    [
        ("small", "wrong-result", "a: k was 1.0, and is 1.00002."),
        ("captured", "wrong-result", "p: k was 1.0, and is 2.0."),
        ("body", "wrong-result", "e: alpha was 1, and is 2."),
        ("unconnected", "load-error", "b: input 0 was computed, and is not."),
    ],
)
def test_what_changed_is_told(tmp_path, name, kind, change):
    text, old, new = CHANGES[name]
    (finding,) = compared(tmp_path, *versions(EDGES + text, old, new), ROWS).findings
    assert (finding.kind, finding.changes) == (kind, (change,))


def test_an_output_that_was_folded_to_a_wrong_constant(tmp_path):
    text = """g (float[8, 32] x) => (float[8, 32] y, int64[2] k) <int64[2] more = {1, @}> {
        y = Sin(x) s = Shape(x) k = Add(s, more) }"""
    original, rewritten = versions(text, "1", "2")
    assert blamed(compared(tmp_path, original, simplified(rewritten), ROWS)) == [["s", "k"]]


@pytest.mark.parametrize(
    ("text", "old", "new", "reason"),
    [
        (
            "g (float[@, 32] x) => (float[N, 32] y) { y = Sin(x) }",
            "N",
            "1",
            "x was float32[N, 32], and is float32[1, 32]",
        ),
        ("g (float[N, 32] x) => (float[N, 32] y, float k) <float k = {@}> { y = Sin(x) }", "1", "2", "makes k"),
        (EDGES + "{ chance = Sigmoid(x) noise = Bernoulli(chance) y = Add(x, noise) }", "", "", "random by design"),
    ],
)
def test_the_reason_names_what_no_region_can_mend(tmp_path, text, old, new, reason):
    original, rewritten = versions(text, old, new)
    diagnosis = compared(tmp_path, original, anonymous(rewritten) if old == new else rewritten, ROWS)
    assert diagnosis.verdict == "inconclusive" and reason in diagnosis.reason


def test_swapped_models_are_told_so(tmp_path):
    model = with_an_outlier()
    diagnosis = compared(tmp_path, quantized(model, tmp_path, ROWS), model, ROWS)
    assert diagnosis.verdict == "inconclusive" and "Swap the two" in diagnosis.reason
