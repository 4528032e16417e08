"""`bisect-ort speed` as a job, and its Python form."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from bisect_ort.api.arguments import (
    PathLike,
    job_of,
)
from bisect_ort.api.context import JobContext, set_up
from bisect_ort.api.job import Job
from bisect_ort.api.output import publish
from bisect_ort.api.run_job import Interrupted, check_out, cut_short, fresh_stage, until_stopped, write_reports
from bisect_ort.costs.bench import Bench
from bisect_ort.costs.examine import Examination
from bisect_ort.costs.sides import Sides
from bisect_ort.errors import BisectError
from bisect_ort.method.confirm import confirm
from bisect_ort.method.kind import Wanted
from bisect_ort.method.loops import unrolled
from bisect_ort.notes import Note
from bisect_ort.probe.judge import JudgeFunction
from bisect_ort.result import Diagnosis, Speed
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.tensors.inputs import Given


def speed(
    model: PathLike | ModelProto,
    inputs: Given | Iterable[Given] = (),
    *,
    suspect: str | TargetSpec | None = None,
    reference: str | TargetSpec | None = None,
    suspect_model: PathLike | ModelProto | None = None,
    out: PathLike | None = None,
    quick: bool = False,
    private: bool = False,
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    judge: JudgeFunction | str | None = None,
    timeout: float = Job.timeout,
    max_time: float | None = None,
    max_memory: int | str | None = None,
    scratch: PathLike | None = None,
    feedback: Mapping[str, str] | None = None,
    generate: int | None = None,
    dataset: PathLike | Iterable[Given] | None = None,
    text: PathLike | None = None,
    seed: int = 0,
    shape: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    range: float | tuple[float, float] | Mapping[str, float | tuple[float, float]] | None = None,
    image_scale: float | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_bgr: bool = False,
) -> Diagnosis:
    """Find the nodes that make `model` slower or larger on the suspect, or as its `suspect_model`.

    The options are those of `diagnose`. The tolerances say which outputs of a workaround are right.
    """
    with job_of(locals()) as job:
        return run(job, None if out is None else Path(out))


def run(job: Job, out: Path | None) -> Diagnosis:
    if out:
        check_out(job, out)
    with set_up(for_timing(job)) as context, contextlib.closing(Bench(context.oracle)) as bench:
        staged = fresh_stage(context) if out else None
        begun: list[Examination] = []

        def steps() -> None:
            begun.append(Examination(bench, sides_of(context)))
            begun[0].run(Wanted(staged, job.quick, job.private))

        stop = until_stopped(context, steps)
        # No measurement is kept for a later job.
        context.scratch.keep = False
        diagnosis = replace(context.diagnosis(None), speed=Speed(), loop=None, dataset=None, quick=job.quick)
        if begun:
            diagnosis = begun[0].told_in(diagnosis)
        if stop:
            diagnosis = cut_short(diagnosis, stop)
        diagnosis = context.finished(diagnosis, job.private)
        if out and staged:
            write_reports(diagnosis, staged)
            publish(staged, out)
    if isinstance(stop, KeyboardInterrupt):
        raise Interrupted(diagnosis, out)
    return diagnosis


def for_timing(job: Job) -> Job:
    """Both sides default to all optimizations. With two models on one target, they do so already."""
    if job.reference_name in ("none", "unbatched"):
        raise BisectError("Costs are compared between two targets or two models. Name a target as --reference.")
    if job.tolerance.metric:
        raise BisectError("A workaround for a cost is held to --rtol, --atol or --judge. Leave out --metric.")
    if job.suspect_model and not (job.reference.name and job.suspect.name):
        return job
    return replace(job, reference=replace(job.reference, level=job.reference.level or "all"))


def sides_of(context: JobContext) -> Sides:
    """Runs both once. Raises BisectError if either can't be timed."""
    oracle, kind, problem = context.oracle, context.kind, context.partial.problem
    for side in (problem.reference, problem.suspect):
        if not side.runner.capabilities.pasting:
            raise BisectError(f"{side.runtime.label} can't be timed here. Name a target in ONNX Runtime for Python.")
    confirmed = confirm(oracle, kind.original, problem, context.attempts)
    failure = confirmed.seen.suspect.failure or confirmed.seen.reference.failure
    if failure:
        sentence = "A side fails, so it can't be timed: {message}\n`bisect-ort run` finds the nodes at fault."
        raise BisectError(Note(sentence, message=failure.quoted))
    if oracle.compare_at(confirmed.seen, "whole").symptoms:
        oracle.warn("The outputs differ too. `bisect-ort run` examines that.")
    if not context.job.has_inputs:
        oracle.warn("Only this was timed: {inputs}.", inputs="; ".join(confirmed.inputs.sources))
    problem = unrolled(oracle, confirmed.problem, confirmed.problem.runs)
    distinct = {tuple(feed.items()): feed for feed in problem.runs.values()}
    of_suspect = kind.of_suspect if problem.has_two_models else confirmed.loaded
    return Sides(oracle, problem.fed(dict(enumerate(distinct.values()))), (confirmed.loaded, of_suspect))
