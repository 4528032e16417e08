"""From what the user asked for to an examination that is ready to start, and the clean-up after it."""

import contextlib
import errno
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import psutil
from numpy.typing import ArrayLike

from bisect_ort.api.scratch import Scratch, scratch_for
from bisect_ort.diagnosis.events import Notice, Progress
from bisect_ort.diagnosis.limits import Tolerance
from bisect_ort.diagnosis.method import Examination
from bisect_ort.diagnosis.oracle import Oracle
from bisect_ort.diagnosis.problem import Problem
from bisect_ort.diagnosis.subject import Subject
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.read import read_model
from bisect_ort.recording import is_recording, read_recording
from bisect_ort.rewrite.examination import RewriteExamination
from bisect_ort.targets.connect import Host, connect
from bisect_ort.targets.spec import TargetSpec, overlaid
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import InputOptions, Inputs, generate_inputs, read_inputs
from bisect_ort.tensors.store import Store

Given: TypeAlias = str | Path | Mapping[str, ArrayLike]

# A window is held by the runtime, by its copy in numpy, and on both sides.
_WINDOWS_IN_MEMORY = 4
_DEFAULT_MEMORY = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Job:
    model: Path
    suspect_model: Path | None = None
    inputs: Sequence[Given] = ()
    input_options: InputOptions = field(default_factory=InputOptions)
    reference: TargetSpec = field(default_factory=TargetSpec)
    suspect: TargetSpec = field(default_factory=TargetSpec)
    tolerance: Tolerance = field(default_factory=Tolerance)
    timeout: float = 300
    max_time: float | None = None
    max_memory: int | None = None
    scratch: Path | None = None
    progress: Progress = lambda event: None

    @property
    def files(self) -> list[Path]:
        return [
            Path(given) for given in (self.model, self.suspect_model, *self.inputs) if isinstance(given, str | Path)
        ]

    def notify(self, text: str) -> None:
        self.progress(Notice(text))


@dataclass(frozen=True)
class Bench:
    """`job` is the one asked for, with what a folder given as the model says filled in."""

    job: Job
    examination: Examination
    attempts: Iterable[Inputs]
    scratch: Scratch
    host: Host


@contextlib.contextmanager
def set_up(job: Job) -> Iterator[Bench]:
    job, notes = _unpacked(job)
    if job.suspect_model:
        job = _on_one_target(job)
    identity = repr((job.model.absolute(), job.suspect_model, job.reference, job.suspect))
    with scratch_for(identity, job.scratch) as scratch, contextlib.ExitStack() as cleanup:
        try:
            host, store = Host(scratch.folder, job.timeout, job.notify), Store(scratch.folder)
            file = read_model(job.model)
            # The workers import their runtimes while the model and the inputs are read.
            waiting = [connect(job.reference, "reference", host)]
            cleanup.callback(_end_unclaimed, waiting)
            waiting.append(connect(job.suspect, "suspect", host))
            subject = Subject.of(file, store)
            del file
            rewritten = job.suspect_model and Subject.of(read_model(job.suspect_model), store)
            graph = subject.source.graph
            _check_tolerance(job.tolerance, subject.graph.outputs)
            given = [read_inputs(job.inputs, graph, job.input_options, store)] if job.inputs else None
            targets: list[Target] = []
            while waiting:
                targets.append(waiting.pop(0)())
                cleanup.callback(targets[-1].runner.close)
            memory = job.max_memory or min(psutil.virtual_memory().available // 2, _DEFAULT_MEMORY)
            names = subject.names() | (rewritten.names() if rewritten else set())
            oracle = Oracle(store, targets[0], names, job.progress, memory // _WINDOWS_IN_MEMORY)
            cleanup.callback(oracle.close)
            if job.max_time is not None:
                timer = threading.Timer(job.max_time, _expire, (oracle, targets))
                cleanup.callback(timer.cancel)
                timer.start()
            blank = Problem(subject.graph, {}, targets[0], targets[1], job.tolerance)
            examination = (
                RewriteExamination(oracle, subject, blank, rewritten=rewritten)
                if rewritten
                else Examination(oracle, subject, blank)
            )
            examination.notebook.warnings += notes
            yield Bench(job, examination, given or generate_inputs(graph, job.input_options, store), scratch, host)
        except ConnectionLost:
            scratch.keep = True
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise BisectError(
                f"{scratch.folder.parent} is full. Free some space, or name another with --scratch."
            ) from error


def _unpacked(job: Job) -> tuple[Job, Sequence[str]]:
    """A recording or a repro folder brings its own model and inputs. What the user names besides wins."""
    if is_recording(job.model):
        recording = read_recording(job.model)
        asked, recorded = job.suspect, recording.suspect
        if asked.name is None:
            name = recorded.name.partition("@")[0] if asked.python and recorded.name else recorded.name
            asked = overlaid(replace(recorded, name=name), asked)
        return replace(
            job, model=recording.model, inputs=job.inputs or recording.inputs, suspect=asked
        ), recording.notes
    if (job.model / "model.onnx").is_file():
        runs = sorted(job.model.glob("test_data_set_*"), key=lambda path: (len(path.name), path.name))
        return replace(job, model=job.model / "model.onnx", inputs=job.inputs or runs), ()
    return job, ()


def _on_one_target(job: Job) -> Job:
    """Unless both sides are named, what is said of one holds for the other, so that only the models differ."""
    if job.reference.name and job.suspect.name:
        return job
    default, reference, suspect = TargetSpec("cpu", level="all"), job.reference, job.suspect
    return replace(job, reference=overlaid(default, suspect, reference), suspect=overlaid(default, reference, suspect))


def _check_tolerance(tolerance: Tolerance, outputs: Sequence[str]) -> None:
    for name, value in (*tolerance.rtol.items(), *tolerance.atol.items()):
        if name and name not in outputs:
            raise BisectError(f"A tolerance is given for {name}, which is no output. There are: {', '.join(outputs)}.")
        if not value >= 0:
            raise BisectError(f"A tolerance must be 0 or more, and {value} is not.")


def _end_unclaimed(waiting: Iterable[Callable[[], Target]]) -> None:
    for ready in waiting:
        with contextlib.suppress(BisectError, OSError):
            ready().runner.close()


def _expire(oracle: Oracle, targets: Iterable[Target]) -> None:
    oracle.expired.set()
    for target in targets:
        target.runner.close()
