"""The third opinion: `onnx.reference`, in a worker so that it can be stopped."""

import sys
from pathlib import Path

from bisect_ort.targets.process import CallError, Worker, WorkerDied, WorkerHung, feed_from_wire
from bisect_ort.tensors.store import Feed

_SECONDS = 20


class Referee:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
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

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
