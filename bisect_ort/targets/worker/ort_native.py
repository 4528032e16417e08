"""The backend for the library that an application ships, driven through the C API."""

from __future__ import annotations

import os
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from .c_api import Api, native_path, strings
from .ort_backend import (
    CPU,
    CUDA,
    DIRECTML,
    OPENVINO,
    TENSORRT,
    OrtBackend,
    ProviderError,
    placement_from_profile,
    platform_facts,
    variables,
)

_LEVELS = {"disable": 0, "basic": 1, "extended": 2, "all": 99}
_WARNING = 2
_SETTERS = {
    "log_severity_level": "SetSessionLogSeverityLevel",
    "intra_op_num_threads": "SetIntraOpNumThreads",
    "inter_op_num_threads": "SetInterOpNumThreads",
    "execution_mode": "SetSessionExecutionMode",
}
_DISABLERS = {"enable_mem_pattern": "DisableMemPattern", "enable_cpu_mem_arena": "DisableCpuMemArena"}
_APPEND = "SessionOptionsAppendExecutionProvider"


class Backend(OrtBackend):
    def __init__(self, folder: str, library: str) -> None:
        self.library = os.path.realpath(library)
        self.api = Api(os.path.abspath(library))
        # Only now numpy, which would bring the system's C++ library in place of the one the runtime needs.
        from .c_values import CValues
        from .files import Files

        self.files = Files(folder)
        self.values = CValues(self.api, self.files)
        self.environment = self.api.get("CreateEnv", _WARNING, b"bisect-ort")
        self.api.call("DisableTelemetryEvents", self.environment)
        self.session: int | None = None
        self.provider = CPU

    def describe(self, plugins: bool) -> dict[str, Any]:
        names, count = POINTER(c_char_p)(), c_int()
        self.api.call("GetAvailableProviders", byref(names), byref(count))
        return {
            **platform_facts(),
            "variables": variables(),
            "package": "onnxruntime",
            "api": "C",
            "release": self.api.version,
            "library": self.library,
            "providers": [name.decode() for name in names[: count.value]],
            "plugins": {},
            "problems": [],
            "owners": [],
        }

    def load(
        self,
        model: str,
        providers: list[tuple[str, dict[str, str]]],
        level: str,
        config: dict[str, str],
        attributes: dict[str, Any],
        disabled_optimizers: list[str],
        custom_ops: list[str],
        profile: bool,
        binding: tuple[str, Any] | None,
    ) -> None:
        if binding:
            raise ProviderError("io_binding needs the Python package")
        self._release_session()
        api, self.provider = self.api, providers[0][0]
        options = api.get("CreateSessionOptions")
        try:
            api.call("SetSessionGraphOptimizationLevel", options, _LEVELS[level])
            for name, value in attributes.items():
                if name in _SETTERS:
                    api.call(_SETTERS[name], options, value)
                elif name not in _DISABLERS and not (name == "enable_mem_reuse" and value):
                    raise ProviderError(f"the C API can't set {name}")
                elif not value:
                    api.call(_DISABLERS[name], options)
            if disabled_optimizers:
                config = {**config, "optimization.disable_specified_optimizers": ";".join(disabled_optimizers)}
            for key, entry in config.items():
                api.call("AddSessionConfigEntry", options, key.encode(), entry.encode())
            for library in custom_ops:
                api.get("RegisterCustomOpsLibrary", options, os.fsencode(os.path.abspath(library)))
            if self.provider != CPU:
                api.call("EnableProfiling", options, native_path(self.files.path(f"profile-{os.getpid()}")))
                for name, given in providers:
                    self._append(options, name, given)
            self.session = api.get("CreateSession", self.environment, native_path(model), options)
        finally:
            api.release("SessionOptions", options)

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        from .c_values import MAP, SEQUENCE

        given = {name: value for name, value in feed.items() if value is not None}
        maps = {name for index, name in enumerate(self._names("Input")) if self._input_kind(index) == MAP}
        names = self._names("Output")
        try:
            made = [self.values.read(value, MAP if name in maps else SEQUENCE) for name, value in given.items()]
            inputs, outputs = (c_void_p * len(made))(*made), (c_void_p * len(names))()
            self.api.call(
                "Run", self.session, None, strings(given), inputs, len(made), strings(names), len(names), outputs
            )
            return {name: self.values.write(value) for name, value in zip(names, outputs)}
        finally:
            self.values.release()

    def unload(self) -> dict[str, str] | None:
        if not self.session:
            return None
        try:
            if self.provider == CPU:
                return {}
            return placement_from_profile(os.fsdecode(self.api.text("SessionEndProfiling", self.session)))
        finally:
            self._release_session()

    def _release_session(self) -> None:
        session, self.session = self.session, None
        self.api.release("Session", session)

    def _names(self, side: str) -> list[str]:
        count = self.api.get(f"SessionGet{side}Count", self.session, kind=c_size_t)
        return [self.api.text(f"SessionGet{side}Name", self.session, index).decode() for index in range(count)]

    def _input_kind(self, index: int) -> Any:
        info = self.api.get("SessionGetInputTypeInfo", self.session, index)
        kind = self.api.get("GetOnnxTypeFromTypeInfo", info, kind=c_int)
        self.api.release("TypeInfo", info)
        return kind

    def _append(self, options: int, provider: str, given: dict[str, str]) -> None:
        api = self.api
        if provider == DIRECTML:
            given = {"device_id": "0", **given} if not {"performance_preference", "device_filter"} & {*given} else given
        pairs = strings(given), strings(given.values()), len(given)
        if provider == DIRECTML and list(given) == ["device_id"]:
            append = api.library.OrtSessionOptionsAppendExecutionProvider_DML
            append.restype = c_void_p
            api.check(append(c_void_p(options), c_int(int(given["device_id"]))))
        elif provider in (CUDA, TENSORRT):
            word = "CUDA" if provider == CUDA else "TensorRT"
            handle = api.get(f"Create{word}ProviderOptions")
            try:
                api.call(f"Update{word}ProviderOptions", handle, *pairs)
                api.call(f"{_APPEND}_{word}_V2", options, handle)
            finally:
                api.release(f"{word}ProviderOptions", handle)
        elif provider == OPENVINO:
            api.call(f"{_APPEND}_OpenVINO_V2", options, *pairs)
        else:
            short = provider[: -len("ExecutionProvider")]
            spelt = {"Dml": "DML", "Xnnpack": "XNNPACK", "WebGpu": "WebGPU"}.get(short, short)
            api.call(_APPEND, options, spelt.encode(), *pairs)
