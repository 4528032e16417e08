"""The output folder. We remove and replace only files that we wrote and that nobody has changed since."""

import contextlib
import hashlib
import itertools
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from filelock import FileLock

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.hub import PARTS

_MANIFEST, _READY, _LOCK = ".bisect-ort-files.json", ".bisect-ort-new", ".bisect-ort-lock"
_OF_A_PIPELINE = re.compile("|".join([r"session-\d+", *PARTS]))
_ANOTHER_OUT = "Name another folder with --out."


def check_writable(out: Path) -> None:
    """Said before the work starts, and without making the folder."""
    whole = out.absolute()
    nearest = next((folder for folder in (whole, *whole.parents) if os.path.lexists(folder)), whole)
    try:
        with tempfile.TemporaryDirectory(prefix=".bisect-ort-", dir=nearest) as trial:
            # A name may be too long, or hold a character that the file system refuses.
            for name in whole.relative_to(nearest).parts:
                Path(trial, name).mkdir(exist_ok=True)
    except OSError as error:
        raise BisectError(f"Can't write to {out}: {error.strerror}. {_ANOTHER_OUT}") from error


def written_in(out: Path) -> list[str]:
    """With the files of a pipeline's sessions."""
    names = [name for name in _manifest(out) if os.path.isfile(out / name)]
    return names + [f"{folder.name}/{name}" for folder in _sessions_in(out) for name in written_in(folder)]


def holds_any(out: Path, paths: Iterable[Path]) -> bool:
    """Are any of these among the files that a new result would replace?"""
    ours = [_real(out / name) for name in written_in(out)]
    given = set(map(_real, paths)) - {_real(out)}
    return any(file.is_relative_to(path) for path in given for file in ours)


def publish(
    staged: Path, out: Path, replace_all: bool = True, advice: str = _ANOTHER_OUT, sessions: Collection[str] = ()
) -> None:
    """Move the files under `staged` into `out`. With `replace_all`, the rest of an earlier result goes.

    `sessions` are the folders that already hold parts of the new result.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Ctrl-C reaches only the main thread, which waits here until the new result is whole.
        with FileLock(out / _LOCK), ThreadPoolExecutor(1) as undisturbed:
            # The pool waits only for a thread that has finished starting.
            undisturbed.submit(int).result()
            undisturbed.submit(_move_in, staged, out, replace_all, sessions).result()
    except OSError as error:
        raise BisectError(f"Can't write to {out}: {error.strerror or error}. {advice}") from error
    finally:
        with contextlib.suppress(OSError):
            (out / _LOCK).unlink()


def _move_in(staged: Path, out: Path, replace_all: bool, sessions: Collection[str]) -> None:
    earlier = _unchanged(out)
    new = {path.relative_to(staged).as_posix(): _digest(path) for path in staged.rglob("*") if path.is_file()}
    ready = out / _READY
    try:
        # All is copied before anything is replaced, so that a full disk leaves the earlier result whole.
        ready.mkdir(exist_ok=True)
        for name in new:
            (ready / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged / name, ready / name)
        (ready / _MANIFEST).write_bytes(msgspec.json.encode(new if replace_all else earlier | new))
        for name in new:
            for folder in (out / parent for parent in reversed(Path(name).parents[:-1])):
                if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
                    _move_aside(folder, out)
            if name not in earlier and os.path.lexists(out / name) and _digest(out / name) != new[name]:
                _move_aside(out / name, out)
            (out / name).parent.mkdir(parents=True, exist_ok=True)
        for name in (*new, _MANIFEST):
            os.replace(ready / name, out / name)
    finally:
        shutil.rmtree(ready, ignore_errors=True)
    if replace_all:
        _remove(out, earlier.keys() - new.keys())
        for folder in _sessions_in(out):
            if folder.name not in sessions:
                _remove(out, [f"{folder.name}/{name}" for name in (*_unchanged(folder), _MANIFEST)])


def _sessions_in(out: Path) -> list[Path]:
    """A pipeline's result has a folder for each session or part, with a manifest of its own."""
    folders = (manifest.parent for manifest in out.glob(f"*/{_MANIFEST}"))
    return [folder for folder in folders if _OF_A_PIPELINE.fullmatch(folder.name) and not folder.is_symlink()]


def _unchanged(out: Path) -> dict[str, str | None]:
    return {name: digest for name, digest in _manifest(out).items() if _digest(out / name) == digest}


def _remove(out: Path, names: Iterable[str]) -> None:
    for name in names:
        (out / name).unlink()
        for folder in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):
                (out / folder).rmdir()


def _manifest(out: Path) -> dict[str, str | None]:
    try:
        listed = msgspec.json.decode((out / _MANIFEST).read_bytes(), type=dict[str, str])
    except (OSError, msgspec.DecodeError):
        return {}
    return {name: digest for name, digest in listed.items() if _real(out / name).is_relative_to(_real(out))}


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it takes a link that leads in a circle."""
    return Path(os.path.realpath(path))


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _move_aside(path: Path, out: Path) -> None:
    names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    # This is no progress: it must reach the user with --quiet too, and from Python.
    name = Path(out.name, path.relative_to(out))
    logging.getLogger("bisect_ort").warning("%s was not written by bisect-ort, and is now %s.", name, kept.name)
