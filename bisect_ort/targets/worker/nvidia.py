"""NVIDIA's driver, and the CUDA libraries that pip installs out of the loader's sight."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import sys

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def missing_driver() -> str | None:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return f"This machine has no NVIDIA driver ({_DRIVER} was not found)."
    return None


def details(device_id: str | None) -> dict[str, str]:
    problem = missing_driver()
    if problem:
        return {"problem": problem}
    cuda = ctypes.CDLL(_DRIVER)
    device, version, major, minor = (ctypes.c_int() for _ in range(4))
    index = int(device_id) if device_id and device_id.isdigit() else 0
    code = cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), index)
    if code:
        return {"problem": f"The NVIDIA driver finds no usable card with device_id {index} (CUDA error {code})."}
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return {
        "adapter": name.value.decode(errors="replace"),
        "driver": f"for CUDA {version.value // 1000}.{version.value % 1000 // 10}",
        "compute capability": f"{major.value}.{minor.value}",
    }


def preload_for_old_wheel() -> None:
    """Up to 1.15 the GPU wheel looks for CUDA while it is imported."""
    if any(_glob(entry, f"onnxruntime_gpu-1.{minor}.*") for entry in sys.path for minor in ("?", "1[0-5]")):
        preload("nvidia/*")


def preload(*folders: str) -> None:
    """`folders` are patterns within site-packages."""
    found = [folder for entry in sys.path for name in folders for folder in _glob(entry, name)]
    if sys.platform == "win32":
        for folder in (folder for base in found for folder in (base, *_glob(base, "bin"))):
            os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]
            if hasattr(os, "add_dll_directory"):
                os.add_dll_directory(folder)
    else:
        names = (
            "libcu[abdfr]*.so.*",
            "libnvrtc.so.*",
            "libnvinfer.so.*",
            "libnvinfer_plugin.so.*",
            "libnvonnxparser.so.*",
        )
        paths = [path for base in found for name in names for path in _glob(base, name) + _glob(base, "lib", name)]
        # Twice, since one may need another that comes later.
        for path in paths * 2:
            with contextlib.suppress(OSError):
                ctypes.CDLL(path)


def _glob(folder: str, *pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), *pattern)))
