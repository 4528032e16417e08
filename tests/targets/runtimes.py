"""Real runtimes and small models for the tests of targets."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import onnx.parser
import psutil
import pytest
from uv import find_uv_bin

from bisect_ort.errors import BisectError
from bisect_ort.targets.installs.cache import cache_folder
from bisect_ort.targets.installs.environments import python_for
from bisect_ort.targets.installs.index import uv_environ
from bisect_ort.targets.providers import find_provider
from tests.support import needs

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux wheels or Linux processes")


def interpreter(name):
    word, _, where = name.partition("@")
    try:
        return python_for(find_provider(word), where, print)
    except BisectError as error:
        needs(False, str(error))


def native_library(release):
    return next(
        interpreter(f"cpu@{release}").parent.parent.glob("lib/*/site-packages/onnxruntime/capi/libonnxruntime.so*")
    )


def gpu_wheel():
    """onnxruntime-gpu as pip installs it, without the CUDA libraries."""
    folder = cache_folder().parent / "tests" / "gpu-wheel"
    for arguments in (["venv", "--allow-existing", folder], ["pip", "install", "--python", folder, "onnxruntime-gpu"]):
        done = subprocess.run([find_uv_bin(), "-q", *arguments], env=uv_environ(), capture_output=True, text=True)
        needs(done.returncode == 0, done.stderr)
    return folder / "bin" / "python"


def compiled(source, folder):
    needs(shutil.which("cc"), "needs a C compiler")
    library = folder / Path(source).with_suffix(".so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name(source)], check=True)
    return library


def saved(store, graph, opset=13, ir=8):
    """`graph` is ONNX text. Its nodes are named after their outputs."""
    header = f'<ir_version: {ir}, opset_import: ["": {opset}, "ai.onnx.ml": 1, "test": 1]>'
    model = onnx.parser.parse_model(header + graph)
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    return store.folder / store.put_bytes(model.SerializeToString(), ".onnx")


def evaluate(target, model, feed):
    """The outputs or the failure, and the placement."""
    result = target.runner.load(model, target.settings) or target.runner.run(feed)
    return result, target.runner.unload()


def workers(store):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if os.fspath(store.folder) in (process.info["cmdline"] or ())]


def webgpu(release):
    needs(os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"), "needs a Vulkan driver: see docs/targets.md")
    return interpreter(f"webgpu@{release}")
