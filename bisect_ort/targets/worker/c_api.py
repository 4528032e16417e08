"""ONNX Runtime's C API through ctypes. Its table of functions only ever grows at the end."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterable
from ctypes import POINTER, byref, c_char_p, c_void_p
from typing import Any

from .ort_backend import ProviderError

_SLOTS = {
    "GetErrorMessage": 2, "CreateEnv": 3, "DisableTelemetryEvents": 6, "CreateSession": 7, "Run": 9,
    "CreateSessionOptions": 10, "EnableProfiling": 14, "DisableMemPattern": 17, "SetSessionLogSeverityLevel": 22,
    "SetSessionGraphOptimizationLevel": 23, "RegisterCustomOpsLibrary": 29, "SessionGetInputCount": 30,
    "SessionGetOutputCount": 31, "SessionGetInputTypeInfo": 33, "SessionGetInputName": 36, "SessionGetOutputName": 37,
    "CreateTensorAsOrtValue": 48, "GetTensorMutableData": 51, "FillStringTensor": 52,
    "GetOnnxTypeFromTypeInfo": 56, "GetTensorElementType": 60, "GetDimensionsCount": 61, "GetDimensions": 62,
    "GetTensorTypeAndShape": 65, "GetValueType": 67, "AllocatorFree": 76, "GetAllocatorWithDefaultOptions": 78,
    "GetValue": 80, "GetValueCount": 81, "CreateValue": 82, "ReleaseStatus": 93, "ReleaseSession": 95,
    "ReleaseValue": 96, "ReleaseTypeInfo": 98, "ReleaseTensorTypeAndShapeInfo": 99, "ReleaseSessionOptions": 100,
    "SessionEndProfiling": 110, "GetAvailableProviders": 125, "GetStringTensorElementLength": 127,
    "GetStringTensorElement": 128, "AddSessionConfigEntry": 130,
    "SessionOptionsAppendExecutionProvider_TensorRT_V2": 170, "CreateTensorRTProviderOptions": 171,
    "UpdateTensorRTProviderOptions": 172, "ReleaseTensorRTProviderOptions": 174, "HasValue": 192,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204, "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206, "ReleaseCUDAProviderOptions": 208, "SessionOptionsAppendExecutionProvider": 216,
    "SessionOptionsAppendExecutionProvider_OpenVINO_V2": 275, "SetSessionExecutionMode": 13, "DisableCpuMemArena": 19,
    "SetIntraOpNumThreads": 24, "SetInterOpNumThreads": 25,
}  # fmt: skip
# The minor release that brought each slot beyond those of 1.10. Reading past the table's end would crash.
_SINCE = {204: 11, 205: 11, 206: 11, 208: 11, 216: 12, 275: 17}
_OLDEST = 10
_ACCESS_VIOLATION = 0xC0000005 - 2**32


class Fail(Exception):
    """The library returned an error."""


class Api:
    def __init__(self, path: str) -> None:
        if sys.platform == "win32":
            # An application finds its companions beside itself, where this interpreter would take the system's.
            ctypes.windll.kernel32.SetDllDirectoryW(os.path.dirname(path))
            beside = os.path.join(os.path.dirname(path), "DirectML.dll")
            if os.path.exists(beside):
                ctypes.CDLL(beside)
        self.library = ctypes.CDLL(path)
        if not hasattr(self.library, "OrtGetApiBase"):
            raise Fail(f"{path} is not ONNX Runtime's library (it does not export OrtGetApiBase)")
        self.library.OrtGetApiBase.restype = POINTER(c_void_p)
        get_api, get_version = self.library.OrtGetApiBase()[:2]
        self.version: str = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
        self.minor = int(self.version.split(".")[1])
        if self.minor < _OLDEST:
            raise Fail(f"{path} is release {self.version}, and the oldest supported is 1.{_OLDEST}")
        self._table = ctypes.CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32)(get_api)(_OLDEST)
        self.allocator = self.get("GetAllocatorWithDefaultOptions")

    def call(self, name: str, *arguments: Any) -> None:
        self.check(self._call(name, *arguments))

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """For a function that returns its result through its last argument."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return result.value

    def text(self, name: str, *arguments: Any) -> bytes:
        pointer = self.get(name, *arguments, self.allocator)
        text = ctypes.string_at(pointer)
        self.call("AllocatorFree", self.allocator, pointer)
        return text

    def release(self, kind: str, pointer: int | None) -> None:
        self._call("Release" + kind, pointer)

    def check(self, status: int | None) -> None:
        if status:
            message = ctypes.string_at(self._call("GetErrorMessage", status))
            self.release("Status", status)
            raise Fail(message.decode(errors="replace").strip())

    def _call(self, name: str, *arguments: Any) -> Any:
        slot = _SLOTS[name]
        if _SINCE.get(slot, 0) > self.minor:
            raise ProviderError(f"release {self.version} lacks {name}, which came in 1.{_SINCE[slot]}")
        # Every argument is a pointer or an integer, and on 64-bit systems those are passed alike.
        function = ctypes.CFUNCTYPE(c_void_p, *[c_void_p] * len(arguments))(self._table[slot])
        try:
            return function(*arguments)
        except OSError:
            # On Windows ctypes turns a crash into an exception. The application would have died.
            os._exit(_ACCESS_VIOLATION)


def strings(texts: Iterable[str]) -> Any:
    encoded = [text.encode() for text in texts]
    return (c_char_p * len(encoded))(*encoded)


def native_path(path: str) -> Any:
    return ctypes.c_wchar_p(path) if os.name == "nt" else os.fsencode(path)
