"""From a job to an examination that is ready to start, and the clean-up after it."""

import contextlib
import errno
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import psutil

from bisect_ort.api.job import Job, filled_in
from bisect_ort.api.scratch import Scratch, scratch_for
from bisect_ort.diagnosis.method import Examination
from bisect_ort.diagnosis.probing.criterion import Criterion, Tolerance
from bisect_ort.diagnosis.probing.limits import coarsest
from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Problem
from bisect_ort.diagnosis.subject import Subject
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.read import read_model
from bisect_ort.rewrite.examination import RewriteExamination
from bisect_ort.targets.connect import Host, connect
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import Inputs, generate_inputs, read_inputs
from bisect_ort.tensors.store import Store

# A window is held by the runtime, by its copy in numpy, and on both sides.
_WINDOWS_IN_MEMORY = 4
_DEFAULT_MEMORY = 1 << 30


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
    job, notes = filled_in(job)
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
            oracle = Oracle(store, targets[0], names, job.progress, memory // _WINDOWS_IN_MEMORY, job.timeout)
            cleanup.callback(oracle.close)
            if job.max_time is not None:
                timer = threading.Timer(job.max_time, _expire, (oracle, targets))
                cleanup.callback(timer.cancel)
                timer.start()
            criterion = Criterion.of_model(subject.graph, job.tolerance, coarsest(each.precision for each in targets))
            blank = Problem(subject.graph, {}, targets[0], targets[1], criterion)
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
