"""The native libraries in this process."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys

_COMPANION = re.compile(
    r"(lib)?(onnxruntime(_providers_\w+)?|directml|cudart\w*|cublas(64_\d+)?|cudnn(64_\d+)?|nvinfer(_\d+)?"
    r"|tensorrt_rtx\w*|openvino|dxcompiler|qnnhtp|qnncpu)\.(dll|so|dylib|\d)",
    re.I,
)
_VERSION_SIGNATURE = struct.pack("<I", 0xFEEF04BD)


def companions() -> dict[str, str]:
    """The loaded libraries that bear on results, each with its version where the file states one."""
    return {path: file_version(path) for path in sorted(set(loaded())) if _COMPANION.match(os.path.basename(path))}


if sys.platform == "win32":

    def loaded() -> list[str]:
        kernel32 = ctypes.windll.kernel32
        modules, needed = (ctypes.c_void_p * 2048)(), ctypes.c_uint32()
        kernel32.K32EnumProcessModules(ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(needed))
        path, paths = ctypes.create_unicode_buffer(32768), []
        for module in filter(None, modules):
            kernel32.GetModuleFileNameW(ctypes.c_void_p(module), path, len(path))
            paths.append(path.value)
        return paths

    def file_version(path: str) -> str:
        size = ctypes.windll.version.GetFileVersionInfoSizeW(path, None)
        info = ctypes.create_string_buffer(size)
        if not size or not ctypes.windll.version.GetFileVersionInfoW(path, 0, size, info):
            return ""
        minor, major, build, patch = struct.unpack_from("<4H", info.raw, info.raw.index(_VERSION_SIGNATURE) + 8)
        return f"{major}.{minor}.{patch}.{build}"

else:

    def loaded() -> list[str]:
        if sys.platform == "darwin":
            system = ctypes.CDLL(None)
            system._dyld_get_image_name.restype = ctypes.c_char_p
            return [os.fsdecode(system._dyld_get_image_name(index)) for index in range(system._dyld_image_count())]
        else:
            with open("/proc/self/maps", "rb") as maps:
                return [os.fsdecode(line.split(None, 5)[-1].strip()) for line in maps]

    def file_version(path: str) -> str:
        match = re.search(r"\.(\d+(\.\d+)*)(\.dylib)?$", path)
        return match[1] if match else ""
