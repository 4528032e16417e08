"""Writes one InferenceSession's folder. It is valid at every moment, since the script may crash at any."""

from __future__ import annotations

import base64
import copy
import hashlib
import importlib
import io
import json
import mmap
import os
import re
import shutil
import socket
import sys
import threading
import zipfile
from pathlib import Path, PureWindowsPath
from typing import Any, Callable

# By name: in the user's script this folder is no package.
_state: Any = importlib.import_module("bisect_ort_state" if not __package__ else f"{__package__}.bisect_ort_state")

FORMAT = 2
MANIFEST = "recording.json"
CARRIED = "carried-{}.json"
# An empty file, since a forked process can't add to the manifest.
FORKED = "forked"
MOST_SESSIONS = 16
# Unless the user says otherwise. A step of a loop takes little room, since its state is not stored.
MOST_RUNS, MOST_STEPS = 20, 256
FOLDER_VARIABLE = "BISECT_ORT_RECORD_FOLDER"
RUNS_VARIABLE = "BISECT_ORT_RECORD_RUNS"
# Options by the form of their names, so that it holds for a provider that we don't know. Addresses meant something
# only in the script's process, and a replay must not write the script's files.
OF_THE_PROCESS = re.compile(
    r"cache|dump|profiling_\w*file|_to_file|compute_stream|user_aux_stream|gpu_external"
    r"|^context$|^ep\.context|context_file"
)
LIBRARY = re.compile(r"(^|_)lib(rary|_)")
_MAY_NAME_A_FILE = re.compile(r"file|_path|config|table")


def reads_a_file(option: str) -> bool:
    """If its value names one. A library is no such file: it needs those beside it."""
    is_library = option == "backend_path" or LIBRARY.search(option)
    return bool(_MAY_NAME_A_FILE.search(option)) and not (is_library or OF_THE_PROCESS.search(option))


def fingerprint(python: str, runtime_file: str) -> str:
    """The same only on the same machine, and only while that runtime stays installed."""
    facts = socket.gethostname(), python, os.lstat(python).st_ctime_ns, os.stat(runtime_file).st_mtime_ns
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def start(model: Any, settings: dict[str, Any], providers: dict[str, Any]) -> Writer | None:
    for number in range(1, MOST_SESSIONS + 1):
        folder = Path(os.environ[FOLDER_VARIABLE], f"session-{number}")
        try:
            folder.mkdir()  # which settles a race between threads or processes
        except FileExistsError:
            continue
        runtime: Any = sys.modules["onnxruntime"]
        manifest = {
            "format": FORMAT,
            "model": _copy_model(model, folder / "model"),
            "providers": {name: {str(k): str(v) for k, v in options.items()} for name, options in providers.items()},
            **copy.deepcopy(settings),
            "release": runtime.__version__,
            "python": sys.executable,
            "runtime_file": runtime.__file__,
            "fingerprint": fingerprint(sys.executable, runtime.__file__),
            "runs": [],
        }
        manifest["files"] = _copy_named_files([manifest["config"], *manifest["providers"].values()], folder)
        return Writer(folder, manifest)
    return None


class Writer:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest
        self.process = os.getpid()
        self.lock = threading.Lock()
        self.closed = False
        self.state, self.whole_runs = _state.Tracker(), 0
        self.runs_of_threads: dict[int, int] = {}
        self._save()

    def started(self, providers: list[str]) -> None:
        self.manifest["started"] = list(providers)
        self._save()

    def add_run(self, feed: Any, session: dict[str, str]) -> None:
        """`session` tells how the script runs it."""
        if os.getpid() != self.process:
            # A forked copy of the InferenceSession has a history of its own.
            (self.folder / FORKED).touch()
            raise ValueError("runs in a forked process are recorded only if it creates its own InferenceSession")
        with self.lock:
            if self.closed:
                return
            self.manifest["session"].update(session)
            try:
                self._write({name: _plain(feed[name]) for name in feed}, len(self.manifest["runs"]) + 1)
            except Exception as error:
                # Later runs without this one would be a history that never happened.
                self.closed = True
                self.manifest["notes"].append(
                    f"The recording stops before run {len(self.manifest['runs']) + 1}: {error}."
                )
            self._save()
            self.runs_of_threads[threading.get_ident()] = len(self.manifest["runs"]) - 1

    def add_outputs(self, read: Callable[[], dict[str, Any]]) -> None:
        """Of the last run of this thread. They are not stored, but may come back as the state of a later run."""
        with self.lock:
            if not self.closed and os.getpid() == self.process:
                self.state.note_outputs(self.runs_of_threads[threading.get_ident()], read())

    def _write(self, feed: dict[str, Any], number: int) -> None:
        state, unchanged = self.state.carried_into(feed)
        self.whole_runs += not state
        most = int(os.environ[RUNS_VARIABLE])
        if number > (most or MOST_STEPS) or self.whole_runs > (most or MOST_RUNS):
            raise ValueError("--max-runs was reached")
        if state:
            (self.folder / CARRIED.format(number)).write_text(json.dumps({"state": state, "unchanged": unchanged}))
        own = {name: value for name, value in feed.items() if name not in state and name not in unchanged}
        self.manifest["runs"].append(_write_run(own, self.folder, number))

    def _save(self) -> None:
        partial = self.folder / f"{MANIFEST}.part"
        partial.write_text(json.dumps(self.manifest, indent=2))
        partial.replace(self.folder / MANIFEST)


def _copy_model(model: Any, folder: Path) -> str:
    """Copied at once, with its external data: scripts often load from a temporary folder."""
    folder.mkdir()
    if isinstance(model, bytes):
        (folder / "model.onnx").write_bytes(model)
        return "model/model.onnx"
    path = Path(model)
    shutil.copyfile(path, folder / path.name)
    for name in ("tokenizer.json", "genai_config.json"):
        if path.with_name(name).is_file():
            shutil.copyfile(path.with_name(name), folder / name)
    homes = {path.parent.resolve(), path.resolve().parent}
    for location in _locations(path):
        written = PureWindowsPath(location)
        source, target = path.parent.joinpath(*written.parts), folder.joinpath(*written.parts)
        inside = not written.anchor and ".." not in written.parts and os.path.isfile(source)
        if inside and homes & set(source.resolve().parents):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    return f"model/{path.name}"


def _copy_named_files(settings: list[dict[str, str]], folder: Path) -> dict[str, str]:
    """The copy of each file that an option names, such as Vitis AI's config_file, by the option's value."""
    copies: dict[str, str] = {}
    for options in settings:
        for option, value in options.items():
            if reads_a_file(option) and value not in copies and os.path.isfile(value):
                copies[value] = f"files/{len(copies) + 1}/{Path(value).name}"
                (folder / copies[value]).parent.mkdir(parents=True)
                shutil.copyfile(value, folder / copies[value])
    return copies


def _locations(path: Path) -> set[str]:
    """The script's environment may lack onnx, so this looks for the encoded entries {key: "location", value: …}."""
    found = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in re.finditer(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])", data):
            length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(match[1]))
            found.add(data[match.end() : match.end() + length].decode(errors="replace"))
    return found


def _plain(value: Any) -> Any:
    if callable(value):
        return value()
    if type(value).__name__ == "OrtValue":
        return value.numpy()
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    # Arrays of objects would be pickled.
    return value.astype(str) if getattr(value, "dtype", None) == "O" else value


def _write_run(feed: dict[str, Any], folder: Path, number: int) -> str:
    """A .npz file, or JSON where there is a sequence, a map or an empty optional."""
    numpy: Any = sys.modules["numpy"]

    def npy(array: Any) -> bytes:
        file = io.BytesIO()
        numpy.save(file, array, allow_pickle=False)
        return file.getvalue()

    def encode(array: Any) -> dict[str, str]:
        return {"polygraphy_class": "ndarray", "array": base64.b64encode(npy(array)).decode()}

    if not all(isinstance(value, numpy.ndarray) for value in feed.values()):
        (folder / f"run-{number}.json").write_text(json.dumps(feed, default=encode))
        return f"run-{number}.json"
    # Not numpy.savez, which takes some names (`file`) for its own arguments.
    with zipfile.ZipFile(folder / f"run-{number}.npz", "w") as archive:
        for name, array in feed.items():
            archive.writestr(f"{name}.npy", npy(array))
    return f"run-{number}.npz"
