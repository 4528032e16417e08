"""Whole jobs on stand-ins for a card: a broken set-up, its precision and its rules are no fault of a node."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.targets.checkup import examine
from bisect_ort.targets.worker.ort_backend import platform_facts
from tests.models import parse, save
from tests.planted import blamed
from tests.targets.runtimes import evaluate

ROOT = "g (float[4] x) => (float[4] y) { root = Sqrt(x)  y = Neg(root) }"
SQUARES = {"x": np.float32([4, 9, 16, 25])}


@pytest.fixture
def network(tmp_path):
    model = parse("""g (float[1, 3, 8, 8] x) => (float[1, 4, 16, 16] y) <float[4] twice = {1, 1, 2, 2}> {
        features = Conv <pads = [1, 1, 1, 1]> (x, w)  positive = Abs(features)
        larger = Resize(positive, , twice)  y = Sqrt(larger) }""")
    weights = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return save(tmp_path, model)


@pytest.mark.parametrize(
    ("trouble", "cure"),
    [("no kernels", "no kernels for the card"), ("no cuDNN", "needs cuDNN"), ("no memory", "device's memory")],
)
def test_a_broken_set_up_is_told_with_its_cure(stand_in, network, trouble, cure):
    stand_in("as_cuda", trouble=trouble)
    with pytest.raises(BisectError, match=cure):
        diagnose(network, suspect="cuda", quick=True)


def test_doctor_fails_where_run_would(stand_in):
    stand_in("as_cuda", trouble="no cuDNN")
    checks = {check.provider: check for check in examine(None, None, print).checks}
    assert (checks["cpu"].works, checks["cuda"].works, checks["tensorrt"].works) == (True, False, False)
    assert "onnxruntime-gpu[cuda,cudnn]" in checks["cuda"].detail


def test_a_model_that_needs_no_cudnn_is_examined_without_it(stand_in, tmp_path):
    stand_in("as_cuda", trouble="no cuDNN", wrong_sqrt=True)
    assert blamed(diagnose(save(tmp_path, ROOT), SQUARES, suspect="cuda", quick=True)) == [["root"]]


@pytest.mark.parametrize(
    ("behaviour", "verdict", "nodes"),
    [({}, "agree", []), ({"wrong_sqrt": True}, "fault", [["y"]]), ({"trouble": "a bad kernel"}, "fault", [["larger"]])],
)
def test_tf32_excuses_products_only(stand_in, network, behaviour, verdict, nodes):
    stand_in("as_cuda", **behaviour)
    found = diagnose(network, suspect="cuda", quick=True)
    assert (found.verdict, blamed(found)) == (verdict, nodes)


def test_a_precision_that_the_options_hide_is_measured(stand_in, network):
    stand_in("as_cuda", always_tf32=True)
    found = diagnose(network, suspect=TargetSpec("cuda", options={"use_tf32": "0"}), quick=True)
    assert (found.suspect.precision, found.findings) == ("tf32", ())
    assert "computed a tiny float32 model in tf32" in found.warnings[0]


def test_the_user_can_state_the_precision(start):
    assert (start("cpu").precision, start("cpu", precision="bfloat16").precision) == ("float32", "bfloat16")


@pytest.mark.parametrize(
    "setting", [{"options": {"enable_cuda_graph": "1"}}, {"config": {"ep.dml.enable_graph_capture": "1"}}]
)
def test_a_captured_graph_is_refused(start, setting):
    with pytest.raises(BisectError, match=r"returns no outputs to compare\. Add --suspect-session io_binding=true"):
        start("cuda", **setting)


def test_a_pasted_workaround_preloads_the_libraries_and_its_cpp_suits_old_releases(stand_in, start):
    stand_in("as_cuda")
    target = start("cuda")
    [variant] = target.runner.variants(target.settings, {})
    assert "onnxruntime.preload_dlls()" in target.runner.setup_code(variant.settings).script("model.onnx")
    assert "CreateCUDAProviderOptions" in target.runner.cpp_code(target.settings, variant.settings, "")


@pytest.mark.parametrize("batch", ["unk__7", "batch"])
def test_tensorrt_gets_a_name_for_each_open_size_of_a_cut(stand_in, tmp_path, batch):
    stand_in("as_tensorrt")
    model = f"""g (float[{batch}, 4, 4] x) => (float[{batch}] y) {{
        positive = Relu(x)  root = Sqrt(positive)  negative = Neg(root)  volume = Det(negative)  y = Neg(volume) }}"""
    feed = {"x": np.random.default_rng(0).uniform(1, 9, (16, 4, 4)).astype(np.float32)}
    suspect = TargetSpec("tensorrt", options={"trt_fp16_enable": "True"})
    assert blamed(diagnose(save(tmp_path, model), feed, suspect=suspect, quick=True)) == [["root"]]


@pytest.mark.parametrize(("options", "nodes"), [({}, [["root"]]), ({"device_id": "0"}, [])])
def test_tensorrts_variables_count_where_it_gets_no_option(stand_in, tmp_path, monkeypatch, options, nodes):
    stand_in("as_tensorrt")
    monkeypatch.setenv("ORT_TENSORRT_FP16_ENABLE", "1")
    suspect = TargetSpec("tensorrt", options=options)
    assert blamed(diagnose(save(tmp_path, ROOT), SQUARES, suspect=suspect, quick=True)) == nodes


def test_the_lines_for_tensorrt_load_the_libraries_that_pip_installed(stand_in, start, tmp_path):
    stand_in("as_tensorrt")
    (tmp_path / "site" / "tensorrt_libs.py").write_text("print('loaded', end='')")
    target = start("tensorrt")
    lines = target.runner.setup_code(target.settings).script(str(save(tmp_path, ROOT)))
    assert subprocess.check_output([sys.executable, "-c", lines], text=True) == "loaded"


def test_a_fault_of_one_core_ml_format_is_not_laid_to_float16_and_the_other_is_a_workaround(stand_in, tmp_path):
    stand_in("as_coreml", wrong_in="NeuralNetwork")
    found = diagnose(save(tmp_path, ROOT), SQUARES, suspect="coreml")
    assert blamed(found) == [["root"]]
    assert "whole difference" not in " ".join(found.warnings)
    assert "'ModelFormat': 'MLProgram'" in found.workarounds[0].python


def test_a_fault_of_the_format_that_the_user_does_not_run_is_not_blamed(stand_in, network):
    stand_in("as_coreml", wrong_in="MLProgram")
    found = diagnose(network, suspect="coreml", quick=True)
    assert (found.verdict in ("agree", "noise"), found.findings) == (True, ())
    assert "float16 is the whole difference" in " ".join(found.warnings)


def test_a_float16_model_is_sent_to_the_format_that_takes_it(stand_in, tmp_path):
    stand_in("as_coreml")
    with pytest.raises(BisectError, match=r"took no node.*ModelFormat=MLProgram"):
        diagnose(save(tmp_path, ROOT.replace("float", "float16")), {"x": np.float16(SQUARES["x"])}, suspect="coreml")


def test_a_mac_tells_its_system_and_its_chip(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.mac_ver", lambda: ("15.3", ("", "", ""), "arm64"))
    monkeypatch.setattr(
        "subprocess.check_output", lambda command, text: {"machdep.cpu.brand_string": "Apple M2\n"}[command[-1]]
    )
    assert platform_facts()["system_version"] == "macOS 15.3 on Apple M2"


@pytest.mark.parametrize(("numbers", "wrong_on"), [(["1", "0"], "1"), (["first", "second"], "second")])
def test_device_id_picks_a_plugins_device_in_the_worker_and_in_the_lines(
    stand_in, start, store, tmp_path, numbers, wrong_on
):
    stand_in("as_plugin", numbers=numbers, wrong_on=wrong_on)
    (tmp_path / "site" / "onnxruntime_ep_pair.py").write_text("get_library_path = lambda: 'pair'")
    model = save(tmp_path, ROOT)
    for number, first in [("0", -2), ("1", -4)]:
        target = start("pair", options={"device_id": number})
        outputs, _ = evaluate(target, model, {"x": store.put(SQUARES["x"])})
        lines = target.runner.setup_code(target.settings).script(str(model))
        lines += "\nimport numpy\nprint(session.run(None, {'x': numpy.float32([4] * 4)})[0][0])"
        assert store.get(outputs["y"])[0] == float(subprocess.check_output([sys.executable, "-c", lines])) == first
    with pytest.raises(BisectError, match="no device_id 2"):
        start("pair", options={"device_id": "2"})
