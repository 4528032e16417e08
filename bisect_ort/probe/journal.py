"""The outcome of every session, also on disk, so that an interrupted diagnosis goes on where it stopped."""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bisect_ort.probe.problem import Deployment, Outcome, Session
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.process import feed_from_wire
from bisect_ort.tensors.store import tensors_in

# These differ from one shell to the next, and mean nothing to a runtime.
_OF_THE_TERMINAL = re.compile(r"_$|OLDPWD|SHLVL|COLUMNS|LINES|WINDOWID|SSH_|TMUX|STY|WT_|VSCODE_|\w*TERM|\w*SESSION")


@dataclass
class _Line:
    key: str
    load_failure: Failure | None
    results: dict[int, tuple[Failure | None, dict[str, Any]]]
    placement: dict[str, str] | None
    seconds: float


def key_of(deployment: Deployment, session: Session, *more: object) -> str:
    """Tensors and weights are named by their content, so a changed model, input or target gives another key."""
    runtime, settings = deployment.runtime, deployment.settings
    named = (runtime.library, *runtime.companions, *settings.options.values(), *settings.config.values())
    changed = [os.stat(path).st_mtime_ns for path in named if os.path.isfile(path)]
    form = bool(deployment.stand_in), ascii(deployment.file), deployment.ports and deployment.ports.outline
    question = msgspec.json.encode(
        [runtime, settings, changed, list(session.feeds.items()), session.loop, form, ascii(deployment.view), more],
        order="deterministic",
    )
    stages = b"".join(
        stage.graph.serialized + ascii((stage.on_cpu, stage.only_if)).encode() for stage in deployment.stages
    )
    return hashlib.sha256(deployment.as_run.serialized + stages + question).hexdigest()


class Journal(dict[str, Outcome]):
    """An earlier job's answers are kept apart, and trusted only by `resume`."""

    def __init__(self, folder: Path, timeout: float) -> None:
        environment = sorted(item for item in os.environ.items() if not _OF_THE_TERMINAL.match(item[0]))
        circumstances = hashlib.sha256(ascii((timeout, environment)).encode()).hexdigest()
        self._path, self._lock = folder / f"journal-{circumstances[:16]}", threading.Lock()
        self._earlier: dict[str, Outcome] = {}
        self._path.touch()
        for text in self._path.read_bytes().splitlines():
            # The last line is cut short if the tool was killed while it wrote.
            with contextlib.suppress(msgspec.DecodeError):
                line = msgspec.json.decode(text, type=_Line)
                results = {run: failure or feed_from_wire(values) for run, (failure, values) in line.results.items()}
                outcome = Outcome(line.load_failure, results, line.placement, line.seconds)
                if _has_its_files(outcome, folder):
                    self._earlier.setdefault(line.key, outcome)

    def resume(self, names: Collection[str]) -> None:
        """Takes the earlier answers over, if the sessions run so far ended as they did then.

        A driver or a program can change without any trace in the keys.
        """
        earlier, self._earlier = self._earlier, {}
        repeated = self.keys() & earlier.keys()
        if repeated and all(_gist(self[key], names) == _gist(earlier[key], names) for key in repeated):
            self.update({**earlier, **self})
        elif earlier:
            self._path.write_bytes(b"")
            for key, outcome in list(self.items()):
                self.add(key, outcome)

    def add(self, key: str, outcome: Outcome) -> None:
        self[key] = outcome
        results: dict[int, tuple[Failure | None, dict[str, Any]]] = {}
        for run, result in outcome.results.items():
            results[run] = (result, {}) if isinstance(result, Failure) else (None, dict(result))
        placement = None if outcome.placement is None else dict(outcome.placement)
        line = _Line(key, outcome.load_failure, results, placement, outcome.seconds)
        with self._lock, self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(line))


def _has_its_files(outcome: Outcome, folder: Path) -> bool:
    """Most of a large trace is not kept."""
    values = (value for results in outcome.outputs.values() for value in results.values())
    return all((folder / tensor.file).exists() for tensor in tensors_in(tuple(values)))


def _gist(outcome: Outcome, names: Collection[str]) -> list[object]:
    results = (outcome.load_failure, *outcome.results.values())
    return [result.signature(names) if isinstance(result, Failure) else result for result in results]
