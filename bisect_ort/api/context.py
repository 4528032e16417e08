"""What `run`, `trace` and `versions` share: a job's set-up, the method, its result, and the clean-up."""

import contextlib
import errno
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from bisect_ort.api.given_inputs import given_inputs
from bisect_ort.api.job import Job, filled_in
from bisect_ort.api.scratch import Scratch, scratch_for
from bisect_ort.api.second_model import SecondModel, second_model
from bisect_ort.api.time_limit import TimeLimit
from bisect_ort.describe.assemble import assemble, worded
from bisect_ort.describe.conversion import with_conversion
from bisect_ort.describe.dataset import with_dataset
from bisect_ort.describe.own_file import with_file_fault
from bisect_ort.describe.steps import with_steps
from bisect_ort.describe.two_models import with_rewrite
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.read import read_model
from bisect_ort.method.locate_all import locate_all
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.prove import Proof
from bisect_ort.method.steps import examine
from bisect_ort.parts.conversion.kept_parts import search_conversion
from bisect_ort.parts.loop_parts import search_loop
from bisect_ort.parts.modules.module_parts import search_export
from bisect_ort.parts.nodes.node_parts import NodeParts
from bisect_ort.probe import LoadedModel, Observation, Oracle, Problem, Tolerance
from bisect_ort.probe.journal import Journal
from bisect_ort.redact import redact
from bisect_ort.remedies.handed_over import with_working_lines
from bisect_ort.result import Diagnosis, Finding
from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.pytorch import TorchRunner
from bisect_ort.targets.referee import Referee
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.targets.target import Starting, Target
from bisect_ort.tensors.inputs import Inputs, generate_inputs
from bisect_ort.tensors.store import Feed, Store

# A window of a trace is held by the runtime, by its copy in numpy, and on both sides.
_WINDOWS_IN_MEMORY = 4
_DEFAULT_MEMORY = 1 << 30


@dataclass(frozen=True)
class JobContext:
    """`job` is the one asked for, with what a folder given as the model says filled in."""

    job: Job
    oracle: Oracle
    partial: PartialResult
    attempts: Iterable[Inputs]
    second: SecondModel | None
    scratch: Scratch
    workspace: Workspace
    started: float
    on_cpu: Callable[[], Target]

    def examine(self, expected: Feed | None = None) -> None:
        of_suspect = self.second.models.rewritten if self.second else self.partial.loaded
        examine(self.oracle, self.attempts, self._search, self.partial, expected, of_suspect)
        search, confirmed = self.second and self.second.search, self.partial.confirmed
        # A conversion that agrees is handed over too.
        if search and confirmed and not search.has_begun:
            search.run(self.oracle, confirmed.problem, confirmed.seen, self.partial)

    def diagnosis(self, findings: Iterable[Finding], staged: Path | None) -> Diagnosis:
        second, partial = self.second, self.partial
        diagnosis = assemble(self.oracle, partial, findings, time.monotonic() - self.started)
        diagnosis = with_steps(diagnosis, self.oracle.store, partial, self.job.model)
        if second:
            diagnosis = with_rewrite(diagnosis, second.models, partial, staged)
        if second and second.search:
            diagnosis = with_conversion(diagnosis, second.search, partial, staged)
        cured, is_blind = second.cure(partial) if second and diagnosis.workarounds else (None, False)
        diagnosis = with_dataset(diagnosis, self.oracle, partial, cured, is_blind)
        diagnosis = with_file_fault(diagnosis, self.oracle, partial, staged)
        return with_working_lines(diagnosis, self.oracle, partial, staged)

    def finished(self, diagnosis: Diagnosis, private: bool) -> Diagnosis:
        """The last step: each note becomes plain text, with or without what is private."""
        if private:
            diagnosis = redact(diagnosis, self.job.censor)
        return worded(diagnosis)

    def _search(self, oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult) -> Proof:
        if not problem.reference.runner.capabilities.cuts:
            return search_export(self.on_cpu(), oracle, problem, seen, partial)
        if problem.session.loop and not self.second:
            return search_loop(oracle, problem, seen, partial)
        if self.second and self.second.search:
            return search_conversion(self.second.search, oracle, problem, seen, partial)
        make_parts = self.second.models.make_parts if self.second else NodeParts.of
        return locate_all(make_parts(oracle, problem, seen, partial), partial)


@contextlib.contextmanager
def set_up(job: Job) -> Iterator[JobContext]:
    started = time.monotonic()
    job, notes = filled_in(job)
    identity = repr((job.model.absolute(), job.suspect_model, job.convert, job.reference, job.suspect))
    with scratch_for(identity, job.scratch) as scratch, contextlib.ExitStack() as cleanup:
        try:
            workspace, store = (
                Workspace(scratch.folder, job.timeout, job.notify, job.max_memory or 0),
                Store(scratch.folder),
            )
            file = read_model(job.model)
            # The workers import their runtimes while the model and the inputs are read.
            waiting = [connect(job.reference, "reference", workspace)]
            cleanup.callback(_cancel, waiting)
            waiting.append(connect(job.suspect, "suspect", workspace))
            loaded = LoadedModel.of(file, store)
            del file
            graph = loaded.source.graph
            _check_tolerance(job.tolerance, loaded.graph.outputs)
            given = given_inputs(job, graph, store)
            limit = TimeLimit(job.max_time)
            cleanup.callback(limit.cancel)
            on_cpu = functools.cache(functools.partial(_start_cpu, workspace, cleanup))
            second = second_model(job, loaded, given, store, on_cpu, cleanup, limit)
            loaded, notes = (second.original, [*notes, *second.notes]) if second else (loaded, notes)
            tolerance = job.tolerance
            if tolerance.metric and given:
                tolerance = replace(tolerance, metric=replace(tolerance.metric, samples=given.samples))
            targets: list[Target] = []
            while waiting:
                targets.append(waiting.pop(0)())
                cleanup.callback(targets[-1].runner.close)
                limit.ends(targets[-1].runner.close)
            if isinstance(targets[0].runner, TorchRunner):
                targets[0].runner.stand_for(loaded.graph)
            memory = job.max_memory or min(psutil.virtual_memory().available // 2, _DEFAULT_MEMORY)
            names = loaded.names() | (second.models.rewritten.names() if second else set())
            journal = Journal(store.folder, job.timeout)
            trace_bytes = memory // _WINDOWS_IN_MEMORY
            referee = Referee(store.folder)
            oracle = Oracle(store, journal, targets[0].runner, referee, names, job.progress, trace_bytes, job.alone)
            oracle = replace(oracle, expired=limit.expired)
            cleanup.callback(oracle.close)
            problem = Problem.of_model(loaded.graph, targets[0], targets[1], tolerance)
            partial = PartialResult(loaded, second.models.problem(problem) if second else problem, warnings=[*notes])
            attempts = [given] if given else generate_inputs(graph, job.input_options, store)
            yield JobContext(job, oracle, partial, attempts, second, scratch, workspace, started, on_cpu)
        except ConnectionLost:
            scratch.keep = True
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise BisectError(
                f"{scratch.folder.parent} is full. Free some space, or name another with --scratch."
            ) from error


def _start_cpu(workspace: Workspace, cleanup: contextlib.ExitStack) -> Target:
    target = connect(TargetSpec("cpu"), "reference", workspace)()
    cleanup.callback(target.runner.close)
    return target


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
