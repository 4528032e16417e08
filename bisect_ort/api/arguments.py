"""What `diagnose` is passed, in the forms that a job takes."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import EncodeError
from onnx import ModelProto

from bisect_ort.api.scratch import scratch_for
from bisect_ort.errors import BisectError
from bisect_ort.graph.contents import Contents
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.tensors.inputs import Given

PathLike: TypeAlias = str | os.PathLike[str]
_FORMS = "a path, an array, or a mapping from names to arrays"


@contextlib.contextmanager
def model_file(model: PathLike | ModelProto, name: str, scratch: Path | None) -> Iterator[Path]:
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


def all_given(inputs: object) -> list[Given]:
    if inputs is None:
        return []
    if _is_given(inputs) or not isinstance(inputs, Iterable):
        return [one_given(inputs, "inputs")]
    items = [one_given(each, "Each item of inputs") for each in inputs]
    # As from a pattern that matches no file. Generated inputs must not stand in for those unnoticed.
    if not items and inputs != ():
        raise BisectError("inputs yields nothing. Check it, or leave it out for generated inputs.")
    return items


def samples_of(dataset: object) -> Path | list[Given] | None:
    if dataset is None:
        return None
    if isinstance(dataset, str | os.PathLike):
        return Path(dataset)
    if _is_given(dataset) or not isinstance(dataset, Iterable):
        raise BisectError(f"dataset takes a folder or a list of feeds, and not {type(dataset).__name__}.")
    samples = [one_given(each, "Each item of dataset") for each in dataset]
    if not samples:
        raise BisectError("dataset holds no sample. Give a feed for each.")
    return samples


def target_of(target: object, side: str) -> TargetSpec:
    name = target.name if isinstance(target, TargetSpec) else target
    if name is None or isinstance(name, str):
        return target if isinstance(target, TargetSpec) else TargetSpec(name)
    advice = "A second model is given as suspect_model."
    if callable(name):
        advice = 'For a PyTorch module, write a function that returns it, and pass reference="torch@FILE.py:FUNCTION".'
    raise BisectError(f'{side} takes a name such as "cpu" or a TargetSpec, and not {type(name).__name__}. {advice}')


def one_given(value: Any, name: str) -> Given:
    if not _is_given(value):
        raise BisectError(f"{name} must be {_FORMS}, and not {type(value).__name__}.")
    given: Given = Path(value) if isinstance(value, os.PathLike) else value
    return given


def _is_given(value: object) -> bool:
    # The tensors of PyTorch and others have `__array__` too.
    return isinstance(value, str | os.PathLike | Mapping) or hasattr(value, "__array__")


def by_input(value: object, separator: str) -> list[str]:
    """The words of `--shape` or `--range`. A value that is no mapping is for the only input."""
    if isinstance(value, Mapping):
        return [f"{name}={as_word(each, separator)}" for name, each in value.items()]
    return [] if value is None else [as_word(value, separator)]


def as_word(numbers: Any, separator: str = ",") -> str:
    """One number or several, as they are typed after a flag."""
    return separator.join(map(str, np.ravel(np.array(numbers, object))))


def by_output(tolerance: float | Mapping[str, float] | None) -> Mapping[str, float]:
    return {} if tolerance is None else tolerance if isinstance(tolerance, Mapping) else {"": tolerance}
