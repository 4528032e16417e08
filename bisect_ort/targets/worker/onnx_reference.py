"""The backend for `onnx.reference`, the third opinion. It runs in the tool's own interpreter, which has onnx."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import version_converter
from onnx.reference import ReferenceEvaluator

from .files import Files


class Backend:
    def __init__(self, folder: str) -> None:
        self.files = Files(folder)

    def evaluate(self, model: str, feed: dict[str, Any]) -> dict[str, Any]:
        evaluator = _evaluator(onnx.load(model))
        with np.errstate(all="ignore"):
            values = evaluator.run(None, {name: self.files.read(value) for name, value in feed.items()})
        return {name: self.files.write(value) for name, value in zip(evaluator.output_names, values)}


def _evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    """It has some operators only from a later opset on. The nearest such opset changes the model least."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    for later in range(opset + 1, onnx.defs.onnx_opset_version() + 1):
        try:
            return ReferenceEvaluator(model)
        except NotImplementedError:
            # It has the operator in no opset.
            raise
        except RuntimeError:
            model = version_converter.convert_version(model, later)
    return ReferenceEvaluator(model)
