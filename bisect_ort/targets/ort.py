"""ONNX Runtime, in a worker process that is reused until something goes wrong in it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bisect_ort.errors import BisectError
from bisect_ort.targets import optimizers
from bisect_ort.targets.failure import Failure, Phase
from bisect_ort.targets.process import CallError, Worker, WorkerDied, WorkerHung, feed_from_wire
from bisect_ort.targets.providers import Provider
from bisect_ort.targets.target import Precision, Runner, Runtime, Settings
from bisect_ort.tensors.store import Feed

START_SECONDS = 300

_LOGGED_ERROR = re.compile(r"\[[EF]:onnxruntime[^\]]*\] *(.*)")
_MOST_LOGGED = 5


class OrtRunner(Runner):
    def __init__(
        self, runtime: Runtime, provider: Provider, worker: Worker, start: Callable[[], Worker], timeout: float
    ) -> None:
        self.runtime, self._provider, self._start, self._timeout = runtime, provider, start, timeout
        self._worker: Worker | None = worker
        self._spoiled = False

    def load(self, model: Path, settings: Settings) -> Failure | None:
        return self._load(model, settings, {})

    def run(self, feed: Feed) -> Feed | Failure:
        outputs = self._call("run", feed=dict(feed))
        return outputs if isinstance(outputs, Failure) else feed_from_wire(outputs)

    def unload(self) -> Mapping[str, str] | None:
        placement = None
        if self._worker:
            try:
                placement = self._worker.call("unload", self._timeout)
            except (CallError, WorkerDied, WorkerHung):
                self._spoiled = True
        # An error can be sticky, as CUDA's are.
        if self._spoiled:
            self.close()
        return placement

    def close(self) -> None:
        worker, self._worker, self._spoiled = self._worker, None, False
        if worker:
            worker.close()

    def precision(self, settings: Settings) -> Precision:
        return self._provider.precision(settings.options)

    def optimizers(self, model: Path, settings: Settings) -> tuple[str, ...]:
        self._load(model, settings, {"log_severity_level": 1})
        log = self._worker.logged() if self._worker else []
        self.unload()
        return optimizers.names(log)

    def _load(self, model: Path, settings: Settings, attributes: Mapping[str, Any]) -> Failure | None:
        if self._worker is None:
            self._worker = self._start()
            describe(self._worker, plugins=False)
        failure: Failure | None = self._call(
            "load",
            model=str(model),
            providers=[(self._provider.name, dict(settings.options))],
            level=settings.level,
            config=dict(settings.config),
            attributes={**self._provider.session_attributes, **attributes},
            disabled_optimizers=settings.disabled_optimizers,
        )
        return failure

    def _call(self, phase: Phase, **arguments: Any) -> Any:
        worker = self._worker
        assert worker
        try:
            return worker.call(phase, self._timeout, **arguments)
        except CallError as error:
            if error.type == "ProviderError":
                cause = " ".join(worker.logged()[-3:])[-500:]
                raise BisectError(f"{self._provider.label} did not start: {error}. {cause}".strip()) from None
            self._spoiled = True
            kind = "load-error" if phase == "load" else "run-error"
            return Failure(kind, phase, str(error), _logged_errors(worker, str(error)))  # type: ignore[arg-type]
        except (WorkerDied, WorkerHung) as error:
            self.close()
            if "SIGKILL" in str(error):
                raise BisectError(
                    f"The {self._provider.label} worker was killed from outside, most likely for lack of memory. "
                    "That is no crash of the runtime: free some memory, or use a smaller input."
                ) from None
            return Failure(
                "crash" if isinstance(error, WorkerDied) else "hang", phase, str(error), _logged_errors(worker)
            )


def describe(worker: Worker, plugins: bool) -> dict[str, Any]:
    """The first call, in which the worker imports its runtime."""
    try:
        facts: dict[str, Any] = worker.call("describe", START_SECONDS, plugins=plugins)
    except (CallError, WorkerDied, WorkerHung) as error:
        worker.close()
        cause = error if isinstance(error, CallError) else " ".join([f"{error}.", *worker.logged()[-1:]])
        raise BisectError(
            f"Can't start onnxruntime: {cause}. Name an interpreter that has it, or a release, as in cpu@latest."
        ) from None
    return facts


def _logged_errors(worker: Worker, message: str = "") -> tuple[str, ...]:
    errors = (match[1].strip() for line in worker.logged() if (match := _LOGGED_ERROR.search(line)))
    return tuple(dict.fromkeys(error for error in errors if error not in message))[:_MOST_LOGGED]
