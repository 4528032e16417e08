"""The Python form of `bisect-ort run`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from onnx import ModelProto

from bisect_ort.api.arguments import (
    PathLike,
    job_of,
)
from bisect_ort.api.job import Job
from bisect_ort.api.pipeline import is_pipeline, run_pipeline
from bisect_ort.api.run_job import run
from bisect_ort.errors import BisectError, RunsNowhere
from bisect_ort.notes import Note
from bisect_ort.probe.judge import JudgeFunction
from bisect_ort.probe.metric import MetricFunction
from bisect_ort.result import Diagnosis
from bisect_ort.targets.converter import Conversion
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.tensors.inputs import Given


def diagnose(
    model: PathLike | ModelProto,
    inputs: Given | Iterable[Given] = (),
    *,
    suspect: str | TargetSpec | None = None,
    reference: str | TargetSpec | None = None,
    suspect_model: PathLike | ModelProto | None = None,
    expected: Given | None = None,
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
    metric: MetricFunction | str | None = None,
    max_drop: float = 0.0,
    convert: Conversion | None = None,
    seed: int = 0,
    shape: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    range: float | tuple[float, float] | Mapping[str, float | tuple[float, float]] | None = None,
    image_scale: float | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_bgr: bool = False,
) -> Diagnosis:
    """Compare `model` on two targets, or with its rewritten `suspect_model`, and find the nodes at fault.

    Each option does what the flag of its name does in `bisect-ort run`.
    `inputs` is a mapping of arrays, an array, a file, or several of those. Without any, they are generated.
    `rtol` and `atol` may map output names to tolerances. `judge(reference, suspect)` gets the outputs of a run by name.
    `shape` and `range` may map input names to a shape, and to the lowest and highest value.
    `feedback` maps outputs to the inputs that they are in the next run. `generate` decodes that many steps.
    `dataset` is a folder or a list of feeds. `text` is a file with a sample or a prompt on each line.
    `metric` is "cosine", "top1" or a function that scores one side's outputs. The suspect may lose `max_drop` of it.
    Reports, repros and patched models are written only if `out` names a folder.
    Of a recording of several InferenceSessions, or a folder of several models, it returns the gravest result.
    Raises BisectError for bad input or a target that can't be used.
    """
    with job_of(locals()) as job:
        return _gravest_of(job, None if out is None else Path(out))


def _gravest_of(job: Job, out: Path | None) -> Diagnosis:
    if is_pipeline(job):
        worst = run_pipeline(job, out).answer
        if worst.diagnosis is None:
            raise BisectError(f"{worst.name}: {worst.error}")
        return worst.diagnosis
    try:
        return run(job, out)
    except RunsNowhere as error:
        sentence = '{error}\nreference="none" finds the nodes at fault with no side that works.'
        raise BisectError(Note(sentence, error=error.message)) from None
