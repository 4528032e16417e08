"""Exports whose nodes and weights are not the module's one for one."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, quantize_dynamic, quantize_static

from bisect_ort import diagnose
from tests.models import X, save
from tests.support import needs

NETS = Path(__file__).with_name("layered_nets.py")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    needs(importlib.util.find_spec("torch") and importlib.util.find_spec("onnxscript"), "needs torch and onnxscript")
    folder = tmp_path_factory.mktemp("exports")
    subprocess.run([sys.executable, NETS], cwd=folder, check=True, capture_output=True)
    return folder


def compared(exports, model, function, **options):
    model = exports / f"{model}.onnx" if isinstance(model, str) else model
    return diagnose(model, exports / "feed.npz", reference=f"torch@{NETS}:{function}", suspect="cpu", **options)


def nodes(model, operator):
    return [node for node in model.graph.node if node.op_type == operator]


@pytest.mark.parametrize(
    ("model", "modules", "operator"),
    [("keyed", ["stages.inner.0.layers.last.mix", "mixes.a"], "Div"), ("keyed_dynamo", ["convs.b"], "Conv")],
)
def test_layers_are_found_in_containers_that_are_never_called(exports, model, modules, operator):
    found = compared(exports, model, "keyed")
    assert [finding.module for finding in found.findings] == modules
    assert {finding.nodes[0].op_type for finding in found.findings} == {operator}


def test_the_node_that_differs_is_first_where_no_cause_is_known(exports):
    model = onnx.load(exports / "curved.onnx")
    nodes(model, "Sigmoid")[0].op_type = "Erf"
    (finding,) = compared(exports, model, "curved").findings
    assert (finding.module, finding.cause) == ("1.mix", None)
    assert [node.op_type for node in finding.nodes] == ["Erf", "Mul", "Sin", "Exp", "Add"]
    assert finding.details[0].node == finding.nodes[0]


@pytest.mark.parametrize(("opset", "operator"), [(9, "Upsample"), (10, "Resize")])
def test_an_operator_that_means_something_else_is_named(exports, opset, operator):
    (finding,) = compared(exports, f"upsampled_{opset}", "upsampled").findings
    assert (finding.module, finding.nodes[0].op_type) == ("1.mix", operator)
    assert f"{operator} means something else at opset {opset}" in finding.cause
    assert "opset_version=11" in finding.cause


def test_a_softmax_that_flattens_is_named(exports, tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef build():\n    return torch.nn.Softmax(0).eval()\n")
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 12]> g (float[N, 3] x) => (float[N, 3] y) { y = Softmax<axis=0>(x) }'
    )
    found = diagnose(model, X, reference=f"torch@{tmp_path / 'net.py'}:build", suspect="cpu")
    assert "Softmax means something else at opset 12 than from 13 on" in found.findings[0].cause


def test_a_wrong_bias_of_a_folded_batch_norm_is_named(exports):
    model = onnx.load(exports / "normed.onnx")
    first, second = nodes(model, "Conv")
    second.input[2] = first.input[2]
    (finding,) = compared(exports, model, "normed").findings
    assert finding.nodes[0].name == second.name
    assert "has a wrong bias: with 1.1 folded into 1.0 anew" in finding.cause


@pytest.mark.parametrize(
    ("model", "function"), [("upsampled_11", "upsampled"), ("unfolded", "normed"), ("unfolded_dynamo", "normed")]
)
def test_the_advised_exports_agree(exports, model, function):
    assert function != "normed" or len(nodes(onnx.load(exports / f"{model}.onnx"), "BatchNormalization")) == 2
    assert compared(exports, model, function).verdict == "agree"


class Calibration(CalibrationDataReader):
    def __init__(self, exports):
        self._feeds = iter([dict(np.load(exports / "feed.npz"))])

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("form", [None, QuantFormat.QDQ, QuantFormat.QOperator])
def test_quantization_is_no_fault_of_the_export(exports, tmp_path, form):
    if form is None:
        quantize_dynamic(exports / "curved.onnx", tmp_path / "int8.onnx")
    else:
        quantize_static(exports / "curved.onnx", tmp_path / "int8.onnx", Calibration(exports), quant_format=form)
    found = compared(exports, tmp_path / "int8.onnx", "curved")
    assert (found.verdict, found.findings) == ("inconclusive", ())
    assert "The model is quantized" in found.reason


def test_a_quantized_model_agrees_within_the_users_limit(exports, tmp_path):
    quantize_dynamic(exports / "curved.onnx", tmp_path / "int8.onnx")
    assert compared(exports, tmp_path / "int8.onnx", "curved", rtol=0.1).verdict == "agree"


def test_a_mistake_between_quantized_layers_is_found(exports, tmp_path):
    quantize_dynamic(exports / "pooled.onnx", tmp_path / "int8.onnx")
    found = compared(exports, tmp_path / "int8.onnx", "pooled")
    (finding,) = found.findings
    assert (finding.module, found.complete) == ("1.mix.0", False)
    assert "A size was frozen" in finding.cause


def test_a_mistake_inside_a_quantized_layer_does_not_pass(exports, tmp_path):
    model = onnx.load(exports / "curved.onnx")
    (weight,) = (each for each in model.graph.initializer if each.name == "1.before.weight")
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    quantize_dynamic(model, tmp_path / "int8.onnx")
    found = compared(exports, tmp_path / "int8.onnx", "curved")
    assert found.verdict == "inconclusive"
    assert "most in 1.before," in found.reason


@pytest.mark.parametrize("function", ["Precise", "asking_for_tf32"])
def test_pytorch_may_not_use_tf32(exports, tmp_path, function):
    model = save(tmp_path, "g (float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }")
    assert diagnose(model, X, reference=f"torch@{NETS}:{function}", suspect="cpu").verdict == "agree"
