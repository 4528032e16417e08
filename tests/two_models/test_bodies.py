"""Rewrites inside an If, a Loop or a Scan. What is handed over is run without the tool."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from bisect_ort import diagnose
from bisect_ort.graph.protos import walk
from tests.models import parse, save
from tests.planted import blamed
from tests.two_models.rewrites import ROWS, arguments_of, compared, in_float16, outputs, quantized, weighted

pytestmark = pytest.mark.usefixtures("no_workers")
BOTH_WAYS = [{**ROWS, "cached": np.array(cached)} for cached in (False, True)]
SUBGRAPHS = {"EnableSubgraph": True}


def merged():
    """As optimum's decoders: both branches have the same names and weights. `w2` has an outlier that nothing reads."""
    branch = "() => (float[N, 32] last) { first = MatMul(x, w1) second = MatMul(first, w2) last = MatMul(@, w3) }"
    model = weighted(
        f"""g (float[N, 32] x, bool cached) => (float[N, 32] y) {{ y = If(cached) <
        then_branch = a {branch.replace("@", "second")},
        else_branch = b {branch.replace("last = ", "negative = Neg(second) last = ").replace("@", "negative")}> }}""",
        w1=(32, 32),
    )
    w2, w3 = np.random.default_rng(0).normal(0, 0.2, (2, 32, 32)).astype(np.float32)
    w2[0, 0], w3[0] = 60, 0
    model.graph.initializer.extend([numpy_helper.from_array(w2, "w2"), numpy_helper.from_array(w3, "w3")])
    return model


def gap(original, other, feeds):
    pairs = [(outputs(original, feed), outputs(other, feed)) for feed in feeds]
    return max(np.abs(got - want).max() / np.abs(want).max() for want, got in pairs)


def test_both_branches_of_a_merged_decoder_are_searched_and_the_list_works(tmp_path):
    model, out = merged(), tmp_path / "out"
    plain = quantized(model, tmp_path, extra_options=SUBGRAPHS)
    found = compared(tmp_path, model, plain, BOTH_WAYS, out=out)
    assert {finding.nodes[0].scope[0].body for finding in found.findings} == {"then_branch", "else_branch"}
    assert all("second" in names and "first" not in names for names in blamed(found))
    assert "y" not in [node.name for loss in found.rewrite.ranking for node in loss.nodes]
    again = quantized(model, tmp_path, extra_options=SUBGRAPHS, **arguments_of(found))
    assert max(gap(model, again, BOTH_WAYS), gap(model, out / "mixed.onnx", BOTH_WAYS)) < 0.04
    assert gap(model, plain, BOTH_WAYS) > 0.1
    mixed = onnx.load(out / "mixed.onnx")
    onnx.checker.check_model(mixed, full_check=True)
    assert [node.op_type for node in walk(mixed.graph.node)].count("MatMulInteger") == 2
    assert sum(tensor.name.startswith("w2") for tensor in mixed.graph.initializer) == 1


def test_a_merged_decoder_is_converted_but_for_the_layer_with_the_outlier(tmp_path):
    model, out = merged(), tmp_path / "out"
    found = diagnose(save(tmp_path, model), BOTH_WAYS[0], convert="int8-dynamic", out=out)
    assert "second" in blamed(found)[0] and "first" not in blamed(found)[0]
    # The branch that no input took keeps the same layers.
    assert gap(model, out / "converted.onnx", BOTH_WAYS) < 0.04
    assert [node.op_type for node in walk(onnx.load(out / "converted.onnx").graph.node)].count("MatMulInteger") == 2


STEP = "grown = Add(state, outer) bent = LeakyRelu <alpha = @> (grown) next = Mul(bent, k)"
LOOP = f"""y = Loop(three, yes, x) <body = b (int64 i, bool go, float[N, 32] state) => (bool on, float[N, 32] next)
    {{ on = Identity(go) {STEP} }}>"""
HOLDERS = {
    "Loop": LOOP,
    "Scan": """flat = Flatten <axis = 0> (x) last, y = Scan <num_scan_inputs = 1, body = b (float[1, M] state,
        float[32] row) => (float[1, M] next, float[32] bent) {
        next = Neg(state) scaled = Mul(row, k) bent = LeakyRelu <alpha = @> (scaled) }> (flat, outer)""",
    "If": f"""y = If(yes) <then_branch = t () => (float[N, 32] inner) {{ {LOOP.replace("y = Loop", "inner = Loop")} }},
        else_branch = e () => (float[N, 32] other) {{ other = Abs(x) }}>""",
}
AROUND = """g (float[N, 32] x) => (float[N, 32] y) <int64 three = {3}, bool yes = {1}, float k = {0.9}>
    { outer = Sin(x) HOLDER }"""


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_changed_node_is_named_at_any_depth(tmp_path, holder):
    text, out = AROUND.replace("HOLDER", HOLDERS[holder]), tmp_path / "out"
    original, rewritten = (parse(text.replace("@", alpha)) for alpha in ("0.1", "0.5"))
    (finding,) = compared(tmp_path, original, rewritten, ROWS, out=out).findings
    assert [(node.name, node.scope[0].op_type) for node in finding.nodes] == [("bent", holder)]
    assert finding.changes == ("bent: alpha was 0.1, and is 0.5.",) and finding.repro
    assert gap(original, out / "mixed.onnx", [ROWS]) < 1e-6


def test_a_loop_whose_count_changed_is_named_itself(tmp_path):
    text = AROUND.replace("HOLDER", LOOP).replace("@", "0.1")
    found = compared(tmp_path, parse(text), parse(text.replace("{3}", "{2}")), ROWS)
    assert (blamed(found), found.findings[0].changes) == ([["y"]], ("y: three was 3, and is 2.",))


def test_no_list_is_printed_that_the_float16_converter_would_break_on(tmp_path):
    model = weighted(
        """g (float[N, 32] x, bool cached) => (float[N, 32] y) <float big = {3000}> { y = If(cached) <
        then_branch = a () => (float[N, 32] wave) { first = MatMul(x, w) loud = Mul(first, big) wave = Sin(loud) },
        else_branch = b () => (float[N, 32] other) { other = Abs(x) }> }""",
        w=(32, 32),
    )
    out, feed = tmp_path / "out", BOTH_WAYS[1]
    found = compared(tmp_path, model, in_float16(model, use_symbolic_shape_infer=False), feed, out=out)
    assert all(node.scope for node in found.findings[0].nodes) and not found.rewrite.argument
    assert "can't leave a node inside" in found.findings[0].notes[0]
    assert gap(model, out / "mixed.onnx", [feed]) < 0.04
    with pytest.raises(Exception, match=r"(?i)not a graph input|not a DAG|invalid"):
        blocked = in_float16(model, use_symbolic_shape_infer=False, node_block_list=["first", "loud", "wave"])
        onnxruntime.InferenceSession(blocked.SerializeToString())
