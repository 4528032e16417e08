"""Finding an installed CPython of one of several versions."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

_ASK = "import sys; print(sys.implementation.name, sys.version_info[1], sys.maxsize > 2**32)"


def find_python(minors: Collection[int]) -> Path | None:
    """This one, or else the newest on PATH, then in pyenv, then in conda."""
    if sys.version_info.minor in minors:
        return Path(sys.executable)
    for place in (_on_path, _in_pyenv, _in_conda):
        for minor in sorted(minors, reverse=True):
            for python in place(minor):
                if _is_cpython(python, minor):
                    return python
    return None


def _on_path(minor: int) -> Iterator[Path]:
    for folder in os.get_exec_path():
        # What a shim runs changes with the working directory.
        if Path(folder).name != "shims" and (found := shutil.which(f"python3.{minor}", path=folder)):
            yield Path(found)


def _in_pyenv(minor: int) -> Iterator[Path]:
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from root.glob(f"versions/3.{minor}.*/bin/python")
    yield from root.glob(f"**/versions/3.{minor}.*/python.exe") if sys.platform == "win32" else ()


def _in_conda(minor: int) -> Iterator[Path]:
    listing = Path.home() / ".conda" / "environments.txt"
    for line in listing.read_text(errors="replace").splitlines() if listing.is_file() else ():
        if any(Path(line).glob(f"conda-meta/python-3.{minor}.*.json")):
            yield Path(line) / ("python.exe" if sys.platform == "win32" else "bin/python")


def _is_cpython(python: Path, minor: int) -> bool:
    try:
        answer = subprocess.run([python, "-I", "-c", _ASK], capture_output=True, timeout=30, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.stdout.split() == [b"cpython", str(minor).encode(), b"True"]
