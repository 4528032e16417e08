"""A whole diagnosis, and a trace: the steps in order, and what is written at the end."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bisect_ort.api.context import JobContext, set_up
from bisect_ort.api.filling_in import no_recorded_run
from bisect_ort.api.job import Job
from bisect_ort.api.output import check_writable, holds_any, publish
from bisect_ort.costs.converted import with_run_time
from bisect_ort.errors import BisectError, TooSlow
from bisect_ort.graph.shapes import infer_types
from bisect_ort.method.examine import trace_only
from bisect_ort.method.kind import Wanted, optional_step
from bisect_ort.method.other_input import try_generated_input
from bisect_ort.notes import Note
from bisect_ort.probe import OutOfTime
from bisect_ort.report.page import render
from bisect_ort.report.stored import to_json
from bisect_ort.result import Diagnosis
from bisect_ort.tensors.inputs import Given, read_expected
from bisect_ort.tensors.inputs.slots import listed
from bisect_ort.tensors.store import Feed


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the reports were written with what was known."""

    def __init__(self, diagnosis: Diagnosis, out: Path | None) -> None:
        self.diagnosis, self.out = diagnosis, out


def run(job: Job, out: Path | None) -> Diagnosis:
    if out:
        check_out(job, out)
    with set_up(job) as context:
        oracle, partial, store = context.oracle, context.partial, context.oracle.store
        staged = fresh_stage(context) if out else None
        saved = None if job.expected is None else _expected(job.expected, context)

        def steps() -> None:
            context.examine(saved)
            if context.job.never_loaded and partial.examination.verdict in ("agree", "noise"):
                raise no_recorded_run([Note("The model did not load in the script, and does load here.")])
            context.kind.follow_up(oracle, partial, Wanted(staged, job.quick, job.private))
            if context.job.inputs and partial.confirmed and not job.quick:
                with optional_step("Trying generated input", oracle):
                    try_generated_input(oracle, partial.confirmed, partial.examination)

        stop = until_stopped(context, steps)
        diagnosis = replace(context.diagnosis(staged), quick=job.quick, command=job.typed)
        diagnosis = replace(diagnosis, is_one_of_several=job.is_one_of_several)
        if staged and partial.confirmed:
            diagnosis = with_run_time(diagnosis, oracle, partial.confirmed, staged)
        if stop:
            diagnosis = cut_short(diagnosis, stop)
            if diagnosis.verdict == "inconclusive":
                diagnosis = replace(diagnosis, reason=_why_unfinished(stop))
        diagnosis = context.finished(diagnosis, job.private)
        if out and staged:
            write_reports(diagnosis, staged)
            for log in store.folder.glob("*.log") if not job.private else ():
                if log.stat().st_size:
                    (staged / "logs").mkdir(exist_ok=True)
                    shutil.copyfile(log, staged / "logs" / log.name)
            publish(staged, out)
    if isinstance(stop, KeyboardInterrupt):
        raise Interrupted(diagnosis, out)
    return diagnosis


def _expected(given: Given, context: JobContext) -> Feed:
    oracle, graph = context.oracle, context.kind.original.graph
    inner = {name: known for name, known in infer_types(graph).items() if name in graph.producer}
    saved = read_expected(given, graph.proto.graph, oracle.store, inner)
    if saved.unknown:
        oracle.warn("Expected, and not compared, since the model lacks them: {names}.", names=listed(saved.unknown))
    return saved.feed


def trace(job: Job) -> Diagnosis:
    with set_up(job) as context:
        try:
            trace_only(context.oracle, context.kind, context.partial.problem, context.attempts)
        except OutOfTime:
            raise BisectError("The trace did not finish in time. Raise --max-time.") from None
        return context.finished(context.diagnosis(None), private=False)


def check_out(job: Job, out: Path) -> None:
    check_writable(out)
    if holds_any(out, job.files):
        raise BisectError(f"The new result would replace the one in {out} that you are running. Name another --out.")


def fresh_stage(context: JobContext) -> Path:
    """Where files wait until the whole result is ready."""
    staged = context.scratch.folder / "out"
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    return staged


def write_reports(diagnosis: Diagnosis, folder: Path) -> None:
    (folder / "report.json").write_bytes(to_json(diagnosis))
    (folder / "report.html").write_bytes(render(diagnosis).encode())


def until_stopped(context: JobContext, steps: Callable[[], None]) -> BaseException | None:
    try:
        steps()
    except (OutOfTime, KeyboardInterrupt, BisectError) as stop:
        # The time limit ends the workers, which a runner may take for an error.
        if isinstance(stop, BisectError) and not (isinstance(stop, TooSlow) or context.oracle.expired.is_set()):
            raise
        context.scratch.keep = True
        context.oracle.expired.set()
        return stop
    return None


def cut_short(diagnosis: Diagnosis, stop: BaseException) -> Diagnosis:
    """`stop` is what `until_stopped` gave."""
    out_of_time = not isinstance(stop, KeyboardInterrupt | TooSlow)
    return replace(diagnosis, interrupted=True, too_slow=isinstance(stop, TooSlow), out_of_time=out_of_time)


def _why_unfinished(stop: BaseException) -> Note:
    if isinstance(stop, TooSlow):
        return Note("{why}", why=stop.message)
    cause = "It was interrupted" if isinstance(stop, KeyboardInterrupt) else "The time ran out"
    return Note("{cause} before anything was proven. The same command goes on from here.", cause=cause)
