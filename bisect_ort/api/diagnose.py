"""The Python form of `bisect-ort run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bisect_ort.api.job import Given, Job
from bisect_ort.api.pipeline import is_pipeline, run_pipeline
from bisect_ort.api.run_job import run
from bisect_ort.errors import BisectError, RunsNowhere
from bisect_ort.probe import Tolerance
from bisect_ort.probe.judge import Judge, JudgeFunction
from bisect_ort.probe.metric import Metric, MetricFunction
from bisect_ort.report.pipeline import gravest
from bisect_ort.result import Diagnosis
from bisect_ort.targets.converter import Conversion
from bisect_ort.targets.spec import TargetSpec


def diagnose(
    model: str | Path,
    inputs: Given | Sequence[Given] = (),
    *,
    suspect: str | TargetSpec | None = None,
    reference: str | TargetSpec | None = None,
    suspect_model: str | Path | None = None,
    out: str | Path | None = None,
    quick: bool = False,
    private: bool = False,
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    judge: JudgeFunction | None = None,
    timeout: float = Job.timeout,
    max_time: float | None = None,
    feedback: Mapping[str, str] | None = None,
    generate: int | None = None,
    dataset: str | Path | None = None,
    metric: MetricFunction | None = None,
    max_drop: float = 0.0,
    convert: Conversion | None = None,
) -> Diagnosis:
    """Compare `model` on two targets, or with its rewritten `suspect_model`, and find the nodes at fault.

    `inputs` is a mapping of arrays, a file, or a list of either with one run each. Without any, they are generated.
    `rtol` and `atol` may map output names to tolerances. `judge(reference, suspect)` gets the outputs of a run by name.
    `feedback` maps outputs to the inputs that they are in the next run. `generate` decodes that many steps.
    `metric(outputs)` scores one side on the whole `dataset`, and may be lower on the suspect by `max_drop`.
    Reports, repros and patched models are written only if `out` names a folder.
    Of a recording of several InferenceSessions, it returns the gravest result.
    Raises BisectError for bad input or a target that can't be used.
    """
    job = Job(
        model=Path(model),
        suspect_model=None if suspect_model is None else Path(suspect_model),
        inputs=[inputs] if isinstance(inputs, str | Path | Mapping) else inputs,
        reference=reference if isinstance(reference, TargetSpec) else TargetSpec(reference),
        suspect=suspect if isinstance(suspect, TargetSpec) else TargetSpec(suspect),
        tolerance=Tolerance(
            _by_output(rtol), _by_output(atol), judge and Judge(judge), metric and Metric(metric, max_drop)
        ),
        timeout=timeout,
        max_time=max_time,
        feedback=[f"{output}={name}" for output, name in (feedback or {}).items()],
        generate=generate,
        dataset=None if dataset is None else Path(dataset),
        convert=convert,
    )
    folder = None if out is None else Path(out)
    if is_pipeline(job):
        worst = gravest(run_pipeline(job, folder, quick, private))
        if worst.diagnosis is None:
            raise BisectError(f"{worst.name}: {worst.error}")
        return worst.diagnosis
    try:
        return run(job, folder, quick, private)
    except RunsNowhere as error:
        raise BisectError(f'{error}\nreference="none" finds the nodes at fault with no side that works.') from None


def _by_output(tolerance: float | Mapping[str, float] | None) -> Mapping[str, float]:
    return {} if tolerance is None else tolerance if isinstance(tolerance, Mapping) else {"": tolerance}
