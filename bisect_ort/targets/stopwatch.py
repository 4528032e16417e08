"""What a model costs on a target, measured inside a process of the target's own Python."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note
from bisect_ort.targets.ort_errors import failure_of
from bisect_ort.targets.process import START_SECONDS, CallError, Worker, WorkerDied, WorkerHung, feed_from_wire
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import Feed

_MODEL = "measured.onnx"
_PROFILING = (
    "options.enable_profiling, options.profile_file_prefix = True, os.path.join(folder, 'profile')",
    "options.optimized_model_filepath = os.path.join(folder, 'optimized.onnx')",
    "options.add_session_config_entry('session.optimized_model_external_initializers_file_name', 'weights')",
)


class NotMeasured(BisectError):
    """The model failed."""


@dataclass(frozen=True)
class Sample:
    """One session. `plain_seconds` is what all of it would have taken with one run of each feed.

    It `is_crowded` if its threads lacked cores, so that its times are not those of an idle machine.
    """

    run_seconds: float
    load_seconds: float
    peak_bytes: int
    is_crowded: bool = False
    plain_seconds: float = 0.0
    outputs: Sequence[Feed] = ()


@dataclass(frozen=True)
class Kernel:
    """A node of the optimized model as it ran. `type` is that of its first input.

    `peak_bytes` is the most that its provider's allocator had in use until then, and 0 where the runtime doesn't tell.
    """

    seconds: float
    provider: str
    type: str
    peak_bytes: int


class Stopwatch:
    def __init__(self, target: Target) -> None:
        setup = target.runner.setup_code(target.settings)
        assert setup
        self._target, self._setup = target, setup
        self._worker: Worker | None = None

    def sample(self, model: Path, feeds: Sequence[Feed], fresh: bool, keep_outputs: bool = False) -> Sample:
        """Only a `fresh` process shows the peak, and what the first load of a program costs."""
        if fresh:
            self.close()
        started = time.monotonic()
        reply = self._call("measure", model, feeds, (), keep_outputs=keep_outputs)
        plain = time.monotonic() - started - reply.pop("repeated_seconds")
        outputs = [feed_from_wire(each) for each in reply.pop("outputs")]
        if fresh:
            self.close()
        return Sample(**reply, plain_seconds=plain, outputs=outputs)

    def profile(self, model: Path, feeds: Sequence[Feed]) -> tuple[GraphProto, Mapping[str, Kernel]]:
        """Raises NotMeasured where a provider compiles nodes, since the runtime can't write such a graph."""
        reply = self._call("profile", model, feeds, _PROFILING)
        assert self._worker
        optimized = ModelProto.FromString((self._worker.folder / reply["model"]["file"]).read_bytes())
        return optimized.graph, {name: Kernel(**facts) for name, facts in reply["kernels"].items()}

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _call(self, call: str, model: Path, feeds: Sequence[Feed], options: Sequence[str], **arguments: Any) -> Any:
        setup, runtime = replace(self._setup, options=[*self._setup.options, *options]), self._target.runtime
        if self._worker:
            setup = replace(setup, once=())
        else:
            self._worker, self._timeout = self._target.runner.start_beside("stopwatch", self._target.settings)
        try:
            self._worker.call("place", START_SECONDS, file=_MODEL, model=str(model))
            # The limit is for one load or run.
            seconds = self._timeout * (1 + 5 * len(feeds))
            arguments |= {"lines": setup.script(_MODEL), "provider": runtime.provider, "feeds": list(map(dict, feeds))}
            return self._worker.call(call, seconds, **arguments)
        except (CallError, WorkerDied, WorkerHung) as error:
            self.close()
            message = failure_of("run", str(error)).quoted
            raise NotMeasured(Note("It can't be timed on {it}: {why}", it=runtime.label, why=message)) from None
