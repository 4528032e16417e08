"""The values that rounding can give in the place of each value of a tensor."""

import numpy as np

from bisect_ort.probe.allowance import Allowance
from bisect_ort.tensors.scales import finite_magnitudes, numbers, scale_of
from bisect_ort.tensors.store import Array


class Reach:
    """It grows with each result that the reference gives for inputs that were moved by half their allowance."""

    def __init__(self, want: Array, floats: bool, allowance: Allowance) -> None:
        self.floats = floats
        self._want = self._low = self._high = _exactly(want)
        sizes = finite_magnitudes(want)
        self._unmoved = allowance.result * sizes + allowance.least
        if allowance.plane:
            largest = sizes.max(tuple(range(sizes.ndim))[-2:], keepdims=True)
            self._unmoved += allowance.plane * np.minimum(largest, min(scale_of(want), float(largest.max())))

    def add(self, result: Array) -> None:
        """An input that was moved out of the operator's domain shows nothing."""
        moved = _exactly(result)
        moved = np.where(np.isfinite(moved), moved, self._want)
        self._low, self._high = np.minimum(self._low, moved), np.maximum(self._high, moved)

    def gaps(self) -> Array:
        """The largest that rounding explains, for floats."""
        if self._low is self._want:
            return np.asarray(self._unmoved)
        moved = np.maximum(self._high - self._want, self._want - self._low)
        return np.asarray(self._unmoved + 2 * finite_magnitudes(moved))

    def misses(self, got: Array) -> Array:
        """Where `got` is out of reach. An integer must lie between those that the reference gave."""
        got = _exactly(got)
        if not self.floats:
            return np.asarray((got < self._low) | (got > self._high))
        is_same = (got == self._want) | (np.isnan(got) & np.isnan(self._want))
        return np.asarray(~(is_same | (np.abs(got - self._want) <= self.gaps())))

    def overshoot(self, got: Array) -> float:
        """The largest gap, over the largest that rounding explains at any value."""
        return float(finite_magnitudes(numbers(got) - self._want).max() / self.gaps().max())


def _exactly(array: Array) -> Array:
    """No float holds every int64."""
    return array if array.dtype.kind in "iu" else numbers(array)
