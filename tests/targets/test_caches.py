"""A runtime's cache and dump folders are the user's, and get none of our models."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bisect_ort import TargetSpec, diagnose
from bisect_ort.recording import record_command
from bisect_ort.targets.caches import without_caches
from bisect_ort.targets.target import BEHIND, Settings
from tests.targets.runtimes import interpreter, linux_only
from tests.user_files import save, write

MODEL = "g (float[4] x) => (float[4] y) { root = Sqrt(x) y = Neg(root) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(MODEL)


@linux_only
@pytest.mark.parametrize("key", ["cache_dir", "load_config"])
def test_openvinos_cache_stays_as_the_users_own_session_left_it(key):
    cache, python = Path("cache").absolute(), interpreter("openvino@1.24.1")
    options = {key: str(cache) if key == "cache_dir" else json.dumps({"CPU": {"CACHE_DIR": str(cache)}})}
    save(MODEL.replace("Neg", "Sin"), "own.onnx")
    providers = [("OpenVINOExecutionProvider", options)]
    script = f"import onnxruntime\nonnxruntime.InferenceSession('own.onnx', None, {providers})"
    subprocess.run([python, "-c", script], check=True)
    before = list(cache.iterdir())
    found = diagnose(
        "model.onnx", np.float32([1, 4, 9, 16]), suspect=TargetSpec("openvino", python=python, options=options)
    )
    assert before and list(cache.iterdir()) == before
    assert found.verdict == "agree" and "runs without" in str(found.warnings)


@pytest.mark.parametrize("recorded", [False, True])
def test_no_load_of_a_search_names_the_cache(stand_in, recorded):
    calls, options = stand_in("as_cuda", wrong_sqrt=True), {"ModelCacheDirectory": "cache", "use_tf32": "0"}
    if recorded:
        script = f"""import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx", providers=[("CUDAExecutionProvider", {options})])
session.run(None, {{"x": numpy.float32([1, 4, 9, 16])}})"""
        record_command([sys.executable, write("infer.py", script)], Path("recording"), None)
        found = diagnose("recording", out="out")
    else:
        found = diagnose(
            "model.onnx", np.float32([1, 4, 9, 16]), suspect=TargetSpec("cuda", options=options), out="out"
        )
    assert found.verdict == "fault"
    assert sum("ModelCacheDirectory" in str(call) for call in calls()) == recorded


def test_what_stores_goes_at_any_depth_and_what_computes_stays():
    stores = dict.fromkeys(["migraphx_model_cache_dir", "trt_dump_subgraphs", "json_qnn_graph_dir", "cacheDir"], "1")
    stays = {"trt_engine_cache_path": "calibration", "backend_path": "QnnHtp.dll", "load_config": '{"CPU":{}}'}
    config = {"ep.webgpuexecutionprovider.storageBufferCacheMode": "disabled"}
    behind = {BEHIND: '{"CoreMLExecutionProvider": {"ModelCacheDirectory": "cache"}}', "ep.context_enable": "1"}
    settings, _ = without_caches(Settings("all", stores | stays, config | behind))
    assert (settings.options, settings.config) == (stays, config | {BEHIND: '{"CoreMLExecutionProvider": {}}'})
