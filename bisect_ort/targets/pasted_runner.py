"""A target as the user gets it: the lines of a workaround, run in a fresh process of the target's own Python."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import save
from bisect_ort.targets.failure import Failure, Phase
from bisect_ort.targets.ort_errors import failure_of
from bisect_ort.targets.process import START_SECONDS, CallError, Worker, WorkerDied, WorkerHung, feed_from_wire
from bisect_ort.targets.target import Precision, Runner, Settings
from bisect_ort.tensors.store import Feed, Store


@dataclass(frozen=True)
class Lines:
    """They load the file called `model`, or else stages that give the `outputs`.

    `files` are the models that the lines name: a graph is written as it is handed over, and a path is read in place.
    If there are none, `model` is whatever the runner is asked to load.
    """

    python: str
    model: str
    files: Mapping[str, Graph | Path]
    outputs: Sequence[str] = ()

    def digest(self) -> str:
        models = (bytes(each) if isinstance(each, Path) else each.serialized for each in self.files.values())
        return hashlib.sha256(b"".join([ascii(self.python).encode(), *models])).hexdigest()


class PastedRunner(Runner):
    def __init__(self, plain: Runner, lines: Lines, store: Store) -> None:
        # The runtime is part of a probe's key, so no other runner's answer passes for one of these lines.
        self.runtime = replace(plain.runtime, details={**plain.runtime.details, "lines": lines.digest()})
        self.capabilities = plain.capabilities
        self._plain, self._lines, self._store = plain, lines, store
        self._folder = store.folder / "pasted"
        self._worker: Worker | None = None

    def precision(self, settings: Settings) -> Precision:
        return self._plain.precision(settings)

    def load(self, model: Path, settings: Settings) -> Failure | None:
        self.close()
        files = {name: self._as_file(name, each) for name, each in self._lines.files.items()}
        return self._paste(files or {self._lines.model: model}, settings)

    def run(self, feed: Feed) -> Feed | Failure:
        outputs = self._call("run", "run", feed=dict(feed))
        return outputs if isinstance(outputs, Failure) else feed_from_wire(outputs)

    def load_stage(self, model: Path, settings: Settings, on_cpu: bool) -> Failure | None:
        """A loop with other findings healed is in pieces, and the lines load each of them."""
        failure: Failure | None = self._paste({self._lines.model: model}, settings)
        return failure or self._call("load", "keep_as_stage")

    def run_stage(self, number: int, feed: Feed) -> Feed | Failure:
        outputs = self._call("run", "run_stage", number=number, feed=dict(feed))
        return outputs if isinstance(outputs, Failure) else feed_from_wire(outputs)

    def unload(self) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _as_file(self, name: str, model: Graph | Path) -> Path:
        if isinstance(model, Path):
            return model
        self._folder.mkdir(exist_ok=True)
        save(model.proto, self._folder / name, self._store)
        return self._folder / name

    def _paste(self, files: Mapping[str, Path], settings: Settings) -> Failure | None:
        python, setup = self._lines.python, self._plain.setup_code(settings)
        assert setup
        if self._worker:
            python = python.replace("\n".join(setup.once), "")
        else:
            self._worker, self._timeout = self._plain.start_beside("pasted_lines", settings)
        failure: Failure | None = None
        for name, path in files.items():
            failure = failure or self._call("load", "place", file=name, model=str(path))
        provider, outputs = self.runtime.provider, self._lines.outputs
        return failure or self._call("load", "paste", lines=python, provider=provider, outputs=outputs)

    def _call(self, phase: Phase, call: str, **arguments: Any) -> Any:
        assert self._worker
        # Stages take the time of a load each.
        seconds = self._timeout * max(len(self._lines.files), 1) if self._worker.called else START_SECONDS
        try:
            return self._worker.call(call, seconds, **arguments)
        except CallError as error:
            return failure_of(phase, str(error))
        except (WorkerDied, WorkerHung) as error:
            return Failure("crash" if isinstance(error, WorkerDied) else "hang", phase, str(error))
