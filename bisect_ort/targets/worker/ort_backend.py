"""What ONNX Runtime's Python package and its C library have in common."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import json
import os
import platform
import subprocess
import sys
from typing import Any

from . import directml, libraries, nvidia

CPU = "CPUExecutionProvider"
DIRECTML = "DmlExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
TENSORRT_RTX = "NvTensorRTRTXExecutionProvider"
OPENVINO = "OpenVINOExecutionProvider"
_HARDWARE = {DIRECTML: directml.details, **dict.fromkeys((CUDA, TENSORRT, TENSORRT_RTX), nvidia.details)}


class ProviderError(Exception):
    """The provider did not start, whatever the model."""


class FellBack(ProviderError):
    """The runtime went on with another provider, and wrote why only to its log."""


class UnsupportedValue(Exception):
    """A value can't cross between the tool and the runtime, which is no fault of the runtime."""


class OrtBackend:
    session: Any
    files: Any
    stages: tuple[Any, ...] = ()
    run_seconds: float | None = None

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run_within(self, feed: dict[str, Any], most_bytes: int | None) -> tuple[dict[str, Any], float | None]:
        """No tensor among the results may be larger. With them come the seconds that the runtime took."""
        self.files.most_bytes, self.run_seconds = most_bytes, None
        try:
            return self.run(feed), self.run_seconds
        finally:
            self.files.most_bytes = None

    def keep_as_stage(self) -> None:
        """The session stays alive beside those that follow, as in a user's program."""
        self.stages, self.session = (*self.stages, copy.copy(self)), None

    def run_stage(self, number: int, feed: dict[str, Any]) -> Any:
        return self.stages[number].run(feed)

    def devices(self, provider: str, options: dict[str, str]) -> dict[str, Any]:
        """Providers load their libraries late, so this is asked after a first model."""
        hardware = _HARDWARE.get(provider)
        return {"details": hardware(options.get("device_id")) if hardware else {}, "libraries": libraries.companions()}


def platform_facts() -> dict[str, Any]:
    return {
        "details": {"processor": _processor()},
        "python": platform.python_version(),
        "system": platform.system(),
        "system_version": _system_version(),
        "machine": platform.machine(),
    }


def variables() -> dict[str, str]:
    """Those with which some providers are set up."""
    return {name: value for name, value in os.environ.items() if name.startswith("ORT_")}


def _system_version() -> str:
    """On a Mac, Core ML is a part of the system and differs with the chip. The kernel's release tells neither."""
    if platform.system() == "Darwin":
        return f"macOS {platform.mac_ver()[0]} on {_processor()}"
    return platform.release() + _wine()


def _processor() -> str:
    if platform.system() == "Darwin":
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _wine() -> str:
    """Wine passes for Windows, and whoever reads of a fault must know that it was not."""
    if sys.platform == "win32" and hasattr(ctypes.cdll.ntdll, "wine_get_version"):
        version = ctypes.cdll.ntdll.wine_get_version
        version.restype = ctypes.c_char_p
        return f" (Wine {version().decode()})"
    return ""


def placement_from_profile(path: str) -> dict[str, str] | None:
    with open(path, "rb") as file:
        text = file.read().decode(errors="replace")
    os.remove(path)
    try:
        events = json.loads(text, strict=False)
    except ValueError:
        # The runtime does not escape the quotes in a node's name.
        return None
    suffix = "_kernel_time"
    kernels = [event for event in events if event["cat"] == "Node" and event["name"].endswith(suffix)]
    return {event["name"][: -len(suffix)]: event["args"]["provider"] for event in kernels} or None
