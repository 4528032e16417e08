"""Stands in for onnxruntime-gpu on a card. It returns its input, and after a negative one it fails for good."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

__version__, package_name = "1.24.1", "onnxruntime-gpu"
sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"] = sys.modules[__name__]
GraphOptimizationLevel = SimpleNamespace(ORT_ENABLE_ALL=99)
state = {"preloaded": False, "broken": False}


def get_available_providers():
    return ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]


def preload_dlls():
    state["preloaded"] = True


class SessionOptions:
    def add_session_config_entry(self, key, value):
        pass


class InferenceSession:
    def __init__(self, model, options, providers, disabled_optimizers):
        call = {"providers": providers, "tf32_override": os.environ.get("NVIDIA_TF32_OVERRIDE"), **state}
        with open(Path(__file__).parent.parent / "calls", "a") as file:
            print(json.dumps(call), file=file)

    def get_providers(self):
        return get_available_providers()

    def get_provider_graph_assignment_info(self):
        return []

    def get_inputs(self):
        return []

    def get_outputs(self):
        return [SimpleNamespace(name="y", type="tensor(float)")]

    def run(self, names, feed):
        state["broken"] |= bool((feed["x"] < 0).all())
        if state["broken"]:
            raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")
        return [feed["x"]]
