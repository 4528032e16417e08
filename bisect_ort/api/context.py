"""From a job to an examination that is ready to start, and the clean-up after it."""

import contextlib
import errno
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import psutil

from bisect_ort.api.job import Job, filled_in
from bisect_ort.api.scratch import Scratch, scratch_for
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.read import read_model
from bisect_ort.method.steps import Examination
from bisect_ort.parts.regions.region_parts import RewriteExamination
from bisect_ort.probe.criterion import Criterion, Tolerance
from bisect_ort.probe.limits import coarsest
from bisect_ort.probe.loaded_model import LoadedModel
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Problem
from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import Inputs, generate_inputs, read_inputs
from bisect_ort.tensors.store import Store

# A window is held by the runtime, by its copy in numpy, and on both sides.
_WINDOWS_IN_MEMORY = 4
_DEFAULT_MEMORY = 1 << 30


@dataclass(frozen=True)
class JobContext:
    """`job` is the one asked for, with what a folder given as the model says filled in."""

    job: Job
    examination: Examination
    attempts: Iterable[Inputs]
    scratch: Scratch
    workspace: Workspace


@contextlib.contextmanager
def set_up(job: Job) -> Iterator[JobContext]:
    job, notes = filled_in(job)
    identity = repr((job.model.absolute(), job.suspect_model, job.reference, job.suspect))
    with scratch_for(identity, job.scratch) as scratch, contextlib.ExitStack() as cleanup:
        try:
            workspace, store = Workspace(scratch.folder, job.timeout, job.notify), Store(scratch.folder)
            file = read_model(job.model)
            # The workers import their runtimes while the model and the inputs are read.
            waiting = [connect(job.reference, "reference", workspace)]
            cleanup.callback(_end_unclaimed, waiting)
            waiting.append(connect(job.suspect, "suspect", workspace))
            loaded = LoadedModel.of(file, store)
            del file
            rewritten = job.suspect_model and LoadedModel.of(read_model(job.suspect_model), store)
            graph = loaded.source.graph
            _check_tolerance(job.tolerance, loaded.graph.outputs)
            given = [read_inputs(job.inputs, graph, job.input_options, store)] if job.inputs else None
            targets: list[Target] = []
            while waiting:
                targets.append(waiting.pop(0)())
                cleanup.callback(targets[-1].runner.close)
            memory = job.max_memory or min(psutil.virtual_memory().available // 2, _DEFAULT_MEMORY)
            names = loaded.names() | (rewritten.names() if rewritten else set())
            oracle = Oracle(store, targets[0], names, job.progress, memory // _WINDOWS_IN_MEMORY, job.timeout)
            cleanup.callback(oracle.close)
            if job.max_time is not None:
                timer = threading.Timer(job.max_time, _expire, (oracle, targets))
                cleanup.callback(timer.cancel)
                timer.start()
            criterion = Criterion.of_model(loaded.graph, job.tolerance, coarsest(each.precision for each in targets))
            blank = Problem(loaded.graph, {}, targets[0], targets[1], criterion)
            examination = (
                RewriteExamination(oracle, loaded, blank, rewritten=rewritten)
                if rewritten
                else Examination(oracle, loaded, blank)
            )
            examination.notebook.warnings += notes
            yield JobContext(
                job, examination, given or generate_inputs(graph, job.input_options, store), scratch, workspace
            )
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
