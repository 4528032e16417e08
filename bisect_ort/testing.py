"""For your own test suite."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnx import ModelProto

from bisect_ort.api.arguments import PathLike
from bisect_ort.api.diagnose import diagnose
from bisect_ort.report.terminal import summary
from bisect_ort.result import Diagnosis
from bisect_ort.tensors.inputs import Given

__all__ = ["assert_agree"]


def assert_agree(model: PathLike | ModelProto, inputs: Given | Iterable[Given] = (), **options: Any) -> Diagnosis:
    """Raise AssertionError, with the nodes at fault, unless the verdict is `agree`.

    Takes what `diagnose` takes. It is `quick` unless told otherwise.
    """
    __tracebackhide__ = True
    diagnosis = diagnose(model, inputs, **{"quick": True, **options})
    if diagnosis.verdict != "agree":
        out = options.get("out")
        raise AssertionError(f"The verdict is {diagnosis.verdict}.\n\n{summary(diagnosis, out and Path(out)).plain}")
    return diagnosis
