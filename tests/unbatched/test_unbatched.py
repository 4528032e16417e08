"""`--reference unbatched`. What is right comes from the bare runtime, or from numpy."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from bisect_ort import BisectError, diagnose
from tests.models import parse

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


CONSTANTS = {
    "w": normal(4, 4),
    "kernel": normal(4, 4, 3),
    "token": normal(1, 1, 4),
    "table": normal(64, 4),
    "rows6": normal(1, 6, 4),
    "state": np.zeros((1, 1, 4), np.float32),
    "gates": normal(1, 4, 4),
    "zero": np.int64(0),
    "one": np.int64(1),
    "unit": np.float32(1),
    "lowest": np.float32(-1e4),
    "at0": np.int64([0]),
    "at1": np.int64([1]),
    "at2": np.int64([2]),
    "four": np.int64([4]),
    "six": np.int64([6]),
    "ones": np.int64([1, 1]),
    "flat": np.int64([-1, 4]),
}
TEXT = "g (float[batch, length, 4] x, int64[batch, length] mask) => ({outputs}) {{ {body} }}"
REAL = "real = Cast <to = 1> (mask)  weight = Unsqueeze(real, at2)"
MEAN = """kept = Mul({x}, weight)  total = ReduceSum <keepdims = 0> (kept, at1)
    count = ReduceSum <keepdims = 0> (weight, at1)  y = Div(total, count)"""
SCORES = "keys = Transpose <perm = [0, 2, 1]> (x)  scores = MatMul(x, keys)"
BIAS = "hidden = Sub(unit, real)  low = Mul(hidden, lowest)  bias = Unsqueeze(low, at1)  masked = Add(scores, bias)"


def model(body, outputs="float[batch, 4] y", text=TEXT, **constants):
    made = parse(text.format(outputs=outputs, body=body))
    read = {name for node in made.graph.node for name in node.input}
    for name, value in (CONSTANTS | constants).items():
        if name in read:
            made.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return made


def batch(*lengths, left=False, padded_to=0):
    mask = np.arange(padded_to or max(lengths)) < np.array(lengths)[:, None]
    return {"x": normal(*mask.shape, 4), "mask": (mask[:, ::-1] if left else mask).astype(np.int64)}


def bare(made, feed):
    source = made.SerializeToString() if isinstance(made, onnx.ModelProto) else made
    return onnxruntime.InferenceSession(source).run(None, feed)


def blamed(diagnosis, kind):
    assert (diagnosis.verdict, {finding.kind for finding in diagnosis.findings}) == ("fault", {kind}), diagnosis.reason
    return {node.name for each in diagnosis.findings for nodes in (each.nodes, *each.repeats) for node in nodes}


# Each is sound, and computes `t` for every position.
LAYERS = {
    "attention": f"{SCORES} {BIAS} shares = Softmax(masked)  t = MatMul(shares, x)",
    "the length first, folded": """turned = Transpose <perm = [1, 0, 2]> (x)  rows = Reshape(turned, flat)
        product = MatMul(rows, w)  size = Shape(turned)  back = Reshape(product, size)
        t = Transpose <perm = [1, 0, 2]> (back)""",
    "the channels first, folded": """turned = Transpose <perm = [2, 0, 1]> (x)  rows = Flatten <axis = 2> (turned)
        curved = Tanh(rows)  size = Shape(turned)  back = Reshape(curved, size)
        t = Transpose <perm = [1, 2, 0]> (back)""",
    "a token in front": """samples = Shape <end = 1> (x)  size = Concat <axis = 0> (samples, ones)
        tokens = Expand(token, size)  longer = Concat <axis = 1> (tokens, x)  curved = Tanh(longer)
        end = Shape <start = 1, end = 2> (curved)  t = Slice(curved, at1, end, at1)""",
    "the largest score of the batch, which cancels": f"""{SCORES} {BIAS} top = ReduceMax(masked)
        lowered = Sub(masked, top)  shares = Softmax(lowered)  t = MatMul(shares, x)""",
    "a batch that is folded into a 1, and unfolded": """rows = Reshape(x, one_row)  product = MatMul(rows, w)
        size = Shape(x)  t = Reshape(product, size)""",
    "a sum that is divided by the length, and multiplied again": """steps = Shape <start = 1, end = 2> (x)
        many = Cast <to = 1> (steps)  less = Div(x, many)  t = Mul(less, many)""",
}
# As many samples as positions, as channels, and a length that is their product.
BATCHES = {"square": batch(4, 2, 3, 1), "left": batch(6, 2, 3, left=True), "halves": batch(4, 4, padded_to=8)}


@pytest.mark.parametrize("feed", BATCHES)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_sound_layer_agrees_and_is_not_named_beside_a_fault(layer, feed):
    outputs, one_row = "float[batch, length, 4] t, float[batch, 4] y", np.int64([1, -1, 4])
    sound = model(f"{REAL} {LAYERS[layer]} {MEAN.format(x='t')}", outputs, one_row=one_row)
    plain = model(f"{REAL} {LAYERS[layer]} y = ReduceMean <keepdims = 0> (t, at1)", outputs, one_row=one_row)
    if feed == "square":
        assert diagnose(sound, BATCHES[feed], reference="unbatched").verdict == "agree"
    diagnosis = diagnose(plain, BATCHES[feed], reference="unbatched")
    assert blamed(diagnosis, "mixes-samples") == {"y"}
    assert diagnosis.complete and diagnosis.findings[0].cause.endswith("depends on the padding.")


@pytest.mark.parametrize(
    ("layer", "nodes", "cause"),
    [
        (f"{SCORES} shares = Softmax(scores)  t = MatMul(shares, x)", {"shares"}, "the padding"),
        ("t = Softmax <axis = 0> (x)", {"t"}, "the other samples"),
        ("mean = ReduceMean(x, at0)  t = Sub(x, mean)", {"mean"}, "the other samples"),
        (
            """turned = Transpose <perm = [0, 2, 1]> (x)  first = Conv <pads = [1, 1]> (turned, kernel)
            second = Conv <pads = [1, 1]> (first, kernel)  t = Transpose <perm = [0, 2, 1]> (second)""",
            {"first", "second"},
            "the padding",
        ),
        (
            "q, scale, offset = DynamicQuantizeLinear(x)  t = DequantizeLinear(q, scale, offset)",
            {"q"},
            "the other samples and on the padding",
        ),
    ],
)
def test_the_first_node_that_mixes_is_named_with_its_cause(layer, nodes, cause):
    feed = batch(6, 2, 3)
    feed["x"][1, -1] = 9
    diagnosis = diagnose(model(f"{REAL} {layer} {MEAN.format(x='t')}"), feed, reference="unbatched")
    assert blamed(diagnosis, "mixes-samples") == nodes
    assert diagnosis.findings[0].proof == "substitution" and diagnosis.findings[0].cause.endswith(f"on {cause}.")


def test_a_healed_node_hides_no_fault_before_it():
    made = model("t = Softmax <axis = 0> (x)  y = ReduceMean <keepdims = 0> (t, at1)")
    diagnosis = diagnose(made, [batch(3, padded_to=5), batch(6, 2, 3)], reference="unbatched", private=True)
    assert blamed(diagnosis, "mixes-samples") == {"t", "y"} and diagnosis.unbatched


def test_generated_batches_are_padded_on_the_right():
    positions = "steps = Shape <start = 1, end = 2> (x)  rows = Slice(table, at0, steps)  t = Add(x, rows)"
    made = model(f"{REAL} {positions} {MEAN.format(x='t')}")
    assert diagnose(made, reference="unbatched").verdict == "agree"
    assert blamed(diagnose(made, batch(6, 2, left=True), reference="unbatched"), "mixes-samples") == {"t"}


def test_rounding_that_differs_with_the_padding_is_no_fault():
    """A sum of other length is added up in another order, and the Sin of a large multiple shows its last bit."""
    body = """real = Cast <to = 1> (mask)  turned = Transpose <perm = [0, 2, 1]> (x)  weight = Unsqueeze(real, at1)
        kept = Mul(turned, weight)  total = ReduceSum <keepdims = 0> (kept, at2)  large = Mul(total, factor)
        y = Sin(large)"""
    made, feed = model(body, factor=np.float32(1e5)), batch(90, 41, 67, left=True)
    alone = bare(made, {name: value[1:2, -41:] for name, value in feed.items()})[0]
    assert np.abs(bare(made, feed)[0][1] - alone[0]).max() > 1e-2
    diagnosis = diagnose(made, feed, reference="unbatched")
    assert (diagnosis.verdict, [node.name for node in diagnosis.amplifiers]) == ("noise", ["y"])


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        ("noise = RandomNormalLike(x)  y = Add(x, noise)", "float[batch, length, 4] y", "random"),
        ("y = ReduceMean <keepdims = 0> (x)", "float y", "no place"),
        ("y = Squeeze(x, at0)", "float[length, 4] y", "batch=2, length=3"),
    ],
)
def test_what_cannot_be_compared_blames_no_node_and_no_input(body, outputs, reason):
    diagnosis = diagnose(model(body, outputs), batch(3, 3), reference="unbatched")
    assert diagnosis.verdict == "inconclusive" and reason in diagnosis.reason
    assert not any("likely cause" in warning for warning in diagnosis.warnings)


def test_results_that_follow_one_another_agree():
    body = "rows = Reshape(x, flat)  top = ReduceMax <keepdims = 0> (rows, at1)  high = Greater(top, unit)"
    made = model(f"{body}  y = Compress <axis = 0> (rows, high)", "float[found, 4] y")
    assert diagnose(made, batch(9, 9, 9), reference="unbatched").verdict == "agree"


DETECTOR = """turned = Transpose <perm = [0, 2, 1]> ({scores})  kept = NonMaxSuppression(x, turned, four, half, unit)
    y = Cast <to = 1> (kept)"""


@pytest.mark.parametrize(
    ("body", "outputs"),
    [(DETECTOR, "float[found, 3] y"), ("high = Greater({scores}, unit)  y = NonZero(high)", "int64[3, found] y")],
)
def test_the_number_of_a_sample_in_a_list_of_finds_is_no_mixing(body, outputs):
    feed, half = {"x": np.random.default_rng(1).normal(0, 2, (3, 6, 4)).astype(np.float32)}, np.float32(0.5)
    sound = model(body.format(scores="x"), outputs, UNMASKED, half=half)
    assert diagnose(sound, feed, reference="unbatched").verdict == "agree"
    mixing = f"{body.format(scores='x')}  z = Softmax <axis = 0> (x)"
    beside = model(mixing, f"{outputs}, float[batch, length, 4] z", UNMASKED, half=half)
    assert blamed(diagnose(beside, feed, reference="unbatched"), "mixes-samples") == {"z"}
    before = model(f"t = CumSum(x, zero)  {body.format(scores='t')}", outputs, UNMASKED, half=half)
    assert blamed(diagnose(before, feed, reference="unbatched"), "mixes-samples") == {"t"}


def with_token(x):
    return np.concatenate([np.repeat(CONSTANTS["token"], len(x), 0), x], 1)


def recurrent(x):
    states = [np.zeros_like(x[:, 0])]
    for step in range(x.shape[1]):
        states.append(np.tanh((x[:, step] + states[-1]) @ CONSTANTS["gates"][0].T))
    return np.stack(states[1:], 1)


FROZEN = {
    "both sizes, through a Cast and a Concat": (
        """sizes = Cast <to = 7> (floats)  size = Concat <axis = 0> (sizes, four)  rows = Reshape(x, flat)
        curved = Tanh(rows)  y = Reshape(curved, size)""",
        {"floats": np.float32([2, 6])},
        {"y"},
        np.tanh,
    ),
    "a batch of one, folded with the heads": (
        """turned = Transpose <perm = [1, 0, 2]> (x)  heads = Reshape(turned, split)  curved = Tanh(heads)
        merged = Reshape(curved, merge)  y = Transpose <perm = [1, 0, 2]> (merged)""",
        {"split": np.int64([6, 2, 2]), "merge": np.int64([6, 1, 4])},
        {"heads", "merged"},
        np.tanh,
    ),
    "an Expand": (
        "tokens = Expand(token, size)  y = Concat <axis = 1> (tokens, x)",
        {"size": np.int64([1, 1, 4])},
        {"tokens"},
        with_token,
    ),
    "a Slice": (
        "rows = Slice(table, at0, six)  y = Add(x, rows)",
        {},
        {"rows"},
        lambda x: x + CONSTANTS["table"][: x.shape[1]],
    ),
    "a first state": (
        """turned = Transpose <perm = [1, 0, 2]> (x)  states = RNN <hidden_size = 4> (turned, gates, gates, , , state)
        squeezed = Squeeze(states, at1)  y = Transpose <perm = [1, 0, 2]> (squeezed)""",
        {},
        {"states"},
        recurrent,
    ),
}
UNMASKED = "g (float[batch, length, 4] x) => ({outputs}) {{ {body} }}"


@pytest.mark.parametrize("reference", ["unbatched", "none"])
@pytest.mark.parametrize("case", FROZEN)
def test_a_frozen_size_is_named_and_patched(tmp_path, case, reference):
    body, constants, nodes, right = FROZEN[case]
    made = model(body, "float[batch, steps, 4] y", UNMASKED, **constants)
    diagnosis = diagnose(made, {"x": normal(4, 9, 4)}, suspect="cpu", reference=reference, out=tmp_path)
    assert blamed(diagnosis, "frozen-size") == nodes
    assert not any("likely cause" in warning for warning in diagnosis.warnings)
    for x in (normal(1, 1, 4), normal(2, 6, 4), normal(7, 13, 4)):
        (got,) = bare(tmp_path / diagnosis.workarounds[0].model, {"x": x})
        np.testing.assert_allclose(got, right(x), atol=1e-4)


def test_a_frozen_resize_follows_the_height_and_the_width(tmp_path):
    text = "g (float[batch, 2, height, width] x) => ({outputs}) {{ {body} }}"
    body = """small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        large = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"> (small, , , size)
        y = Add(x, large)"""
    made = model(body, "float[batch, 2, 16, 16] y", text, size=np.int64([1, 2, 16, 16]))
    diagnosis = diagnose(made, {"x": normal(1, 2, 24, 10)}, suspect="cpu", reference="none", out=tmp_path)
    assert blamed(diagnosis, "frozen-size") == {"large"}
    x = normal(3, 2, 6, 20)
    pooled = x.reshape(3, 2, 3, 2, 10, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
    np.testing.assert_allclose(bare(tmp_path / diagnosis.workarounds[0].model, {"x": x})[0], x + pooled)


def test_a_frozen_table_is_named_and_not_patched(tmp_path):
    made = model("y = Add(x, rows6)", "float[batch, length, 4] y")
    diagnosis = diagnose(made, batch(6, 3), reference="unbatched", out=tmp_path)
    assert blamed(diagnosis, "frozen-size") == {"y"}
    assert "table" in diagnosis.findings[0].cause and not diagnosis.findings[0].workarounds


def test_a_patch_that_leaves_another_fault_says_so(tmp_path):
    made = model("t = Reshape(x, size)  y = ReduceMean <keepdims = 0> (t, at1)", size=np.int64([-1, 6, 4]))
    diagnosis = diagnose(made, batch(6, 5), reference="unbatched", out=tmp_path)
    assert blamed(diagnosis, "frozen-size") == {"t"} and not (diagnosis.complete or diagnosis.workarounds)
    assert "still wrong" in diagnosis.findings[0].workarounds[0].condition


@pytest.mark.parametrize(
    "body",
    [
        "steps = Shape <start = 1, end = 2> (x)  rows = Slice(table, at0, steps)  y = Add(x, rows)",
        "turned = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(turned, table)",
    ],
)
def test_a_greatest_length_and_the_size_of_a_weight_are_meant_to_be_fixed(body):
    made = model(body, "float[batch, steps, 4] y", UNMASKED)
    diagnosis = diagnose(made, {"x": normal(2, 70, 4)}, suspect="cpu", reference="none", quick=True)
    assert [finding.kind for finding in diagnosis.findings] == ["run-error"]


def test_an_ordinary_run_points_here():
    quantized = model("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "float[batch, length, 4] y")
    for feed, is_told in ((batch(3, 3), True), (batch(3), False)):
        warnings = diagnose(quantized, feed, suspect="cpu").warnings
        assert any("--reference unbatched" in warning for warning in warnings) == is_told
    with pytest.raises(BisectError, match="--reference unbatched"):
        diagnose(model("y = Add(x, rows6)", "float[batch, length, 4] y"), batch(3, 3), suspect="cpu")


def test_what_cannot_be_taken_apart_never_agrees():
    diagnosis = diagnose(model("y = Tanh(x)", "float[batch, length, 4] y"), batch(3), reference="unbatched")
    assert diagnosis.verdict == "inconclusive" and "one sample" in diagnosis.reason
    fixed = model("y = ReduceMean <keepdims = 0> (x, at1)", text=TEXT.replace("length", "5"))
    diagnosis = diagnose(fixed, batch(5, 2), reference="unbatched")
    assert diagnosis.verdict == "inconclusive" and "padding that mask marks" in diagnosis.reason
    with pytest.raises(BisectError, match="no open batch size"):
        diagnose(parse("g (float[2, 3] x) => (float[2, 3] y) { y = Tanh(x) }"), reference="unbatched")


FROZEN_BATCH = "g (float[batch, 4] x) => (float[batch, 4] y) {{ rows = Reshape(x, row)  {body} }}"


@pytest.mark.parametrize("samples", [1, 3])
def test_a_judge_gets_the_inputs_of_each_size_that_is_tried(tmp_path, samples):
    def judge(reference, suspect, inputs):
        assert np.allclose(reference["y"], np.tanh(inputs["x"]), atol=1e-5)
        return np.allclose(reference["y"], suspect["y"])

    frozen = model("y = Tanh(rows)", text=FROZEN_BATCH, row=np.int64([1, 4]))
    dataset = [{"x": normal(3, 4)} for _ in range(samples)]
    found = diagnose(frozen, dataset=dataset, reference="unbatched", judge=judge, out=tmp_path)
    assert ([finding.kind for finding in found.findings], len(found.workarounds)) == (["frozen-size"], 1)


def test_a_metric_does_not_vouch_for_a_patch_at_sizes_that_it_never_scored(tmp_path):
    mixing = model("y = Softmax <axis = 0> (rows)", text=FROZEN_BATCH, row=np.int64([1, 4]))
    dataset = [{"x": normal(1, 4)}, {"x": normal(3, 4)}]
    found = diagnose(mixing, dataset=dataset, reference="unbatched", metric=lambda outputs: 1, out=tmp_path)
    assert not found.workarounds
