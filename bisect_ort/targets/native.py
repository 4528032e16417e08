"""Finding the library that `PROVIDER@PATH` names."""

import filecmp
import mmap
import re
import sys
from pathlib import Path

from bisect_ort.errors import BisectError

RUNTIME_NAME = re.compile(r"(lib)?onnxruntime(\.dll|\.so(\.\d+)*|(\.\d+)*\.dylib)", re.I)
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def libraries_in(folder: Path) -> list[Path]:
    """Every ONNX Runtime in an application's folder, the nearest first."""
    named = [path for path in folder.rglob("*[rR]untime.*") if RUNTIME_NAME.fullmatch(path.name) and path.is_file()]
    named.sort(key=lambda path: (len(path.parts), len(path.name), path))
    distinct: list[Path] = []
    for path in named:
        # A library often comes under three names, as links or as copies.
        if not any(path.parent == other.parent and filecmp.cmp(path, other) for other in distinct):
            distinct.append(path)
    return distinct


def find_library(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = libraries_in(path)
    found = [library for library in found if _SUFFIX in library.name.lower()] or found
    if not found:
        raise BisectError(f"{path} holds no onnxruntime.dll, libonnxruntime.so or libonnxruntime.dylib. Name the file.")
    nearest = [library for library in found if len(library.parts) == len(found[0].parts)]
    if len(nearest) > 1:
        raise BisectError(f"{path} holds several runtimes. Name one: {', '.join(map(str, nearest))}.")
    return nearest[0]


def is_plugin(library: Path) -> bool:
    """A plugin provider exports the first name. The runtime, which looks for that name, exports the second."""
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(b"OrtSessionOptionsAppendExecutionProvider_CPU") < 0 <= data.find(b"CreateEpFactories")
    except (OSError, ValueError):
        return False
