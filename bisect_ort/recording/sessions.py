"""A recording as a model, its runs and a suspect."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Annotated, TypeVar

import msgspec

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note, Quoted
from bisect_ort.recording.hook.bisect_ort_files import (
    CARRIED,
    FORKED,
    FORMAT,
    LIBRARY,
    MANIFEST,
    MOST_SESSIONS,
    OF_THE_PROCESS,
    fingerprint,
    reads_a_file,
)
from bisect_ort.targets.binding import CAPTURES_A_GRAPH
from bisect_ort.targets.providers import AZURE, CPU
from bisect_ort.targets.session_options import IO_BINDING
from bisect_ort.targets.spec import Level, TargetSpec
from bisect_ort.targets.target import BEHIND

_NAMES_A_PATH = re.compile(r"(?<!pro)file|folder|_dir$|(?<!backend)_path")
_STOPPED = re.compile(r"The recording stops before run (\d+): (.*)", re.S)
_Content = TypeVar("_Content")


@dataclass(frozen=True)
class Carried:
    """What a run's file leaves out: the `state`, each from a run and an output, and what is as in the run before."""

    state: dict[str, tuple[int, str]] = field(default_factory=dict)
    unchanged: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recording:
    """It `is_idle` if the script loaded the model, and never tried to run it."""

    model: Path
    inputs: tuple[Path, ...]
    suspect: TargetSpec
    notes: tuple[str, ...]
    carried: tuple[Carried, ...]
    has_loaded: bool
    is_idle: bool


class _Version(msgspec.Struct):
    format: int


class _Manifest(msgspec.Struct):
    model: str
    runs: list[str]
    # These two become a target's name, where anything more could start a program.
    providers: dict[Annotated[str, msgspec.Meta(pattern=r"^\w+$")], dict[str, str]]
    release: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+[\w.+-]*$")]
    level: Level
    config: dict[str, str]
    python: str
    runtime_file: str
    fingerprint: str
    notes: list[str]
    started: list[str] | None = None  # the providers of the InferenceSession, if it loaded
    session: dict[str, str] = {}
    files: dict[str, str] = {}


def sessions_in(folder: Path) -> list[Path]:
    if (folder / MANIFEST).is_file():
        return [folder]
    found = (path.parent for path in folder.glob(f"session-*/{MANIFEST}"))
    return sorted(found, key=lambda path: (len(path.name), path.name))


def is_recording(path: Path) -> bool:
    return path.is_dir() and bool(sessions_in(path))


def used_sessions(folder: Path) -> dict[Path, Recording]:
    sessions = {path: _read_session(path) for path in sessions_in(folder)}
    return {path: session for path, session in sessions.items() if not session.is_idle} or sessions


def left_out_of(folder: Path) -> list[Note]:
    """Notes on the InferenceSessions of the script that a replay of `folder` does not examine."""
    recorded, used = sessions_in(folder), used_sessions(folder)
    notes = []
    if idle := [path.name for path in recorded if path not in used]:
        notes.append(Note("Not examined, since the script never ran them: {sessions}.", sessions=", ".join(idle)))
    if len(recorded) >= MOST_SESSIONS:
        notes.append(Note("Only the first {most} InferenceSessions of a script are recorded.", most=MOST_SESSIONS))
    return notes


def read_recording(folder: Path) -> Recording:
    """`folder` is one InferenceSession's, or a whole recording in which only one was used."""
    used = used_sessions(folder)
    if not used:
        raise BisectError(f"{folder} is not a recording. Make one with `bisect-ort record`.")
    if len(used) > 1:
        choices = ", ".join(f"{path} ({session.model.name})" for path, session in used.items())
        raise BisectError(f"{folder} holds several InferenceSessions. Name one of them: {choices}.")
    return next(iter(used.values()))


def _read_session(folder: Path) -> Recording:
    manifest = _read_manifest(folder / MANIFEST)
    notes = list(map(_as_note, manifest.notes))
    was_forked = (folder / FORKED).exists()
    if was_forked:
        notes.append(Note("Runs in a forked process were not recorded: it must create its own InferenceSession."))
    asked = [name for name in manifest.providers if name != AZURE]
    # The CPU comes last by itself. In any other place it takes nodes from those behind it.
    if asked[-1:] == [CPU.name]:
        asked.pop()
    started = asked if manifest.started is None else [name for name in asked if name in manifest.started]
    provider, *others = started or [CPU.name]
    if len(started) < len(asked):
        failed = ", ".join(name for name in asked if name not in started)
        notes.append(f"The script asked for {failed}, which did not start: it ran on {provider}, as the replay does.")

    settings = [manifest.config, *(manifest.providers.get(name, {}) for name in (provider, *others))]
    is_bound = IO_BINDING in manifest.session
    replayed = [_replayed(given, manifest, folder) for given in settings]
    dropped = [key for given, kept in zip(settings, replayed, strict=True) for key in given if key not in kept]
    config, options, *later = replayed
    if dropped:
        notes.append(f"Options that concern the script's own files or memory are not replayed: {', '.join(dropped)}.")
    if is_bound and not any(CAPTURES_A_GRAPH.search(key) for key in (*options, *config)) and provider != CPU.name:
        notes.append("The script uses an IOBinding. So does the replay, but with its buffers in the CPU's memory.")
    if others:
        config[BEHIND] = msgspec.json.encode(dict(zip(others, later, strict=True))).decode()

    name, python = (
        (provider, manifest.python) if _still_installed(manifest) else (f"{provider}@{manifest.release}", None)
    )
    suspect = TargetSpec(
        name, level=manifest.level, python=python, options=options, config=config, session=manifest.session
    )
    runs = tuple(_inside(folder, name) for name in manifest.runs)
    files = (folder / CARRIED.format(number + 1) for number in range(len(runs)))
    carried = tuple(_decoded(file, Carried) if file.exists() else Carried() for file in files)
    has_loaded = manifest.started is not None
    was_run = bool(runs) or was_forked or any(map(_STOPPED.fullmatch, manifest.notes))
    model = _inside(folder, manifest.model)
    return Recording(model, runs, suspect, tuple(notes), carried, has_loaded, has_loaded and not was_run)


def _replayed(given: dict[str, str], manifest: _Manifest, folder: Path) -> dict[str, str]:
    """The options that a replay gets. Of the files that they name, it reads the recording's copies."""
    kept = {}
    for key, value in given.items():
        if reads_a_file(key) and value in manifest.files:
            kept[key] = str(_inside(folder, manifest.files[value]).absolute())
        elif LIBRARY.search(key):
            # A recording from elsewhere must not choose code to load.
            if _still_installed(manifest):
                kept[key] = value
        elif CAPTURES_A_GRAPH.search(key):
            # A captured graph can be replayed only on the buffers of a binding.
            if IO_BINDING in manifest.session:
                kept[key] = value
        elif not (OF_THE_PROCESS.search(key) or _NAMES_A_PATH.search(key)):
            kept[key] = value
    return kept


def _as_note(text: str) -> str:
    """So that a private result still tells at which run the recording stops."""
    stopped = _STOPPED.fullmatch(text)
    if not stopped:
        return text
    return Note("The recording stops before run {run}: {cause}", run=stopped[1], cause=Quoted(stopped[2]))


def _read_manifest(path: Path) -> _Manifest:
    if not 1 <= (version := _decoded(path, _Version).format) <= FORMAT:
        raise BisectError(f"{path} is in format {version}, and this release reads up to {FORMAT}. Upgrade bisect-ort.")
    return _decoded(path, _Manifest)


def _decoded(path: Path, kind: type[_Content]) -> _Content:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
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
