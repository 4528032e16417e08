import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from bisect_ort import TargetSpec
from tests.planted import blamed
from tests.targets.runtimes import webgpu
from tests.two_models.rewrites import (
    IMAGE,
    ROWS,
    anonymous,
    arguments_of,
    compared,
    edited,
    in_float16,
    network,
    normalizing,
    outputs,
    quantized,
    with_an_outlier,
)


def causes(diagnosis):
    return {kind for entry in diagnosis.rewrite.ranking for kind in entry.kinds}


@pytest.mark.parametrize(
    ("gain", "kept", "cause"),
    [(150.0, ["square", "variance"], "overflow"), (1e-4, ["square", "variance", "deviation"], "underflow")],
)
def test_the_list_mends_a_variance_in_float16_and_holds_no_needless_node(tmp_path, monkeypatch, gain, kept, cause):
    model, options = normalizing(gain), {"suspect": TargetSpec("webgpu", python=webgpu("1.32.0"))}
    diagnosis = compared(tmp_path, model, in_float16(model), ROWS, out=tmp_path / "out", **options)
    assert (set(*blamed(diagnosis)), diagnosis.findings[0].kind) == (set(kept), "precision")
    assert arguments_of(diagnosis) == {"node_block_list": kept}
    assert cause in causes(diagnosis) and diagnosis.rewrite.ranking[0].nodes[0].name in kept

    def verdict(rewritten):
        return compared(tmp_path, model, rewritten, ROWS, **options).verdict

    assert verdict(onnx.load(tmp_path / "out" / "mixed.onnx")) == "agree"
    monkeypatch.chdir(tmp_path)
    exec(diagnosis.rewrite.code, {})
    assert verdict(onnx.load("converted.onnx")) == "agree"
    bare = convert_float_to_float16(normalizing(gain), keep_io_types=True, node_block_list=kept)
    assert verdict(bare) == "fault", "the note that warns of the bare function"
    for node in kept:
        assert verdict(in_float16(model, node_block_list=set(kept) - {node})) == "fault"


@pytest.mark.usefixtures("no_workers")
class TestOnTheCpu:
    @pytest.mark.parametrize("keep_io_types", [True, False])
    def test_a_sound_conversion_agrees(self, tmp_path, keep_io_types):
        assert compared(tmp_path, network(), in_float16(network(), keep_io_types), IMAGE).verdict == "agree"

    def test_an_edit_beside_a_conversion_is_told_as_an_edit(self, tmp_path):
        rewritten = in_float16(edited(network(), lambda nodes, graph: nodes["leaky"].attrs.update(alpha=0.9)))
        diagnosis = compared(tmp_path, network(), rewritten, IMAGE)
        assert (blamed(diagnosis), diagnosis.findings[0].kind) == ([["leaky"]], "wrong-result")

    @pytest.mark.parametrize("after", [lambda model: model, anonymous])
    def test_dynamic_quantization(self, tmp_path, after):
        model = with_an_outlier()
        diagnosis = compared(tmp_path, model, after(quantized(model, tmp_path)), ROWS)
        assert blamed(diagnosis) == [["second"]] and causes(diagnosis) == {"underflow"}
        again = quantized(model, tmp_path, **arguments_of(diagnosis))
        assert sum(node.op_type == "MatMulInteger" for node in again.graph.node) == 2
        assert compared(tmp_path, model, again, ROWS).verdict == "agree"

    def test_static_quantization(self, tmp_path):
        model = with_an_outlier()
        diagnosis = compared(tmp_path, model, quantized(model, tmp_path, ROWS), ROWS, rtol=0.1, out=tmp_path / "out")
        assert blamed(diagnosis) == [["loud", "second"]]
        again = quantized(model, tmp_path, ROWS, **arguments_of(diagnosis))
        assert compared(tmp_path, model, again, ROWS, rtol=0.1).verdict == "agree"
        want = outputs(model, ROWS)
        assert np.abs(outputs(tmp_path / "out" / "mixed.onnx", ROWS) - want).max() < 0.1 * np.abs(want).max()

    def test_inputs_beyond_the_calibration_are_clipped(self, tmp_path):
        rewritten = quantized(network(), tmp_path, {"x": IMAGE["x"] / 4})
        diagnosis = compared(tmp_path, network(), rewritten, IMAGE)
        assert "clipping" in causes(diagnosis) and "conv1" in blamed(diagnosis)[0]
