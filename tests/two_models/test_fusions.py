"""Models in which most nodes were fused, as ONNX Runtime's transformer optimizer does it."""

import numpy as np
import onnx
import pytest
from onnx import helper

from bisect_ort import diagnose
from tests.models import save
from tests.planted import blamed
from tests.two_models.rewrites import ROWS, compared, outputs, weighted

pytestmark = pytest.mark.usefixtures("no_workers")
LAYERS = range(3)
HEADER = """g (float[2, 6, 8] x0, int64[2, 6] mask) => (float[2, 6, 8] x3) <int64[1] one = {1},
    int64[3] thirds = {8, 8, 8}, float unit = {1}, float low = {-10000}, float root = {2.828427}>"""
PLAIN = """all@ = MatMul(x@, qkv@) shifted@ = Add(all@, shift) q@, k@, v@ = Split <axis = 2> (shifted@, thirds)
    turned@ = Transpose <perm = [0, 2, 1]> (k@) scores@ = MatMul(q@, turned@) scaled@ = Div(scores@, root)
    masked@ = Add(scaled@, bias) shares@ = Softmax(masked@) rows@ = MatMul(shares@, v@)
    sum@ = Add(rows@, x@) normal@ = LayerNormalization(sum@, gain)
    dense@ = MatMul(normal@, w@) again@ = Add(dense@, normal@) x# = LayerNormalization(again@, gain) """
FUSED = """rows@ = com.microsoft.Attention <num_heads = 1> (x@, qkv@, shift, length)
    normal@ = com.microsoft.SkipLayerNormalization <epsilon = 1e-5> (rows@, x@, gain) dense@ = MatMul(normal@, w@)
    x# = com.microsoft.SkipLayerNormalization <epsilon = 1e-5> (dense@, normal@, gain) """


def with_contrib(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def encoder(of_the_mask, layer):
    layers = "".join(layer.replace("@", str(at)).replace("#", str(at + 1)) for at in LAYERS)
    shapes = {f"qkv{at}": (8, 24) for at in LAYERS} | {f"w{at}": (8, 8) for at in LAYERS}
    return with_contrib(weighted(f"{HEADER} {{ {of_the_mask} {layers} }}", **shapes, shift=(24,), gain=(8,)))


def test_attention_that_takes_a_left_padded_mask_for_a_length_is_one_finding(tmp_path):
    plain = encoder(
        "wide = Unsqueeze(mask, one) real = Cast <to = 1> (wide) off = Sub(unit, real) bias = Mul(off, low)", PLAIN
    )
    fused = encoder("total = ReduceSum <keepdims = 0> (mask, one) length = Cast <to = 6> (total)", FUSED)
    x, mask = (
        np.random.default_rng(0).normal(size=(2, 6, 8)).astype(np.float32),
        np.array([[1, 1, 0, 0, 0, 0], [1] * 6]),
    )
    assert compared(tmp_path, plain, fused, {"x0": x, "mask": mask}).verdict == "agree"
    found = compared(tmp_path, plain, fused, {"x0": x, "mask": mask[:, ::-1].copy()})
    (finding,) = found.findings
    assert {"bias", "masked0", "rows0"} <= set(blamed(found)[0])
    assert [[node.name for node in repeat][-1] for repeat in finding.repeats] == ["rows1", "rows2"]
    named = [node.name for group in (finding.nodes, *finding.repeats) for node in group]
    assert not any(name.startswith(("sum", "normal", "dense", "again", "x")) for name in named)
    assert finding.changes[0].endswith("rows0 (Attention).")


def test_weights_after_a_fused_operator_are_quantized(tmp_path):
    text = """g (float[N, 32] x) => (float[N, 32] y) { a = MatMul(x, u) b = com.microsoft.FastGelu(a)
        c = MatMul(b, v) d = com.microsoft.FastGelu(c) y = MatMul(d, w) }"""
    model, out = with_contrib(weighted(text, u=(32, 32), v=(32, 32), w=(32, 32))), tmp_path / "out"
    assert diagnose(save(tmp_path, model), ROWS, convert="int8-dynamic", rtol=0.2, out=out).verdict == "agree"
    converted, want = onnx.load(out / "converted.onnx"), outputs(model, ROWS)
    assert [node.op_type for node in converted.graph.node].count("MatMulInteger") == 3
    assert np.abs(outputs(converted, ROWS) - want).max() < 0.2 * np.abs(want).max()
