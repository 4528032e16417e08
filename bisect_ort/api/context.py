"""What `run`, `trace` and `versions` share: a job's set-up, the method, its result, and the clean-up."""

import contextlib
import errno
import functools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from bisect_ort.api.choose_kind import choose_kind
from bisect_ort.api.filling_in import filled_in
from bisect_ort.api.given_inputs import Targets, given_inputs
from bisect_ort.api.job import Job
from bisect_ort.api.scratch import Scratch, scratch_for
from bisect_ort.api.time_limit import TimeLimit
from bisect_ort.describe.assemble import assemble, worded
from bisect_ort.describe.dataset import with_dataset
from bisect_ort.describe.loop import with_steps
from bisect_ort.describe.own_file import with_file_fault
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.read import read_model
from bisect_ort.method.examine import examine
from bisect_ort.method.kind import Kind
from bisect_ort.method.partial import PartialResult
from bisect_ort.probe import LoadedModel, Oracle, Problem, Tolerance
from bisect_ort.probe.events import Event, Progress
from bisect_ort.probe.journal import Journal
from bisect_ort.redact import redact
from bisect_ort.remedies.handed_over import with_working_lines
from bisect_ort.result import Diagnosis
from bisect_ort.targets.binding import sharing_buffers
from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.installs.newest import newest_beyond
from bisect_ort.targets.pytorch import edges_of
from bisect_ort.targets.referee import Referee
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.targets.target import Runner, Starting, Target
from bisect_ort.tensors.inputs import Inputs, generate_inputs
from bisect_ort.tensors.store import Feed, Store

# A window of a trace is held by the runtime, by its copy in numpy, and on both sides.
_WINDOWS_IN_MEMORY = 4
_DEFAULT_MEMORY = 1 << 30


@dataclass(frozen=True)
class JobContext:
    """`job` is the one asked for, with what a folder given as the model says filled in."""

    job: Job
    kind: Kind
    oracle: Oracle
    partial: PartialResult
    attempts: Iterable[Inputs]
    scratch: Scratch
    workspace: Workspace
    started: float

    def with_problem(self, problem: Problem) -> "JobContext":
        """The same job from its start, on other targets."""
        partial = PartialResult(self.kind.original, problem)
        return replace(self, partial=partial, oracle=replace(self.oracle, progress=_telling(partial, self.job)))

    def examine(self, expected: Feed | None = None) -> None:
        examine(self.oracle, self.kind, self.partial.problem, self.attempts, expected)

    def diagnosis(self, staged: Path | None) -> Diagnosis:
        oracle, partial = self.oracle, self.partial
        diagnosis = assemble(oracle, partial, time.monotonic() - self.started)
        diagnosis = with_steps(diagnosis, oracle.store, partial.confirmed, self.job.model)
        diagnosis = with_dataset(diagnosis, oracle, partial.confirmed)
        diagnosis = self.kind.describe(diagnosis, oracle, partial, staged)
        diagnosis = with_file_fault(diagnosis, oracle, partial, staged)
        return with_working_lines(diagnosis, oracle, partial, staged)

    def finished(self, diagnosis: Diagnosis, private: bool) -> Diagnosis:
        """The last step: each note becomes plain text, with or without what is private."""
        if private:
            diagnosis = redact(diagnosis, self.job.censor)
        return worded(diagnosis)


@contextlib.contextmanager
def set_up(job: Job) -> Iterator[JobContext]:
    started = time.monotonic()
    job, notes = filled_in(job)
    identity = repr((job.model.absolute(), job.suspect_model, job.convert, job.reference, job.suspect))
    with scratch_for(identity, job.scratch) as scratch, contextlib.ExitStack() as cleanup:
        try:
            yield _context(job, notes, scratch, cleanup, started)
        except ConnectionLost:
            scratch.keep = True
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise BisectError(
                f"{scratch.folder.parent} is full. Free some space, or name another with --scratch."
            ) from error


def _context(
    job: Job, notes: Sequence[str], scratch: Scratch, cleanup: contextlib.ExitStack, started: float
) -> JobContext:
    workspace, store = Workspace(scratch.folder, job.timeout, job.notify, job.max_memory or 0), Store(scratch.folder)
    file = read_model(job.model)
    if job.has_pytorch:
        workspace = replace(workspace, edges=edges_of(file.proto.graph))
    # The workers import their runtimes while the model and the inputs are read.
    waiting = [connect(job.reference, "reference", workspace)]
    cleanup.callback(_cancel, waiting)
    waiting.append(connect(job.suspect, "suspect", workspace))
    loaded = LoadedModel.of(file, store)
    del file
    _check_tolerance(job.tolerance, loaded.graph.outputs)
    limit = TimeLimit(job.max_time)
    cleanup.callback(limit.cancel)
    references: set[Runner] = set()

    def ready(starting: Starting) -> Target:
        target = starting()
        cleanup.callback(target.runner.close)
        limit.ends(target.runner.close)
        return target

    @functools.cache
    def on_cpu() -> Target:
        target = ready(connect(TargetSpec("cpu"), "reference", workspace))
        references.add(target.runner)
        return target

    @functools.cache
    def newer() -> Target | None:
        name = newest_beyond([reference.runtime, suspect.runtime])
        if name is None:
            return None
        target = ready(connect(TargetSpec(name), "reference", workspace))
        references.add(target.runner)
        return target

    @functools.cache
    def sides() -> tuple[Target, Target]:
        return ready(waiting.pop(0)), ready(waiting.pop(0))

    given = given_inputs(job, loaded.source.graph, store, Targets(sides, on_cpu))
    kind = choose_kind(job, loaded, given, store, on_cpu, cleanup, limit)
    reference, suspect = sides()
    if given and given.generation and given.generation.shares_buffers:
        reference, suspect = sharing_buffers(reference), sharing_buffers(suspect)
    references.add(reference.runner)
    problem = kind.problem(Problem.of_model(kind.original.graph, reference, suspect, job.tolerance))
    partial = PartialResult(kind.original, problem, [*notes, *kind.notes])
    memory = job.max_memory or min(psutil.virtual_memory().available // 2, _DEFAULT_MEMORY)
    oracle = Oracle(
        store,
        Journal(store.folder, job.timeout),
        references,
        Referee(store.folder, newer),
        names=kind.original.names() | kind.of_suspect.names(),
        progress=_telling(partial, job),
        trace_bytes=memory // _WINDOWS_IN_MEMORY,
        alone=job.alone,
        expired=limit.expired,
    )
    cleanup.callback(oracle.close)
    attempts = [given] if given else generate_inputs(loaded.source.graph, job.input_options, store, kind.sizes)
    return JobContext(job, kind, oracle, partial, attempts, scratch, workspace, started)


def _telling(partial: PartialResult, job: Job) -> Progress:
    def tell(event: Event) -> None:
        partial.take(event)
        job.progress(event)

    return tell


def _check_tolerance(tolerance: Tolerance, outputs: Sequence[str]) -> None:
    if tolerance.metric and not 0 <= tolerance.metric.max_drop < math.inf:
        raise BisectError(f"--max-drop must be 0 or more, and {tolerance.metric.max_drop} is not.")
    for name, value in (*tolerance.rtol.items(), *tolerance.atol.items()):
        if name and name not in outputs:
            raise BisectError(f"A tolerance is given for {name}, which is no output. There are: {', '.join(outputs)}.")
        if not value >= 0:
            raise BisectError(f"A tolerance must be 0 or more, and {value} is not.")


def _cancel(waiting: Iterable[Starting]) -> None:
    for each in waiting:
        each.cancel()
