"""A recording as a model, its runs and a suspect."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal

import msgspec

from bisect_ort.errors import BisectError
from bisect_ort.recording.hook.bisect_ort_files import FORMAT, MANIFEST, fingerprint
from bisect_ort.targets.providers import AZURE, CAPTURES_A_GRAPH, CPU
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.targets.target import BEHIND

# Addresses meant something only in the script's process, and a replay must not read or write the script's files.
_TIED_TO_THE_SCRIPT = re.compile(
    r"cache|dump|(?<!pro)file|folder|_dir$|(?<!backend)_path|compute_stream|gpu_external|^context$|^ep\.context"
)


@dataclass(frozen=True)
class Recording:
    model: Path
    inputs: tuple[Path, ...]
    suspect: TargetSpec
    notes: tuple[str, ...]


class _Version(msgspec.Struct):
    format: int


class _Manifest(msgspec.Struct):
    model: str
    runs: list[str]
    # These two become a target's name, where anything more could start a program.
    providers: dict[Annotated[str, msgspec.Meta(pattern=r"^\w+$")], dict[str, str]]
    release: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+[\w.+-]*$")]
    level: Literal["disable", "basic", "extended", "all"]
    config: dict[str, str]
    python: str
    runtime_file: str
    fingerprint: str
    notes: list[str]
    started: list[str] | None = None  # the providers of the InferenceSession, if it loaded


def sessions_in(folder: Path) -> list[Path]:
    if (folder / MANIFEST).is_file():
        return [folder]
    found = (path.parent for path in folder.glob(f"session-*/{MANIFEST}"))
    return sorted(found, key=lambda path: (len(path.name), path.name))


def is_recording(path: Path) -> bool:
    return path.is_dir() and bool(sessions_in(path))


def read_recording(folder: Path) -> Recording:
    """`folder` is one InferenceSession's, or a whole recording in which only one was used."""
    sessions = {path: _read_session(path) for path in sessions_in(folder)}
    used = {path: session for path, session in sessions.items() if session.inputs} or sessions
    if not used:
        raise BisectError(f"{folder} is not a recording. Make one with `bisect-ort record`.")
    if len(used) > 1:
        choices = ", ".join(f"{path} ({session.model.name})" for path, session in sessions.items())
        raise BisectError(f"{folder} holds several InferenceSessions. Name one of them: {choices}.")
    return next(iter(used.values()))


def _read_session(folder: Path) -> Recording:
    manifest = _read_manifest(folder / MANIFEST)
    notes = list(manifest.notes)
    asked = [name for name in manifest.providers if name not in (AZURE, CPU.name)]
    started = asked if manifest.started is None else [name for name in asked if name in manifest.started]
    provider, *others = started or [CPU.name]
    if len(started) < len(asked):
        failed = ", ".join(name for name in asked if name not in started)
        notes.append(f"The script asked for {failed}, which did not start: it ran on {provider}, as the replay does.")

    settings = [manifest.config, *(manifest.providers.get(name, {}) for name in (provider, *others))]
    dropped = [
        key for given in settings for key in given if _TIED_TO_THE_SCRIPT.search(key) or CAPTURES_A_GRAPH.search(key)
    ]
    config, options, *later = ({key: value for key, value in given.items() if key not in dropped} for given in settings)
    if dropped:
        notes.append(f"Options that concern the script's own files or memory are not replayed: {', '.join(dropped)}.")
    if others:
        config[BEHIND] = msgspec.json.encode(dict(zip(others, later, strict=True))).decode()

    if _still_installed(manifest):
        suspect = TargetSpec(provider, level=manifest.level, python=manifest.python, options=options, config=config)
    else:
        suspect = TargetSpec(f"{provider}@{manifest.release}", level=manifest.level, options=options, config=config)
    runs = tuple(_inside(folder, name) for name in manifest.runs)
    return Recording(_inside(folder, manifest.model), runs, suspect, tuple(notes))


def _read_manifest(path: Path) -> _Manifest:
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Version).format
        if version != FORMAT:
            raise BisectError(f"{path} is in format {version}, and this release reads {FORMAT}. Upgrade bisect-ort.")
        return msgspec.json.decode(data, type=_Manifest)
    except (OSError, UnicodeError, RecursionError, msgspec.DecodeError) as error:
        raise BisectError(f"{path} is damaged ({error}). Copy or record it again.") from error


def _still_installed(manifest: _Manifest) -> bool:
    """Whether the script's own interpreter is here: a recording from elsewhere must not choose a program to start."""
    try:
        same = fingerprint(manifest.python, manifest.runtime_file) == manifest.fingerprint
    except (OSError, ValueError):
        return False
    return same and os.path.isabs(manifest.python) and os.path.isfile(manifest.python)


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if (
        PureWindowsPath(name).anchor
        or "\0" in name
        or not Path(os.path.realpath(path)).is_relative_to(folder.resolve())
    ):
        raise BisectError(f"{folder / MANIFEST} names {name}, which lies outside the recording. Record it again.")
    return path
