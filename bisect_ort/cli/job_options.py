"""The flags that `run`, `trace` and `versions` share, declared once."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisect_ort.cli import input_options as inputs
from bisect_ort.errors import BisectError

if TYPE_CHECKING:
    from bisect_ort.api.job import Job


class Level(StrEnum):
    disable = "disable"
    basic = "basic"
    extended = "extended"
    all = "all"


class Precision(StrEnum):
    float32 = "float32"
    tf32 = "tf32"
    float16 = "float16"
    bfloat16 = "bfloat16"


def option(panel: str, metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, rich_help_panel=panel, **settings)


_suspect = functools.partial(option, "Suspect")
_reference = functools.partial(option, "Reference")
_limit = functools.partial(option, "Limits")


def _job(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX model, or the folder of an export, a repro or a recording.")
    ],
    input: inputs.Input = None,
    dataset: inputs.Dataset = None,
    text: inputs.Text = None,
    feedback: inputs.Feedback = None,
    generate: inputs.Generate = None,
    seed: inputs.Seed = 0,
    shape: inputs.Shape = None,
    range: inputs.Range = None,
    image_scale: inputs.ImageScale = None,
    image_mean: inputs.ImageMean = None,
    image_std: inputs.ImageStd = None,
    image_bgr: inputs.ImageBgr = False,
    suspect: Annotated[
        str | None,
        _suspect("TARGET", "As in directml, cpu@1.22.1 or 'pplnn@--use-x86' (default: the installed accelerator)."),
    ] = None,
    suspect_level: Annotated[Level | None, _suspect("LEVEL", "disable, basic, extended or all (default).")] = None,
    suspect_python: Annotated[str | None, _suspect("PATH", "The interpreter that holds the runtime.")] = None,
    suspect_host: Annotated[str | None, _suspect("USER@HOST", "Run it on that machine, over ssh.")] = None,
    suspect_option: Annotated[list[str] | None, _suspect("KEY=VALUE", "A provider option; repeatable.")] = None,
    suspect_config: Annotated[list[str] | None, _suspect("KEY=VALUE", "A session config entry; repeatable.")] = None,
    suspect_session: Annotated[
        list[str] | None, _suspect("KEY=VALUE", "An attribute of SessionOptions; repeatable.")
    ] = None,
    suspect_precision: Annotated[
        Precision | None, _suspect("TYPE", "float32, tf32, float16 or bfloat16: what it computes float32 tensors in.")
    ] = None,
    reference: Annotated[
        str | None,
        _reference("TARGET", "Trusted: cpu (default), torch@FILE.py:FUNCTION, transformers@NAME, unbatched or none."),
    ] = None,
    reference_level: Annotated[Level | None, _reference("LEVEL", "As for the suspect (default: disable).")] = None,
    reference_python: Annotated[str | None, _reference("PATH", "As for the suspect.")] = None,
    reference_option: Annotated[list[str] | None, _reference("KEY=VALUE", "As for the suspect.")] = None,
    reference_config: Annotated[list[str] | None, _reference("KEY=VALUE", "As for the suspect.")] = None,
    reference_session: Annotated[list[str] | None, _reference("KEY=VALUE", "As for the suspect.")] = None,
    rtol: Annotated[
        list[str] | None, _limit("[OUTPUT=]R", "The relative tolerance (default: by precision); repeatable.")
    ] = None,
    atol: Annotated[list[str] | None, _limit("[OUTPUT=]A", "Judge by |s - r| <= A + R * |r|; repeatable.")] = None,
    judge: Annotated[
        str | None, _limit("FILE.py:FUNCTION", "Your function(reference, suspect) says whether outputs agree.")
    ] = None,
    metric: Annotated[
        str | None,
        _limit("SCORE", "cosine, top1, or a FILE.py:FUNCTION that scores a side's outputs; higher is better."),
    ] = None,
    max_drop: Annotated[float | None, _limit("X", "By how much the suspect's score may be lower (default: 0).")] = None,
    timeout: Annotated[
        float, _limit("SECONDS", "For a load or run (default: 300). A compiler gets ten times that.", min=0.01)
    ] = 300,
    max_time: Annotated[float | None, _limit("SECONDS", "Stop then, and report what is known.", min=0)] = None,
    max_memory: Annotated[
        str | None, _limit("SIZE", "For a trace, as in 500M (default: 1G). A runtime may take as much, free or not.")
    ] = None,
    scratch: Annotated[Path | None, _limit("DIR", "Where traces go meanwhile (default: the cache folder).")] = None,
) -> "Job":
    from bisect_ort.api.job import Job, parse_memory
    from bisect_ort.probe.criterion import Tolerance
    from bisect_ort.probe.judge import Judge, load_function
    from bisect_ort.probe.metric import Metric, load_metric
    from bisect_ort.targets.spec import TargetSpec
    from bisect_ort.tensors.inputs import InputOptions

    if max_drop is not None and not metric:
        raise BisectError("--max-drop is in the unit of a score. Name the function that gives it with --metric.")

    def spec(name: str | None, level: Any, options: list[str] | None, config: list[str] | None, **more: Any) -> Any:
        return TargetSpec(name, level=level and level.value, options=_pairs(options), config=_pairs(config), **more)

    return Job(
        model=model,
        inputs=input or (),
        dataset=dataset,
        text=text,
        feedback=feedback or (),
        generate=generate,
        input_options=InputOptions(seed, shape or (), range or (), image_scale, image_mean, image_std, image_bgr),
        reference=spec(
            reference,
            reference_level,
            reference_option,
            reference_config,
            python=reference_python,
            session=_pairs(reference_session),
        ),
        suspect=spec(
            suspect,
            suspect_level,
            suspect_option,
            suspect_config,
            python=suspect_python,
            host=suspect_host,
            session=_pairs(suspect_session),
            precision=suspect_precision and suspect_precision.value,
        ),
        tolerance=Tolerance(
            _by_output(rtol),
            _by_output(atol),
            Judge(load_function("judge", judge, "reference, suspect")) if judge else None,
            Metric(load_metric(metric), max_drop or 0) if metric else None,
        ),
        timeout=timeout,
        max_time=max_time,
        max_memory=parse_memory(max_memory) if max_memory else None,
        scratch=scratch,
    )


def takes_job(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the shared flags in place of the command's first parameter, and passes it their `Job`."""
    shared = inspect.signature(_job).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    def with_job(**given: Any) -> None:
        from bisect_ort.api.privacy import censored, guarding

        with guarding(given.get("private", False)) as censor:
            job = _job(**{name: given.pop(name) for name in shared})
            command(censored(job, censor), **given)

    parameters = [*shared.values(), *own]
    functools.update_wrapper(with_job, command, ("__name__", "__doc__"))
    with_job.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_job.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_job


def _pairs(words: list[str] | None) -> dict[str, str]:
    for word in words or ():
        if "=" not in word:
            raise BisectError(f"{word!r} is no option. Write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in (word.partition("=") for word in words or ())}


def _by_output(words: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(number) for name, _, number in (word.rpartition("=") for word in words or ())}
    except ValueError as error:
        raise BisectError(f"A tolerance is written as in 1e-3 or masks=0.01: {error}.") from None
