"""What a gap between two floats is measured against: the size of the tensor, of a slice, or of the value itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bisect_ort.tensors.store import Array

PIECE = 1 << 16

_SAMPLE = 1 << 14
# Coordinates, classes and channels lie along axes this short. A longer one counts positions, which go in stretches.
_SHORT_AXIS, _VALUES_OF_A_STRETCH = 256, 32
# No slice is measured against less than this share of its tensor's scale.
_FINEST = 1e-4
# One value in some dozens is this near zero by chance, so a slice of few values is measured against more.
_SMALL_BY_CHANCE = 0.03
_FEWEST_FOR_BIAS = 16
# The mildest mask in use is -1e4. No value lies between these shares of it.
_MASK_FROM, _BELOW_A_MASK = 5e3, (1 / 64, 1 / 4)


@dataclass(frozen=True)
class Slices:
    """The scale of each slice along `axis`, which is `width` indices, and the largest error that those scales give."""

    axis: int
    width: int
    scales: Array
    error: float

    def scale_at_each(self, shape: tuple[int, ...]) -> Array:
        """In a shape that broadcasts."""
        widths = np.diff(np.arange(self.scales.size) * self.width, append=shape[self.axis])
        return np.repeat(self.scales, widths).reshape([-1 if axis == self.axis else 1 for axis in range(len(shape))])


def scale_of(reference: Array) -> float:
    """S: the largest magnitude, capped so that a few huge values don't hide the rest. A mask doesn't count."""
    sample = finite_magnitudes(_sample(reference))
    sample = sample[sample > 0]
    median = float(np.median(sample.astype(np.float64))) if sample.size else np.inf
    if _MASK_FROM <= median < np.inf and (unmasked := _beside_mask(reference, median)) is not None:
        return max(scale_of(unmasked), 1)
    largest, cap = 0.0, 30 * median
    for _, piece in pieces(reference):
        largest = max(largest, float(finite_magnitudes(piece).max()))
        if largest >= cap:
            return cap
    return largest


def _beside_mask(reference: Array, mask: float) -> Array | None:
    """The magnitudes that are far below it. None if the values spread evenly, so that it is no mask."""
    low, high = (np.float64(share * mask) for share in _BELOW_A_MASK)
    found = []
    for _, piece in pieces(reference):
        sizes = finite_magnitudes(piece)
        found.append(sizes[sizes < high])
        if (found[-1] > low).any():
            return None
    rest = np.concatenate(found)
    return rest if rest.size else None


def largest_magnitude(array: Array) -> float:
    """Among the finite values."""
    return max((float(finite_magnitudes(piece).max()) for _, piece in pieces(array)), default=0.0)


class Peaks:
    """The largest magnitude and the largest gap in each slice along each axis. The last takes what is left over."""

    def __init__(self, want: Array, got: Array) -> None:
        self._size = want.size
        self._widths = {axis: _width(length, want.size) for axis, length in enumerate(want.shape) if length > 1}
        self._sizes = {axis: np.zeros(want.shape[axis] // width) for axis, width in self._widths.items()}
        self._gaps = {axis: np.zeros(sizes.size) for axis, sizes in self._sizes.items()}
        for block in _blocks(want.shape) if self._widths else ():
            wanted = numbers(want[block])
            self._raise(self._sizes, finite_magnitudes(wanted), block)
            self._raise(self._gaps, finite_magnitudes(numbers(got[block]) - wanted), block)

    def worst(self, scale: float, least: float, leeway: float) -> Slices | None:
        """Along the axis where the slices differ most by their own size. None if no slice is smaller than `scale`.

        A slice's scale is `leeway` times its largest magnitude, and `least` or more.
        """
        found = []
        for axis, sizes in self._sizes.items():
            finest = max(_FINEST, _SMALL_BY_CHANCE ** min(self._size // sizes.size, 8))
            scales = np.clip(leeway * np.maximum(sizes, finest * scale), least, scale)
            small = scales < scale
            if small.any():
                error = float((self._gaps[axis] / scales)[small].max())
                found.append(Slices(axis, self._widths[axis], scales, error))
        return max(found, key=lambda slices: slices.error, default=None)

    def _raise(self, peaks: dict[int, Array], values: Array, block: tuple[slice, ...]) -> None:
        along = _largest_along_each_axis(values)
        for axis, peak in peaks.items():
            found = along[axis]
            start, width = block[axis].start or 0, self._widths[axis]
            first, last = (min(index // width, peak.size - 1) for index in (start, start + found.size - 1))
            if width > 1:
                found = np.maximum.reduceat(found, np.maximum(np.arange(first, last + 1) * width - start, 0))
            peak[first : last + 1] = np.maximum(peak[first : last + 1], found)


def _largest_along_each_axis(values: Array) -> list[Array]:
    """Two passes serve all axes: one over the later axes, and one over the earlier. numpy is slow on short rows."""
    if values.ndim == 1:
        return [values]
    split = min(range(1, values.ndim), key=lambda axis: math.prod(values.shape[:axis]) + math.prod(values.shape[axis:]))
    table = values.reshape(math.prod(values.shape[:split]), -1)
    earlier, later = table.max(1).reshape(values.shape[:split]), table.max(0).reshape(values.shape[split:])
    return _largest_along_each_axis(earlier) + _largest_along_each_axis(later)


def _width(length: int, size: int) -> int:
    if length <= _SHORT_AXIS:
        return 1
    return max(math.ceil(_VALUES_OF_A_STRETCH * length / size), math.ceil(length / PIECE))


def bias_of(want: Array, got: Array, least: float) -> float:
    """By what share three in four of the larger values are all too large, or all too small. Rounding has no sign."""
    want, got = numbers(_sample(want)), numbers(_sample(got))
    usable = np.isfinite(want) & np.isfinite(got) & (np.abs(want) > least)
    # Equal values are likely the same sum, which is rounded the same way.
    want, first = np.unique(want[usable], return_index=True)
    got = got[usable][first]
    if want.size < _FEWEST_FOR_BIAS:
        return 0.0
    larger = np.argsort(np.abs(want))[-max(want.size // 2, _FEWEST_FOR_BIAS) :]
    low, high = np.quantile((got[larger] - want[larger]) / want[larger], [0.25, 0.75])
    return float(max(low, -high, 0))


def numbers(array: Array) -> Array:
    """In a float type that numpy computes in."""
    wide = array.dtype.kind in "iu" or array.dtype == np.float64
    return array.astype(np.float64 if wide else np.float32, copy=False)


def pieces(array: Array) -> Iterator[tuple[int, Array]]:
    """The flattened array in parts that fit the processor's cache, each with the place where it starts."""
    flat = array.reshape(-1)
    return ((start, flat[start : start + PIECE]) for start in range(0, flat.size, PIECE))


def _sample(array: Array) -> Array:
    return array.reshape(-1)[:: array.size // _SAMPLE | 1]


def finite_magnitudes(values: Array) -> Array:
    """With zero for NaN and Inf."""
    sizes = np.asarray(np.abs(numbers(values)))
    if not sizes.max(initial=0) < np.inf:
        sizes[~np.isfinite(sizes)] = 0
    return sizes


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Parts of about a piece each, which keep every axis."""
    split = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= PIECE)
    step = PIECE // math.prod(shape[split + 1 :])
    trailing = (slice(None),) * (len(shape) - split - 1)
    for index in np.ndindex(shape[:split]):
        leading = tuple(slice(at, at + 1) for at in index)
        for start in range(0, shape[split], step):
            yield (*leading, slice(start, start + step), *trailing)
