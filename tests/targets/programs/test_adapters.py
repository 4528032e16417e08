"""The adapters of samples/, on their real runtimes."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
from uv import find_uv_bin

from bisect_ort import diagnose
from bisect_ort.targets.installs.cache import cache_folder
from bisect_ort.targets.installs.index import uv_environ
from tests.models import parse, save
from tests.support import needs
from tests.targets.programs.support import POOLING, ROOT, X, culprits, repro_exit, target
from tests.targets.runtimes import evaluate, linux_only, saved

ADAPTERS = ROOT / "samples" / "adapters"
INSTALLED = cache_folder().parent / "tests"
pytestmark = linux_only


def install(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    needs(done.returncode == 0, done.stderr)


def web(monkeypatch, name):
    needs(shutil.which("node") and shutil.which("npm"), "needs Node and npm")
    folder = INSTALLED / name
    if not (folder / "node_modules" / ".package-lock.json").exists():
        install("npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, "onnxruntime-web@1.22.0")
    monkeypatch.setenv("NODE_PATH", str(folder / "node_modules"))
    return target("command", ADAPTERS / "run_onnxruntime_web.cjs", python="node")


def from_pypi(name, release):
    folder = INSTALLED / name
    install(find_uv_bin(), "venv", "--allow-existing", folder, env=uv_environ())
    # Without its dependencies, OpenVINO has no telemetry.
    packages = ("--no-deps", "numpy", f"{name}=={release}")
    install(find_uv_bin(), "pip", "install", "--python", folder, *packages, env=uv_environ())
    return target("command", ADAPTERS / f"run_{name}.py", python=folder / "bin" / "python")


def test_a_real_fault_of_onnxruntime_web_is_found(monkeypatch, tmp_path):
    suspect = web(monkeypatch, "web-fault")
    found = diagnose(POOLING / "model.onnx", POOLING / "run0.npz", suspect=suspect, out=tmp_path, quick=True)
    assert culprits(found) == [("wrong-result", "AveragePool_56")]
    assert (found.suspect.runtime.label, found.suspect.runtime.release) == ("onnxruntime-web", "1.22.0")
    assert "does not tell where each node ran" in " ".join(found.warnings)
    assert repro_exit(tmp_path) == 1


@pytest.mark.parametrize("runtime", ["web", "tract==0.23.9", "openvino==2026.5.1"])
def test_an_adapter_passes_values_and_failures_on(runtime, monkeypatch, tmp_path, start, store):
    suspect = web(monkeypatch, "web") if runtime == "web" else from_pypi(*runtime.split("=="))
    model = parse("""g (float[N, 3] "in/x", int64[2] counts, float s, bool[3] mask)
        => (float[N, 3] "/a/y", int64[2] size, bool[N, 3] above, float top, float[M] z) {
        scaled = Mul("in/x", s)  "/a/y" = Where(mask, scaled, s)  shape = Shape(scaled)  size = Add(shape, counts)
        above = Greater(scaled, s)  top = ReduceMax<keepdims=0>(scaled)  z = Add(w, s) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(20_000, dtype=np.float32), "w"))
    feed = {"in/x": X["x"], "counts": np.array([5, 6]), "s": np.float32(2), "mask": np.array([True, False, True])}
    found = diagnose(save(tmp_path, model), feed, suspect=suspect)
    assert (found.verdict, len(found.outputs)) == ("agree", 5)
    unknown = saved(store, "g (float[2, 3] x) => (float[2, 3] y) { y = test.Unknown(x) }")
    failure, _ = evaluate(start(suspect), unknown, {"x": store.put(X["x"])})
    assert failure.kind == "load-error"
