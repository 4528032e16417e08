"""CUDA and TensorRT: the real wheel without a card, stand-ins with their rules, and a real card where there is one."""

import shutil
from dataclasses import replace
from pathlib import Path

import onnxruntime
import pytest

from bisect_ort.errors import BisectError
from bisect_ort.targets import trial
from bisect_ort.targets.checkup import examine
from bisect_ort.targets.worker.nvidia import missing_driver
from tests.targets.runtimes import compiled, evaluate, gpu_wheel, linux_only, saved

without_card = pytest.mark.skipif(not missing_driver(), reason="this machine has an NVIDIA driver")
PROFILES = {f"trt_profile_{which}_shapes": "x:4" for which in ("min", "opt", "max")}


@linux_only
@without_card
def test_the_default_suspect_of_the_real_wheel_is_cuda_even_without_a_card(start):
    with pytest.raises(BisectError, match=r"CUDA did not start in onnxruntime-gpu.*no NVIDIA driver"):
        start(None, python=gpu_wheel())


@without_card
def test_nothing_is_downloaded_without_a_driver(start, notices):
    with pytest.raises(BisectError, match="no NVIDIA driver"):
        start("cuda@latest")
    assert not notices


@pytest.fixture
def calls(stand_in):
    return stand_in("as_tensorrt")


def test_tensorrt_has_cuda_behind_it_a_timing_cache_and_no_engine_cache(start, store, calls):
    start("tensorrt", options={"device_id": "1", "trt_engine_cache_enable": "1"})
    assert calls()[0]["preloaded"]
    options = {
        "device_id": "1",
        "trt_engine_cache_enable": "False",
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(store.folder),
    }
    assert list(calls()[0]["providers"].items()) == [
        ("TensorrtExecutionProvider", options),
        ("CUDAExecutionProvider", {"device_id": "1"}),
    ]


def test_profiles_stay_on_the_users_model_and_leave_a_cut_that_they_do_not_cover(start, store, calls):
    target = start("tensorrt", options=PROFILES)
    for inputs in ("float[n] x, float[n] b", "float[n] x, float[4] inner", "float[n] x, float[n] inner"):
        target.runner.load(saved(store, f"g ({inputs}) => (float[n] y) {{ y = Relu(x) }}"), target.settings)
    kept = [PROFILES.items() <= call["providers"]["TensorrtExecutionProvider"].items() for call in calls()]
    assert kept == [False, True, True, False]


def test_a_sticky_error_does_not_reach_the_next_model(start, store, stand_in):
    stand_in("as_cuda", trouble="a bad kernel")
    target, feed = start("cuda"), {"x": store.put(trial.INPUT)}
    resize = "g (float[1,8,2,8] x) => (float[a,b,c,d] y) <float[4] by = {1, 1, 2, 2}> { y = Resize(x, , by) }"
    assert evaluate(target, saved(store, resize), feed)[0].kind == "run-error"
    assert evaluate(target, trial.trial_model(store.folder), feed)[0] == {"y": store.put(trial.EXPECTED)}


def test_tensorrt_without_tf32_gets_a_worker_with_nvidias_variable(start, store, calls):
    target = start("tensorrt", options={"trt_fp16_enable": "1"})
    wider = {
        target.runner.precision(v.settings): v.settings for v in reversed(target.runner.variants(target.settings, {}))
    }
    assert (target.precision, set(wider)) == ("float16", {"float16", "tf32", "float32"})
    for settings in (wider["float32"], target.settings):
        target.runner.load(trial.trial_model(store.folder), settings)
    assert [call["tf32_override"] for call in calls()] == [None, "0", None]


@linux_only
@pytest.mark.parametrize(("device", "capability", "precision"), [("0", "8.6", "tf32"), ("1", "7.6", "float32")])
def test_the_card_is_named_and_an_old_one_has_no_tf32(
    start, calls, tmp_path, monkeypatch, device, capability, precision
):
    compiled("driver_stand_in.c", tmp_path).rename(tmp_path / "libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    target = start("cuda", options={"device_id": device})
    assert target.runtime.details == {"adapter": "Card", "driver": "for CUDA 12.4", "compute capability": capability}
    assert target.precision == precision


def test_packages_that_overwrite_one_another_are_named(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    shutil.copytree(Path(onnxruntime.__file__).parent, tmp_path / "site" / "onnxruntime")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    for name in ("onnxruntime-1.20.1", "onnxruntime_gpu-1.22.0", "onnxruntime_extensions-0.1"):
        (tmp_path / "site" / f"{name}.dist-info").mkdir()
        owned = "onnxruntime_extensions" if "extensions" in name else "onnxruntime"
        (tmp_path / "site" / f"{name}.dist-info" / "RECORD").write_text(f"{owned}/__init__.py,,\n")
    assert (
        examine(None, None, print).warnings[0].startswith("onnxruntime-1.20.1 and onnxruntime_gpu-1.22.0 are installed")
    )


@pytest.mark.gpu
@pytest.mark.skipif(bool(missing_driver()), reason="needs an NVIDIA card")
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_real_card_runs_the_nodes_in_every_variant(start, store, provider):
    target = start(f"{provider}@latest", timeout=600)
    assert "adapter" in target.runtime.details
    for settings in (target.settings, *(variant.settings for variant in target.runner.variants(target.settings, {}))):
        feed = {"x": store.put(trial.INPUT)}
        result, placement = evaluate(replace(target, settings=settings), trial.trial_model(store.folder), feed)
        assert result == {"y": store.put(trial.EXPECTED)}
        assert target.runtime.provider in placement.values()
