"""The folder that holds tensors and cuts while a job runs."""

import contextlib
import gc
import hashlib
import itertools
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from bisect_ort.errors import BisectError
from bisect_ort.targets.installs.cache import cache_folder

_PREFIX = "bisect-ort-scratch-"
_KEPT_SECONDS = 24 * 3600


@dataclass
class Scratch:
    """With `keep`, the folder stays for a day, so that the same job can go on from its probes."""

    folder: Path
    keep: bool = False


def default_parent() -> Path:
    """Not the system's temporary folder, which is often held in memory."""
    return cache_folder().with_name("scratch")


@contextlib.contextmanager
def scratch_for(job: str, parent: Path | None) -> Iterator[Scratch]:
    parent = (parent or default_parent()).absolute()
    name = _PREFIX + hashlib.sha256(job.encode(errors="replace")).hexdigest()[:16]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _sweep(parent)
        # The same job may be running beside us.
        folder, lock = next(held for n in itertools.count() if (held := _claim(parent / f"{name}-{n}")))
    except OSError as error:
        raise BisectError(
            f"Can't use {parent} for scratch files: {error.strerror}. Name another with --scratch."
        ) from error
    scratch = Scratch(folder)
    try:
        yield scratch
    finally:
        if not scratch.keep:
            _remove(folder, lock)
        lock.release()


def _claim(folder: Path) -> tuple[Path, FileLock] | None:
    folder.mkdir(mode=0o700, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return folder, lock


def _remove(folder: Path, lock: FileLock) -> None:
    if sys.platform == "win32":
        # It deletes no file that is still mapped or locked.
        gc.collect()
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with contextlib.suppress(OSError):
        (folder / "lock").unlink(missing_ok=True)
        folder.rmdir()


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS and (held := _claim(folder)):
                _remove(*held)
