"""The lines that a workaround shows are run as the user would paste them."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from bisect_ort import diagnose
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched, twin
from bisect_ort.targets.setup_code import in_python
from bisect_ort.targets.target import Runtime, Settings
from tests.models import X, chain, parse, save
from tests.planted import Fault, diagnose_with
from tests.samples import sample
from tests.targets.runtimes import interpreter, webgpu


def pasted(lines, target, inputs, folder):
    code = f"{lines}\nimport json, numpy\n"
    code += f"print(json.dumps(session.run(None, dict(numpy.load({str(inputs)!r})))[0].tolist()))"
    return np.array(json.loads(subprocess.check_output([interpreter(target), "-c", code], cwd=folder)))


def test_a_real_fusion_is_explained_and_each_workaround_works_when_pasted(tmp_path):
    model, inputs, targets = sample("fusion", tmp_path)
    (finding,) = diagnose(model, inputs, out=tmp_path, **targets).findings
    assert (finding.optimizers, finding.level, finding.referee) == (("Pad_Fusion",), "basic", "reference")
    assert finding.float64.reference < 1e-5 < finding.float64.suspect
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model, options).run(None, dict(np.load(inputs)))[0]
    unchanged = "import onnxruntime\nsession = onnxruntime.InferenceSession('fusion.onnx')"
    plain = pasted(unchanged, targets["suspect"], inputs, tmp_path)
    assert np.abs(plain - expected).max() > 1e-2
    *keeping, last = finding.workarounds
    assert sorted(each.summary.split()[0] for each in keeping) == ["Disable", "Turn", "Use"]
    assert last.release == "1.32.0"
    np.testing.assert_allclose(pasted(last.python, f"cpu@{last.release}", inputs, tmp_path), expected, atol=1e-5)
    for workaround in keeping:
        np.testing.assert_allclose(pasted(workaround.python, targets["suspect"], inputs, tmp_path), expected, atol=1e-5)
    assert any('"Pad_Fusion"' in each.cpp for each in finding.workarounds)


def test_none_is_listed_where_none_works(tmp_path):
    fault = Fault(("n3",), "load-error")
    (finding,) = diagnose_with(save(tmp_path, chain(6)), X, fault, quick=False, out=tmp_path / "out").findings
    assert finding.workarounds == ()


def operators(model):
    return {node.op_type for node in model.graph.node}


def test_workarounds_combine(tmp_path):
    text = """g (float[N, 3] x) => (float[N, 3] y) {
        a = Sin(x) soft = Softmax(a) b = Tanh(soft) c = Neg(b) y = Sinh(c) }"""

    def adjacent(model, feeds):
        return any(node.name == "c" and node.input[0] == "b" for node in model.graph.node)

    faults = Fault(("soft",)), Fault(("b", "c"), when=adjacent)
    diagnosis = diagnose_with(save(tmp_path, text), X, *faults, quick=False, out=tmp_path / "out")
    both = diagnosis.findings[0].workarounds[0]
    assert both.cures == (0, 1)
    patched = onnx.load(tmp_path / "out" / both.model)
    onnx.checker.check_model(patched, full_check=True)
    assert "Softmax" not in operators(patched)
    assert "OptionalGetElement" in operators(patched)


def test_omitted_outputs_get_names(tmp_path):
    def omits(model, feeds):
        return not all(name for node in model.graph.node for name in node.output)

    model = parse("g (float[N, 3] x) => (float[N, 3] y) { a = Sin(x) kept = Dropout(a) y = Neg(kept) }")
    model.graph.node[1].output.append("")
    fault = Fault(("kept",), "crash", when=omits)
    (workaround,) = diagnose_with(save(tmp_path, model), X, fault, quick=False, out=tmp_path / "out").workarounds
    assert "names the omitted outputs of kept" in workaround.summary
    (got,) = onnxruntime.InferenceSession(tmp_path / "out" / workaround.model).run(None, X)
    np.testing.assert_allclose(got, -np.sin(X["x"]), atol=1e-6)


def test_a_missing_shape_is_cured_by_shape_inference(tmp_path, monkeypatch):
    def unshaped(model, feeds):
        return not any(value.name == "n3" for value in (*model.graph.value_info, *model.graph.input))

    monkeypatch.setattr("tests.planted.LIBRARY", onnxruntime.capi.onnxruntime_pybind11_state.__file__)
    fault = Fault(("n4",), "load-error", "n3 has no shape specified", when=unshaped)
    (finding,) = diagnose_with(save(tmp_path, chain(8)), X, fault, quick=False, out=tmp_path / "out").findings
    assert any("symbolic shape inference" in each.summary for each in finding.workarounds)


def runtime(provider, plugin=None):
    return Runtime(provider, provider, "onnxruntime", "1.32.0", "", "3", "Test", "1", "test", plugin=plugin)


def test_the_lines_for_a_plugin_start_it(tmp_path):
    plugin = runtime("WebGpuExecutionProvider", "onnxruntime-ep-webgpu")
    lines = in_python(plugin, Settings("all"), str).script(str(save(tmp_path, chain(3))))
    printed = subprocess.check_output([webgpu("1.32.0"), "-c", f"{lines}\nprint(session.get_providers()[0])"])
    assert printed.split()[-1] == b"WebGpuExecutionProvider"


@pytest.mark.parametrize(
    ("provider", "needed"),
    [("DmlExecutionProvider", "enable_mem_pattern = False"), ("TensorrtExecutionProvider", "'CUDAExecutionProvider'")],
)
def test_the_lines_set_a_provider_up_as_it_was_run(provider, needed):
    assert needed in in_python(runtime(provider), Settings("all"), str).script("model.onnx")


def test_an_operator_makes_way_for_its_twin(tmp_path):
    def standard(model, feeds):
        return any(node.op_type == "Trilu" and not node.domain for node in model.graph.node)

    model = save(tmp_path, "g (float[N, 3] x) => (float[N, 3] y) { a = Sin(x) t = Trilu(a) y = Neg(t) }")
    (finding,) = diagnose_with(model, X, Fault(("t",), when=standard), quick=False, out=tmp_path / "out").findings
    (workaround,) = finding.workarounds
    nodes = onnx.load(tmp_path / "out" / workaround.model).graph.node
    assert [node.op_type for node in nodes if node.domain == "com.microsoft"] == ["Trilu"]


@pytest.mark.parametrize(
    "body",
    [
        'y = GridSample<mode = "cubic", padding_mode = "border">(x, grid)',
        'y = GridSample<mode = "linear", align_corners = 1>(x, grid)',
        "y = Gelu(x)",
        "y = Trilu<upper = 0>(x)",
        "at = Constant<value = int64[1, 2] {0, 1}>() y = GatherND(x, at)",
        "a = Constant<value = float {1}>() b = Constant<value = float {4}>() y = Range(a, b, a)",
    ],
)
def test_a_twin_computes_the_same(body):
    header = '<ir_version: 9, opset_import: ["": 20]> g (float[1, 2, 3, 3] x, float[1, 2, 2, 2] grid) => (y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.node[-1].name = "last"
    other = patched(Graph(model), {"last": twin(model.graph.node[-1])}).proto
    random = np.random.default_rng(0)
    feed = {"x": random.random((1, 2, 3, 3), np.float32), "grid": random.random((1, 2, 2, 2), np.float32)}
    want, got = (onnxruntime.InferenceSession(each.SerializeToString()).run(None, feed)[0] for each in (model, other))
    assert other.graph.node[-1].domain == "com.microsoft"
    np.testing.assert_allclose(got, want, atol=1e-6)
