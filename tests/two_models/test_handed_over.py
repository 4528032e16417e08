"""What a comparison of two models leaves: the cause of a load error, a repro, and a mixed model even when cut short."""

import subprocess
import sys
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bisect_ort.api.run_job import Interrupted
from bisect_ort.kinds.rewrite import search
from bisect_ort.report.terminal import summary
from tests.models import parse
from tests.planted import blamed
from tests.two_models.rewrites import (
    IMAGE,
    ROWS,
    compared,
    edited,
    network,
    outputs,
    quantized,
    weighted,
    with_an_outlier,
)

pytestmark = pytest.mark.usefixtures("no_workers")
EDGES = "g (float[N, 32] x) => (float[N, 32] y) "


def test_a_wrong_declaration_is_a_load_error_of_its_node(tmp_path):
    text = EDGES + "{ sign = Less(x, x) mask = Cast <to = 1> (sign) bent = Tanh(x) y = Add(bent, mask) }"
    rewritten = parse(
        text.replace(
            "y = Add(bent, mask)", "half = Cast <to = 10> (bent) sum = Add(half, mask) y = Cast <to = 1> (sum)"
        )
    )
    rewritten.graph.value_info.append(helper.make_tensor_value_info("mask", TensorProto.FLOAT16, None))
    (finding,) = compared(tmp_path, parse(text), rewritten, ROWS).findings
    assert ([node.name for node in finding.nodes], finding.kind) == (["mask"], "load-error")
    assert "Type Error" in finding.failure.message and "declared as float16" in finding.changes[0]


def test_random_nodes_get_the_same_values_and_are_random_again_in_the_mixed_model(tmp_path):
    text = EDGES + "{ noise = RandomNormalLike(x) sum = Add(x, noise) y = Tanh(sum) }"
    assert compared(tmp_path, parse(text), parse(text), ROWS).verdict == "agree"
    found = compared(tmp_path, parse(text), parse(text.replace("Tanh", "Sin")), ROWS, out=tmp_path / "out")
    assert blamed(found) == [["y"]]
    assert [node.op_type for node in onnx.load(tmp_path / "out/mixed.onnx").graph.node][:2] == [
        "RandomNormalLike",
        "Add",
    ]
    louder = compared(tmp_path, parse(text), parse(text.replace("Like(", "Like <scale = 2.0> (")), ROWS)
    assert louder.verdict == "fault"


def test_the_attribute_that_matters_comes_first_and_the_repro_shows_it(tmp_path):
    def edit(nodes, graph):
        nodes["pool"].attrs.update(ceil_mode=1, count_include_pad=1)

    out = tmp_path / "out"
    model = network()
    (pool,) = (node for node in model.graph.node if node.name == "pool")
    next(each for each in pool.attribute if each.name == "pads").ints[:] = [1, 1, 2, 2]
    del model.graph.node[list(model.graph.node).index(pool) + 1 :]
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("pool", TensorProto.FLOAT, [None] * 4))
    found = compared(tmp_path, model, edited(model, edit), IMAGE, out=out)
    (finding,) = found.findings
    assert [change.split()[1] for change in finding.changes] == ["count_include_pad", "ceil_mode"]
    script = [sys.executable, out / finding.repro / "repro.py"]
    assert (
        subprocess.run(script, capture_output=True).returncode == 1
        and "count\\_include\\_pad" in finding.repro_facts.issue
    )
    (out / finding.repro / "after.onnx").write_bytes((out / finding.repro / "before.onnx").read_bytes())
    assert subprocess.run(script, capture_output=True).returncode == 0
    assert compared(tmp_path, model, edited(model, edit), IMAGE, out=out, private=True).findings[0].repro is None


def test_a_lost_constant_is_lost_in_the_repro_too(tmp_path):
    body = "{ bent = Tanh(x) scaled = Mul(bent, gain) y = Neg(scaled) }"
    original, rewritten = parse(EDGES + "<float gain = {2}> " + body), parse(EDGES + body)
    (finding,) = compared(tmp_path, original, rewritten, ROWS, out=tmp_path / "out").findings
    shown = subprocess.run([sys.executable, tmp_path / "out" / finding.repro / "repro.py"], capture_output=True)
    assert shown.returncode == 1 and b"'gain' is not a graph input" in shown.stdout


def test_a_wrong_node_that_was_merged_with_its_sibling_is_named_and_in_the_repro(tmp_path):
    header = "g (float[N, 32] x) => (float[N, 64] y) "
    original = """{ one = LeakyRelu <alpha = 0.25> (x) two = LeakyRelu <alpha = 0.5> (x)
        y = Concat <axis = 1> (one, two) }"""
    rewritten = "{ one = LeakyRelu <alpha = 0.5> (x) y = Concat <axis = 1> (one, one) }"
    found = compared(tmp_path, parse(header + original), parse(header + rewritten), ROWS, out=tmp_path / "out")
    (finding,) = found.findings
    assert (blamed(found), finding.changes[0]) == ([["one"]], "one: alpha was 0.25, and is 0.5.")
    assert finding.rewritten[0].name == "one"
    before, after = (onnx.load(tmp_path / "out" / finding.repro / f"{side}.onnx").graph for side in ("before", "after"))
    assert [[node.name for node in graph.node] for graph in (before, after)] == [["one", "two", "y"], ["one", "y"]]


def test_a_search_that_is_cut_short_hands_over_what_healed(tmp_path, monkeypatch):
    def stopping(regions, heals, *rest):
        assert heals(regions[1:]) == "same"
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "minimal", stopping)
    model = with_an_outlier()
    with pytest.raises(Interrupted) as stopped:
        compared(tmp_path, model, quantized(model, tmp_path), ROWS, out=tmp_path / "out")
    found = stopped.value.diagnosis
    assert "fewer may do" in found.workarounds[0].condition and "second" in found.rewrite.argument
    sources = (model.SerializeToString(), tmp_path / "out/mixed.onnx")
    want, got = (onnxruntime.InferenceSession(each).run(None, ROWS)[0] for each in sources)
    assert np.abs(got - want).max() < 0.04 * np.abs(want).max()


@pytest.mark.parametrize(
    ("rest", "kind"), [("{ y = Add(gate, x) }", "load-error"), ("{ y = Identity(x) }", "wrong-result")]
)
def test_a_lost_input_is_back_in_the_mixed_model(tmp_path, rest, kind):
    original = parse("g (float[N, 32] x, float[N, 32] z) => (float[N, 32] y) { gate = Tanh(z) y = Add(gate, x) }")
    feed = {**ROWS, "z": ROWS["x"][::-1].copy()}
    found = compared(tmp_path, original, parse(EDGES + rest), feed, out=tmp_path / "out")
    assert "gate" in blamed(found)[0] and found.findings[0].kind == kind
    np.testing.assert_allclose(outputs(tmp_path / "out/mixed.onnx", feed), np.tanh(feed["z"]) + feed["x"], atol=1e-6)


@pytest.mark.parametrize("tool", ["quantize_dynamic", "quantize_static", "MatMulNBitsQuantizer"])
def test_the_advice_names_the_tool_and_the_three_sizes(tmp_path, tool):
    model, out = weighted(EDGES + "{ y = MatMul(x, w) }", w=(32, 32)), tmp_path / "out"
    if tool == "MatMulNBitsQuantizer":
        quantizer = MatMulNBitsQuantizer(deepcopy(model), block_size=32)
        quantizer.process()
        rewritten = quantizer.model.model
    else:
        rewritten = quantized(model, tmp_path, ROWS if tool == "quantize_static" else None)
    found = compared(tmp_path, model, rewritten, ROWS, rtol=1e-4, out=out)
    told, sizes = " ".join(summary(found, out).plain.split()), found.rewrite.sizes
    assert f"Pass it to ONNX Runtime's {tool}." in told and "None of the saving is left." in told
    files = [tmp_path / "original.onnx", tmp_path / "rewritten.onnx", out / "mixed.onnx"]
    assert [sizes.original, sizes.rewritten, sizes.mixed] == pytest.approx([f.stat().st_size for f in files], rel=0.03)
