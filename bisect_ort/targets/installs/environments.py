"""`PROVIDER@VERSION` as a cached environment, made with uv."""

import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from packaging.version import Version

from bisect_ort.errors import BisectError
from bisect_ort.targets.installs.cache import Environment, cache_folder
from bisect_ort.targets.installs.index import uv_environ
from bisect_ort.targets.installs.pythons import find_python
from bisect_ort.targets.installs.releases import as_version, list_releases, published
from bisect_ort.targets.providers import CPU, Provider

_PT_GNU_STACK = 0x6474E551
_PF_X = 1


def python_for(provider: Provider, where: str, notify: Callable[[str], None]) -> Path:
    """The interpreter for a release: `1.22.1`, `1.22` for its last patch, or `latest`."""
    version = _resolve(provider, where)
    environment = Environment(f"{provider.family}@{version}")
    if not environment.ready:
        release = published(provider)[version]
        _install(environment, release.requirements, release.pythons, notify)
    return environment.python


def python_with_plugin(requirement: str, notify: Callable[[str], None]) -> Path:
    """The interpreter for a plugin provider's package, beside the latest ONNX Runtime."""
    environment = Environment("plugin@" + re.sub(r"[^\w.=-]", "-", requirement.lower()))
    if not environment.ready:
        releases = published(CPU)
        pythons = releases[max(releases)].pythons if releases else {sys.version_info.minor}
        _install(environment, ["onnxruntime", requirement], pythons, notify)
    return environment.python


def _resolve(provider: Provider, where: str) -> Version:
    wanted = as_version(where)
    if wanted is None and where.lower() != "latest":
        raise BisectError(f"{where!r} is no release (1.22.1, 1.22, latest), and no file or folder of that name exists.")
    if wanted and len(wanted.release) > 2 and Environment(f"{provider.family}@{wanted}").ready:
        return wanted
    versions = [Version(text) for text in list_releases(provider)]
    if wanted is None:
        return versions[-1]
    if matches := [version for version in versions if version == wanted or version.release[:2] == wanted.release]:
        return matches[-1]
    if not published(provider):
        raise BisectError(
            f"{provider.short}@{where} is not cached, and the package index can't be reached. "
            f"Cached: {', '.join(map(str, versions))}."
        )
    nearest = [*[v for v in versions if v < wanted][-2:], *[v for v in versions if v > wanted][:2]]
    raise BisectError(
        f"There is no release {where} of {provider.label} that bisect-ort can run on this platform. "
        f"Nearest: {', '.join(map(str, nearest))}."
    )


def _install(
    environment: Environment, requirements: list[str], pythons: Collection[int], notify: Callable[[str], None]
) -> None:
    try:
        with environment.lock():
            if environment.ready:
                return
            notify(f"Installing {environment.name} into {cache_folder()} (once).")
            environment.clear()
            try:
                _create(environment, requirements, pythons)
            except BaseException:
                shutil.rmtree(environment.folder, ignore_errors=True)
                raise
    except OSError as error:
        raise BisectError(
            f"Can't write to {cache_folder()}: {error.strerror}. Set BISECT_ORT_CACHE to another folder."
        ) from error


def _create(environment: Environment, requirements: list[str], pythons: Collection[int]) -> None:
    # Given a range, uv looks in its own places and then downloads one.
    python = find_python(pythons) or f"cpython>=3.{min(pythons)},<3.{max(pythons) + 1}"
    if cause := _uv("venv", "--no-project", "--python", python, environment.folder):
        raise BisectError(
            f"{environment.name} needs Python {' or '.join(f'3.{minor}' for minor in sorted(pythons))}. "
            f"Install one on PATH, in pyenv or in conda. uv could not provide it: {cause}"
        )
    # Windows can't remove a hard link to a library that another environment's worker has loaded.
    copy = ["--link-mode", "copy"] if sys.platform == "win32" else []
    if cause := _uv("pip", "install", "--python", environment.python, "--only-binary", ":all:", *copy, *requirements):
        raise BisectError(f"Can't install {environment.name}: {cause}")
    if sys.platform == "linux":
        for library in environment.folder.glob("lib/*/site-packages/onnxruntime/capi/*.so*"):
            clear_executable_stack(library)
    environment.marker.write_text("\n".join(requirements) + "\n")


def _uv(*arguments: str | Path) -> str | None:
    """Returns the cause if it fails."""
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", "--color", "never", *arguments]
    # Away from the user's project, whose constraints are not meant for these environments.
    done = subprocess.run(command, cwd=cache_folder(), env=uv_environ(), capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        return " ".join(done.stderr.decode(errors="replace").split())[:500] or f"uv ended with code {done.returncode}"
    return None


def clear_executable_stack(library: Path) -> None:
    """Old wheels ask for an executable stack that they don't use, and glibc 2.41 and later refuse to load them."""
    with library.open("rb") as file:
        head = file.read(4096)
    if not head.startswith(b"\x7fELF\x02\x01"):
        return
    start, size, count = struct.unpack_from("<Q14xHH", head, 32)
    for offset in range(start, min(start + size * count, len(head) - size), size):
        kind, flags = struct.unpack_from("<II", head, offset)
        if kind == _PT_GNU_STACK and flags & _PF_X:
            # A copy, since uv links the file from a cache that other environments share.
            copy = Path(shutil.copy(library, f"{library}.new"))
            with copy.open("r+b") as file:
                file.seek(offset)
                file.write(struct.pack("<II", kind, flags & ~_PF_X))
            os.replace(copy, library)
