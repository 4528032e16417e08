"""The backend for `onnx.reference`, the third opinion. It runs in the tool's own interpreter, which has onnx."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from .files import Files


class Backend:
    def __init__(self, folder: str) -> None:
        self.files = Files(folder)

    def evaluate(self, model: str, feed: dict[str, Any]) -> dict[str, Any]:
        evaluator = ReferenceEvaluator(onnx.load(model))
        with np.errstate(all="ignore"):
            values = evaluator.run(None, {name: self.files.read(value) for name, value in feed.items()})
        return {name: self.files.write(value) for name, value in zip(evaluator.output_names, values)}
