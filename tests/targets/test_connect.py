"""What a target's name leads to, and what is said when it leads nowhere."""

import os
import shutil
import sys

import numpy as np
import pytest

from bisect_ort import diagnose
from bisect_ort.errors import BisectError
from bisect_ort.targets import trial
from bisect_ort.targets.checkup import examine
from bisect_ort.targets.native import find_library, is_plugin
from bisect_ort.targets.providers import default_suspect
from tests.models import save
from tests.targets.runtimes import evaluate, interpreter, linux_only, native_library, webgpu, workers

NODES = {"MatMul": "MatMul", "Relu": "Relu", "Add": "Add"}


def placement(target, store):
    result, placed = evaluate(target, trial.trial_model(store.folder), {"x": store.put(trial.INPUT)})
    assert result == {"y": store.put(trial.EXPECTED)}
    return placed


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("cudaa", {}, "Unknown provider 'cudaa'.*has: .*cpu"),
        ("migraphx", {}, "no MIGraphX provider.*--suspect migraphx@latest.*--suspect-python"),
        ("cpu@no/such.dll", {}, "no release.*no file or folder"),
        ("cpu@1.22", {"python": sys.executable}, "Give one of the two"),
        ("cpu", {"python": "no-such-python"}, "Can't start .*no-such-python"),
        (f"cpu@{__file__}", {}, "Can't start onnxruntime.*Name a library"),
        (f"cpu@{os.path.dirname(__file__)}", {}, "holds no onnxruntime.dll"),
    ],
)
def test_a_target_that_cannot_be_used(start, store, name, spec, message):
    with pytest.raises(BisectError, match=message):
        start(name, **spec)
    assert not workers(store)


def test_the_default_suspect_is_the_installed_accelerator():
    plain = ("CoreMLExecutionProvider", "AzureExecutionProvider", "CPUExecutionProvider")
    assert default_suspect(plain, ()) == "CPUExecutionProvider"
    assert default_suspect(plain, ("NewExecutionProvider",)) == "NewExecutionProvider"
    assert default_suspect(("TensorrtExecutionProvider", "CUDAExecutionProvider", *plain), ()).startswith("CUDA")


@linux_only
@pytest.mark.parametrize("release", ["1.17.1", "1.24.1"])
def test_openvino_takes_the_nodes_in_every_variant(start, store, release):
    target = start(None, python=interpreter(f"openvino@{release}"))
    assert target.runtime.label == "OpenVINO"
    for settings in (
        target.settings,
        *(variant.settings for variant in target.runner.variants(target.settings, NODES)),
    ):
        assert set(placement(type(target)(target.runner, settings), store).values()) == {"OpenVINOExecutionProvider"}


@linux_only
@pytest.mark.parametrize(("release", "device"), [("1.17.1", "CPU"), ("1.24.1", "NPU")])
def test_a_silent_fallback_is_an_error(start, release, device):
    with pytest.raises(BisectError, match="OpenVINO did not start"):
        start("openvino", python=interpreter(f"openvino@{release}"), options={"device_type": device})


@linux_only
@pytest.mark.parametrize(("release", "plugin"), [("1.27.0", None), ("1.32.0", "onnxruntime-ep-webgpu")])
def test_webgpu_built_in_and_as_a_plugin(start, store, release, plugin):
    target = start("webgpu", python=webgpu(release), level="disable")
    assert target.runtime.plugin == plugin
    assert placement(target, store).items() >= dict.fromkeys(NODES, "WebGpuExecutionProvider").items()
    on_cpu = {}
    for variant in target.runner.variants(target.settings, {"Relu": "Relu"}):
        placed = placement(type(target)(target.runner, variant.settings), store)
        on_cpu[variant.summary] = [node for node, provider in placed.items() if provider == "CPUExecutionProvider"]
    assert on_cpu.pop("Relu on the CPU") == ["Relu"]
    assert {"NCHW layout", "buffer cache off"} <= on_cpu.keys() and not any(on_cpu.values())


@linux_only
def test_a_plugin_by_its_library_path(start, store):
    [library] = webgpu("1.32.0").parent.parent.glob("lib/*/site-packages/onnxruntime_ep_webgpu/*webgpu*.so")
    assert is_plugin(library)
    assert not is_plugin(native_library("1.32.0"))
    target = start(f"webgpu@{library}")
    assert target.runtime.plugin == str(library)
    assert set(placement(target, store).values()) == {"WebGpuExecutionProvider"}


@linux_only
def test_an_applications_folder_gives_the_real_version_of_a_stale_library(start, store, tmp_path):
    application = tmp_path / "My App"
    (application / "old" / "lib").mkdir(parents=True)
    shutil.copy(native_library("1.22.1"), application / "libonnxruntime.so.1.30.0")
    (application / "libonnxruntime.so").symlink_to("libonnxruntime.so.1.30.0")
    (application / "old" / "lib" / "libonnxruntime.so").write_bytes(b"")
    target = start(f"cpu@{application}")
    assert (target.runtime.release, target.runtime.api) == ("1.22.1", "C")
    assert target.runtime.library == str(application / "libonnxruntime.so.1.30.0")
    assert placement(target, store) == {}
    checkup = examine(application, None, print)
    assert checkup.facts["runtime"] == "onnxruntime 1.22.1 (C API)"
    assert [(check.provider, check.works) for check in checkup.checks] == [("cpu", True)]
    assert "old/lib/libonnxruntime.so" in checkup.warnings[0]


def test_two_runtimes_side_by_side_are_not_guessed_between(tmp_path):
    for name in ("x64", "arm64"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "onnxruntime.dll").write_text(name)
    with pytest.raises(BisectError, match="several runtimes"):
        find_library(tmp_path)


@linux_only
def test_float16_nodes_that_the_cpu_takes_are_told_where_the_record_lacks_them(tmp_path):
    """OpenVINO has no Hardmax, and the CPU computes it in float32."""
    text = "g (float16[2, 3] x) => (float16[2, 3] y) { top = Hardmax(x) kept = Mul(top, x) y = Add(kept, x) }"
    found = diagnose(save(tmp_path, text), {"x": np.float16([[1, 2, 3], [6, 5, 4]])}, suspect="openvino@1.24.1")
    assert (found.verdict, found.suspect.nodes_run) == ("agree", 2)
    assert "OpenVINO did not run 1 of 3 nodes" in " ".join(found.warnings)
