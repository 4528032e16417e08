"""What `diagnose` and `speed` are passed, as a job."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import EncodeError
from onnx import ModelProto

from bisect_ort.api.job import Job, parse_memory
from bisect_ort.api.privacy import censored, guarding
from bisect_ort.api.scratch import scratch_for
from bisect_ort.errors import BisectError
from bisect_ort.graph.contents import Contents
from bisect_ort.probe import Tolerance
from bisect_ort.probe.events import Event, Notice
from bisect_ort.probe.judge import Judge, load_function
from bisect_ort.probe.metric import Metric, load_metric
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.tensors.inputs import Given, InputOptions

PathLike: TypeAlias = str | os.PathLike[str]
_FORMS = "a path, an array, or a mapping from names to arrays"


@contextlib.contextmanager
def job_of(given: Mapping[str, Any]) -> Iterator[Job]:
    """`given` are the arguments by name. Only `diagnose` has those that are read with `get`."""
    with guarding(given["private"]) as censor, contextlib.ExitStack() as files:
        tolerance = _tolerance(given)
        scratch, memory = _path(given["scratch"]), given["max_memory"]
        model, suspect_model = files.enter_context(_model_file(given["model"], "model", scratch)), None
        if given["suspect_model"]:
            suspect_model = files.enter_context(_model_file(given["suspect_model"], "suspect_model", scratch))
        job = Job(
            model=model,
            suspect_model=suspect_model,
            inputs=_all_given(given["inputs"]),
            input_options=_input_options(given),
            expected=None if given.get("expected") is None else _one_given(given["expected"], "expected"),
            reference=_target_of(given["reference"], "reference"),
            suspect=_target_of(given["suspect"], "suspect"),
            tolerance=tolerance,
            timeout=given["timeout"],
            max_time=given["max_time"],
            max_memory=parse_memory(memory) if isinstance(memory, str) else memory,
            scratch=scratch,
            feedback=[f"{output}={name}" for output, name in (given["feedback"] or {}).items()],
            generate=given["generate"],
            dataset=_samples_of(given["dataset"]),
            text=_path(given["text"]),
            convert=given.get("convert"),
            quick=given["quick"],
            progress=_log_notices,
        )
        yield censored(job, censor)


def _tolerance(given: Mapping[str, Any]) -> Tolerance:
    judge, metric, max_drop = given["judge"], given.get("metric"), given.get("max_drop", 0)
    if isinstance(judge, str):
        judge = load_function("judge", judge, "reference, suspect")
    if isinstance(metric, str):
        metric = load_metric(metric)
    if max_drop and not metric:
        raise BisectError("max_drop is in the unit of a score. Name the function that gives it with metric.")
    rtol, atol = _by_output(given["rtol"]), _by_output(given["atol"])
    return Tolerance(rtol, atol, judge and Judge(judge), metric and Metric(metric, float(max_drop)))


def _input_options(given: Mapping[str, Any]) -> InputOptions:
    shapes, ranges = _by_input(given["shape"], "x"), _by_input(given["range"], ":")
    mean, std = (None if given[name] is None else _as_word(given[name]) for name in ("image_mean", "image_std"))
    return InputOptions(given["seed"], shapes, ranges, given["image_scale"], mean, std, given["image_bgr"])


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


@contextlib.contextmanager
def _model_file(model: PathLike | ModelProto, name: str, scratch: Path | None) -> Iterator[Path]:
    """A ModelProto gets a file for as long as the job lasts. `name` is that of the argument."""
    if isinstance(model, str | os.PathLike):
        yield Path(model)
        return
    if not isinstance(model, ModelProto):
        raise BisectError(f"{name} takes a path or an onnx.ModelProto, and not {type(model).__name__}.")
    if Contents(model).external():
        raise BisectError(f"The weights of {name} are in files, and a ModelProto has no folder. Pass the model's path.")
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise BisectError(f"{name} is over 2 GiB. Save it with external data, and pass its path.") from error
    # The same model gets the same path, so that a job that was cut short goes on.
    with scratch_for(name + hashlib.sha256(data).hexdigest(), scratch) as held:
        file = held.folder / f"{name}.onnx"
        try:
            file.write_bytes(data)
        except OSError as error:
            raise BisectError(f"Can't write {file}: {error.strerror}. Name another folder as scratch.") from error
        del data
        yield file


def _all_given(inputs: object) -> list[Given]:
    if inputs is None:
        return []
    if _is_given(inputs) or not isinstance(inputs, Iterable):
        return [_one_given(inputs, "inputs")]
    items = [_one_given(each, "Each item of inputs") for each in inputs]
    # As from a pattern that matches no file. Generated inputs must not stand in for those unnoticed.
    if not items and inputs != ():
        raise BisectError("inputs yields nothing. Check it, or leave it out for generated inputs.")
    return items


def _samples_of(dataset: object) -> Path | list[Given] | None:
    if dataset is None:
        return None
    if isinstance(dataset, str | os.PathLike):
        return Path(dataset)
    if _is_given(dataset) or not isinstance(dataset, Iterable):
        raise BisectError(f"dataset takes a folder or a list of feeds, and not {type(dataset).__name__}.")
    samples = [_one_given(each, "Each item of dataset") for each in dataset]
    if not samples:
        raise BisectError("dataset holds no sample. Give a feed for each.")
    return samples


def _target_of(target: object, side: str) -> TargetSpec:
    name = target.name if isinstance(target, TargetSpec) else target
    if name is None or isinstance(name, str):
        return target if isinstance(target, TargetSpec) else TargetSpec(name)
    advice = "A second model is given as suspect_model."
    if callable(name):
        advice = 'For a PyTorch module, write a function that returns it, and pass reference="torch@FILE.py:FUNCTION".'
    raise BisectError(f'{side} takes a name such as "cpu" or a TargetSpec, and not {type(name).__name__}. {advice}')


def _one_given(value: Any, name: str) -> Given:
    if not _is_given(value):
        raise BisectError(f"{name} must be {_FORMS}, and not {type(value).__name__}.")
    given: Given = Path(value) if isinstance(value, os.PathLike) else value
    return given


def _is_given(value: object) -> bool:
    # The tensors of PyTorch and others have `__array__` too.
    return isinstance(value, str | os.PathLike | Mapping) or hasattr(value, "__array__")


def _by_input(value: object, separator: str) -> list[str]:
    """The words of `--shape` or `--range`. A value that is no mapping is for the only input."""
    if isinstance(value, Mapping):
        return [f"{name}={_as_word(each, separator)}" for name, each in value.items()]
    return [] if value is None else [_as_word(value, separator)]


def _as_word(numbers: Any, separator: str = ",") -> str:
    """One number or several, as they are typed after a flag."""
    return separator.join(map(str, np.ravel(np.array(numbers, object))))


def _by_output(tolerance: float | Mapping[str, float] | None) -> Mapping[str, float]:
    return {} if tolerance is None else tolerance if isinstance(tolerance, Mapping) else {"": tolerance}


def _log_notices(event: Event) -> None:
    if isinstance(event, Notice):
        logging.getLogger("bisect_ort").warning("%s", event.text)
