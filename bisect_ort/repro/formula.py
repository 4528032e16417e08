"""Values that a line of code gives back, bit for bit, on any machine."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bisect_ort.tensors.store import Array


def pattern(shape, dtype, first, step, count, stride, start):  # type: ignore[no-untyped-def]
    """Cycles through `count` evenly spaced values, in a scattered order."""
    places = (start + np.arange(np.prod(shape, dtype=np.int64), dtype=np.int64) * stride) % count
    return (first + places * step).astype(dtype).reshape(shape)


@dataclass(frozen=True)
class Formula:
    """The arguments of `pattern`, which a repro's script holds a copy of."""

    first: float
    step: float
    count: int
    start: int = 0

    @property
    def arguments(self) -> tuple[float, float, int, int, int]:
        # A stride by the golden section keeps neighbours far apart, however few values are taken.
        return self.first, self.step, self.count, max(math.floor(self.count * 0.382), 1), self.start

    def values(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(pattern(shape, dtype, *self.arguments))  # type: ignore[no-untyped-call]
