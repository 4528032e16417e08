"""The third opinion: `onnx.reference`, in a worker so that it can be stopped, or else a newer ONNX Runtime."""

import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

from bisect_ort.targets.failure import Failure
from bisect_ort.targets.process import CallError, Worker, WorkerDied, WorkerHung, feed_from_wire
from bisect_ort.targets.target import Capabilities, Runner, Runtime, Settings, Target
from bisect_ort.tensors.store import Feed

_SECONDS = 20


@dataclass(frozen=True)
class Opinion:
    """That of the CPU of the `newer` release, or else that of `onnx.reference`."""

    result: Feed | Failure
    newer: Target | None = None


class Referee:
    """`newer` starts a release that is newer than those compared, if one is at hand."""

    def __init__(self, folder: Path, newer: Callable[[], Target | None] = lambda: None) -> None:
        self._folder, self._newer = folder, newer
        self._worker: Worker | None = None

    def start(self) -> Worker:
        if self._worker is None:
            self._worker = Worker(Path(sys.executable), "onnx_reference", self._folder, self._folder / "referee.log")
        return self._worker

    def evaluate(self, model: Path, feed: Feed) -> Feed | None:
        """None if it lacks an operator, fails or is too slow."""
        try:
            return feed_from_wire(self.start().call("evaluate", _SECONDS, model=str(model), feed=dict(feed)))
        except (WorkerDied, WorkerHung):
            self.close()
        except CallError:
            pass
        return None

    def opinion(self, model: Path, feed: Feed) -> Opinion | None:
        values = self.evaluate(model, feed)
        return self.newer_opinion(model, feed) if values is None else Opinion(values)

    def newer_opinion(self, model: Path, feed: Feed) -> Opinion | None:
        newer = self._newer()
        if newer is None:
            return None
        result = newer.runner.load(model, newer.settings) or newer.runner.run(feed)
        newer.runner.unload()
        return Opinion(result, newer)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


class RefereeRunner(Runner):
    """`onnx.reference` as the reference of a search, where no runtime is right."""

    capabilities = Capabilities(levels=False, state=False, placement=False, timing=False, releases=False)

    def __init__(self, referee: Referee) -> None:
        self._referee, self._model = referee, Path()
        machine = platform.python_version(), platform.system(), platform.release(), platform.machine()
        self.runtime = Runtime("onnx.reference", "onnx.reference", "onnx", onnx.__version__, onnx.__file__, *machine)

    def load(self, model: Path, settings: Settings) -> None:
        self._model = model

    def run(self, feed: Feed) -> Feed | Failure:
        return self._referee.evaluate(self._model, feed) or Failure("run-error", "run", "onnx.reference gave no result")

    def unload(self) -> None:
        pass

    def close(self) -> None:
        self._referee.close()
