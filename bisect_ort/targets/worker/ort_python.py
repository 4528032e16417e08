"""The backend for ONNX Runtime's Python package."""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import pkgutil
import platform
import sys
from typing import Any

import numpy as np
import onnxruntime as ort

from .files import DTYPES, STRING, Files

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_CPU = "CPUExecutionProvider"
_BFLOAT16 = 16
_BEYOND_NUMPY = ("bfloat16", "float8", "float4", "int4", "int2")


class ProviderError(Exception):
    """The provider did not start, whatever the model."""


class _Session(ort.InferenceSession):  # type: ignore[misc]
    # Every release retries on the CPU while this is true, and only the newer ones have a switch for it.
    _enable_fallback = property(lambda self: False, lambda self, value: None)


class Backend:
    def __init__(self, folder: str) -> None:
        self.files = Files(folder)
        self.session: Any = None
        self.profiling = False
        self.plugins: list[str] = []
        for module in pkgutil.iter_modules():
            if module.name.startswith("onnxruntime_ep_") and hasattr(ort, "register_execution_provider_library"):
                self.plugins.append(module.name)
        self.registered = False

    def describe(self, plugins: bool) -> dict[str, Any]:
        return {
            "package": getattr(ort, "package_name", None) or "onnxruntime",
            "release": ort.__version__,
            "library": sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"].__file__,
            "python": platform.python_version(),
            "system": platform.system(),
            "system_version": platform.release(),
            "machine": platform.machine(),
            "providers": ort.get_available_providers(),
            "plugin_providers": [device.ep_name for device in self._plugin_devices()] if plugins else [],
        }

    def load(
        self,
        model: str,
        providers: list[tuple[str, dict[str, str]]],
        level: str,
        config: dict[str, str],
        attributes: dict[str, Any],
        disabled_optimizers: list[str],
    ) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, "ORT_" + _LEVELS[level])
        for name, value in attributes.items():
            setattr(options, name, value)
        for key, entry in config.items():
            options.add_session_config_entry(key, entry)
        provider, provider_options = providers[0]
        self.profiling = provider != _CPU and not hasattr(_Session, "get_provider_graph_assignment_info")
        if self.profiling:
            options.enable_profiling, options.profile_file_prefix = True, self.files.path(f"profile-{os.getpid()}")
        elif provider != _CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        arguments: dict[str, Any] = {"disabled_optimizers": set(disabled_optimizers)}
        if provider in ort.get_available_providers():
            arguments["providers"] = [(name, given) if given else name for name, given in providers]
        else:
            devices = [device for device in self._plugin_devices() if device.ep_name == provider]
            options.add_provider_for_devices(devices[:1], provider_options)
        session = _Session(model, options, **arguments)
        if provider not in session.get_providers():
            raise ProviderError("ONNX Runtime fell back to " + session.get_providers()[0])
        self.session, self.provider = session, provider

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        outputs = self.session.get_outputs()
        inputs = {name: self._read(value) for name, value in feed.items() if value is not None}
        if any(name in output.type for output in outputs for name in _BEYOND_NUMPY):
            wrapped = {name: _ort_value(value) for name, value in inputs.items()}
            values = [self._write_ort_value(value) for value in self.session.run_with_ort_values(None, wrapped)]
        else:
            values = [self.files.write(value) for value in self.session.run(None, inputs)]
        return {output.name: value for output, value in zip(outputs, values)}

    def unload(self) -> dict[str, str] | None:
        placement = self._placement() if self.session else None
        # A session that is still alive shares caches with the next one, and can change its result.
        self.session = None
        gc.collect(0)
        return placement

    def _placement(self) -> dict[str, str] | None:
        if self.provider == _CPU:
            return {}
        if not self.profiling:
            parts = self.session.get_provider_graph_assignment_info()
            return {node.name: part.ep_name for part in parts for node in part.get_nodes()}
        with open(self.session.end_profiling(), "rb") as file:
            events = json.loads(file.read().decode(errors="replace"), strict=False)
        suffix = "_kernel_time"
        kernels = [event for event in events if event["cat"] == "Node" and event["name"].endswith(suffix)]
        return {event["name"][: -len(suffix)]: event["args"]["provider"] for event in kernels} or None

    def _plugin_devices(self) -> list[Any]:
        if not self.plugins:
            return []
        if not self.registered:
            self.registered = True
            for name in self.plugins:
                ort.register_execution_provider_library(name, importlib.import_module(name).get_library_path())
        return [device for device in ort.get_ep_devices() if device.ep_name not in ort.get_available_providers()]

    def _read(self, value: Any) -> Any:
        if isinstance(value, list) or value["type"] in DTYPES or value["type"] == STRING:
            return self.files.read(value)
        # numpy lacks this type, so its bytes travel in an array of the same shape. Packed types fill only its start.
        carrier = np.zeros(value["shape"], np.uint16 if value["type"] == _BFLOAT16 else np.uint8)
        data = np.fromfile(self.files.path(value["file"]), carrier.dtype)
        carrier.reshape(-1)[: data.size] = data
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(carrier, value["type"])

    def _write_ort_value(self, value: Any) -> Any:
        if value.element_type() in DTYPES or value.element_type() == STRING:
            return self.files.write(value.numpy())
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return self.files.write_bytes(data, value.element_type(), value.shape())


def _ort_value(value: Any) -> Any:
    return value if isinstance(value, ort.OrtValue) else ort.OrtValue.ortvalue_from_numpy(value)
