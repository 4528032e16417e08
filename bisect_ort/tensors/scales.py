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
    """The scale of each index along `axis`, and the largest error that those scales give."""

    axis: int
    scales: Array
    error: float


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
    """For each index along each axis, the largest magnitude and the largest gap in its slice."""

    def __init__(self, want: Array, got: Array) -> None:
        self._size = want.size
        lengths = {axis: length for axis, length in enumerate(want.shape) if length > 1}
        self._sizes = {axis: np.zeros(length) for axis, length in lengths.items()}
        self._gaps = {axis: np.zeros(length) for axis, length in lengths.items()}
        for block in _blocks(want.shape) if lengths else ():
            wanted = numbers(want[block])
            _raise_peaks(self._sizes, finite_magnitudes(wanted), block)
            _raise_peaks(self._gaps, finite_magnitudes(numbers(got[block]) - wanted), block)

    def worst(self, scale: float, least: float, leeway: float) -> Slices | None:
        """Along the axis where the slices differ most by their own size. None if no slice is smaller than `scale`.

        A slice's scale is `leeway` times its largest magnitude, and `least` or more.
        """
        found = []
        for axis, sizes in self._sizes.items():
            values = self._size // sizes.size
            if sizes.size > _SHORT_AXIS:
                sizes, values = _by_stretch(sizes, math.ceil(_VALUES_OF_A_STRETCH / values)), _VALUES_OF_A_STRETCH
            finest = max(_FINEST, _SMALL_BY_CHANCE ** min(values, 8))
            scales = np.clip(leeway * np.maximum(sizes, finest * scale), least, scale)
            small = scales < scale
            if small.any():
                found.append(Slices(axis, scales, float((self._gaps[axis] / scales)[small].max())))
        return max(found, key=lambda slices: slices.error, default=None)


def _by_stretch(peaks: Array, width: int) -> Array:
    """Each is raised to the largest of its stretch. The last stretch takes in what is left over."""
    starts = np.arange(0, peaks.size - width + 1, width)
    return np.repeat(np.maximum.reduceat(peaks, starts), np.diff(starts, append=peaks.size))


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


def _raise_peaks(peaks: dict[int, Array], values: Array, block: tuple[slice, ...]) -> None:
    for axis, peak in peaks.items():
        others = tuple(other for other in range(values.ndim) if other != axis)
        peak[block[axis]] = np.maximum(peak[block[axis]], values.max(others))
