"""Two arrays of one type and shape, and which of their values are wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bisect_ort.tensors.compare import is_float, scale_of
from bisect_ort.tensors.store import Array

PIECE = 1 << 18


@dataclass(frozen=True)
class Pair:
    """`scale` is the S of the error, or None where values must be equal. Pictures lie along `axes`."""

    want: Array
    got: Array
    scale: float | None
    limit: float
    axes: tuple[int, ...]

    @classmethod
    def of(cls, want: Array, got: Array, element_type: int, limit: float) -> Self:
        scale = (scale_of(want) or 1.0) if is_float(element_type) else None
        return cls(want, got, scale, limit, picture_axes(want.shape))

    def faults(self, want: Array, got: Array) -> tuple[Array, Array]:
        """Of two like parts of the arrays: the flat places of the wrong values, and how wrong each is."""
        want, got = want.reshape(-1), got.reshape(-1)
        if self.scale is None:
            places = np.flatnonzero(want != got)
            if not is_numeric(want):
                return places, np.ones(places.size)
            return places, np.maximum(np.abs(numbers(got[places]) - numbers(want[places])), 1)
        want, got = numbers(want), numbers(got)
        errors = np.abs(got - want) / np.maximum(np.abs(want), self.scale)
        if (odd := np.isnan(errors)).any():
            errors[odd] = np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, np.inf)[odd]
        places = np.flatnonzero(errors > self.limit)
        return places, errors[places]


def picture_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The last two axes longer than 1, unless the very last looks like the channels of an image."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if len(long) > 2 and shape[long[-1]] <= 4 and min(shape[long[-2]], shape[long[-3]]) >= 16:
        long.pop()
    return tuple(long[-2:])


def plane_of(array: Array, axes: tuple[int, ...], index: tuple[int, ...]) -> Array:
    """The slice along `axes` that holds `index`, as a view of two dimensions."""
    return np.atleast_2d(array[(*(slice(None) if axis in axes else at for axis, at in enumerate(index)), ...)])


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OUc"


def numbers(array: Array) -> Array:
    """In a float type that numpy computes in."""
    wide = array.dtype.kind in "iu" or array.dtype == np.float64
    return array.astype(np.float64 if wide else np.float32, copy=False)


def pieces(array: Array) -> Iterator[tuple[int, Array]]:
    flat = array.reshape(-1)
    return ((start, flat[start : start + PIECE]) for start in range(0, flat.size, PIECE))
