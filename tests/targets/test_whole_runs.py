"""The whole command, through targets that are not the installed package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bisect_ort.targets.worker.nvidia import missing_driver
from tests.support import needs
from tests.targets.runtimes import gpu_wheel, linux_only, native_library, saved

POOL = """g (float[1,1,8,8] x) => (float[1,1,h,w] y) {
    positive = Abs(x)
    pooled = AveragePool<kernel_shape=[3,3], pads=[0,0,2,0], count_include_pad=1, dilations=[1,1]>(positive)
    y = Sqrt(pooled) }"""
ROI = """g (float[1,1,8,8] x) => (float[1,1,2,2] y) <float[1,4] boxes = {1, 1, 5, 6}, int64[1] batch = {0}> {
    positive = Abs(x)
    pooled = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(positive, boxes, batch)
    y = Sqrt(pooled) }"""


def run(store, model, *arguments):
    np.save(store.folder / "x.npy", np.random.default_rng(0).normal(size=(1, 1, 8, 8)).astype(np.float32))
    out = store.folder / "out"
    command = [sys.executable, "-c", "from bisect_ort.cli.main import main; main()", "run", model, "--quick"]
    command += ["--input", store.folder / "x.npy", "--out", out, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    report = (out / "report.json").read_text(encoding="utf-8") if done.returncode == 1 else "{}"
    culprits = [node["name"] for finding in json.loads(report).get("findings", ()) for node in finding["nodes"]]
    return done, culprits, report


@linux_only
def test_a_fault_is_found_through_libonnxruntime(store):
    model, reference = saved(store, POOL, opset=19, ir=9), f"cpu@{native_library('1.32.0')}"
    done, culprits, _ = run(store, model, "--reference", reference, "--suspect", f"cpu@{native_library('1.22.1')}")
    assert (done.returncode, culprits) == (1, ["node_pooled"]), done.stderr
    assert "1.22.1" in done.stdout


def test_a_fault_is_found_through_the_windows_dll(store):
    """BISECT_ORT_TEST_DIRECTML is an interpreter with onnxruntime-directml 1.24.4, on Windows or under Wine."""
    python = os.environ.get("BISECT_ORT_TEST_DIRECTML")
    needs(python, "needs BISECT_ORT_TEST_DIRECTML")
    [library] = Path(python).parent.glob("Lib/site-packages/onnxruntime/capi/onnxruntime.dll")
    suspect = ["--suspect", f"directml@{library}", "--suspect-python", python]
    done, culprits, report = run(store, saved(store, ROI, opset=11), *suspect)
    assert (done.returncode, culprits) == (1, ["node_pooled"]), done.stderr
    assert all(fact in report for fact in ('"adapter"', '"driver"', '"DirectML.dll"'))


@linux_only
@pytest.mark.skipif(not missing_driver(), reason="this machine has an NVIDIA driver")
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_the_real_gpu_wheel_without_a_card_exits_2_with_the_cause(store, provider):
    done, _, _ = run(store, saved(store, ROI, opset=11), "--suspect", provider, "--suspect-python", gpu_wheel())
    assert done.returncode == 2
    assert all(words in " ".join(done.stderr.split()) for words in ("no NVIDIA driver", "Failed to load library"))
