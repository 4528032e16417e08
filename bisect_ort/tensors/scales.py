"""What a gap between two floats is measured against: the size of the tensor, of a slice, or of the value itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bisect_ort.tensors.store import Array

PIECE = 1 << 16

_SAMPLE = 1 << 14
# Coordinates, classes and channels lie along axes this short. A longer one counts positions.
_SHORT_AXIS = 256
# No slice is measured against less than this share of its tensor's scale.
_FINEST = 1e-4
# One value in some dozens is this near zero by chance, so a slice of few values is measured against more.
_SMALL_BY_CHANCE = 0.03
_FEWEST_FOR_BIAS = 16


@dataclass(frozen=True)
class Slices:
    """The scale of each slice along `axis`, and the largest error that those scales give."""

    axis: int
    scales: Array
    error: float


def scale_of(reference: Array) -> float:
    """S: the largest magnitude, capped so that a few huge values (an attention mask) don't hide the rest."""
    sample = _magnitudes(_sample(reference))
    sample = sample[sample > 0]
    cap = 30 * float(np.median(sample.astype(np.float64))) if sample.size else np.inf
    largest = 0.0
    for _, piece in pieces(reference):
        largest = max(largest, float(_magnitudes(piece).max()))
        if largest >= cap:
            return cap
    return largest


def largest_magnitude(array: Array) -> float:
    """Among the finite values."""
    return max((float(_magnitudes(piece).max()) for _, piece in pieces(array)), default=0.0)


def worst_slices(want: Array, got: Array, scale: float, least: float, leeway: float) -> Slices | None:
    """Along the short axis where the slices differ most by their own size. None if no slice is smaller than `scale`.

    A slice's scale is `leeway` times its largest magnitude, and `least` or more.
    """
    axes = [axis for axis, length in enumerate(want.shape) if 1 < length <= _SHORT_AXIS]
    sizes = {axis: np.zeros(want.shape[axis]) for axis in axes}
    gaps = {axis: np.zeros(want.shape[axis]) for axis in axes}
    for block in _blocks(want.shape) if axes else ():
        wanted = numbers(want[block])
        _raise_peaks(sizes, _magnitudes(wanted), block)
        _raise_peaks(gaps, _magnitudes(numbers(got[block]) - wanted), block)
    found = []
    for axis in axes:
        finest = max(_FINEST, _SMALL_BY_CHANCE ** min(want.size // want.shape[axis], 8))
        scales = np.clip(leeway * np.maximum(sizes[axis], finest * scale), least, scale)
        small = scales < scale
        if small.any():
            found.append(Slices(axis, scales, float((gaps[axis] / scales)[small].max())))
    return max(found, key=lambda slices: slices.error, default=None)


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


def _magnitudes(values: Array) -> Array:
    """With zero for NaN and Inf."""
    sizes: Array = np.abs(numbers(values))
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
