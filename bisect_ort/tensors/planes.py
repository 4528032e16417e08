"""Slices of two tensors as small heat maps."""

import math
from dataclasses import dataclass

import numpy as np

from bisect_ort.tensors.pair import Pair, is_numeric, picture_axes, plane_of
from bisect_ort.tensors.scales import PIECE
from bisect_ort.tensors.store import Array
from bisect_ort.tensors.survey import Survey

# A cell is one signed byte: -LEVELS to LEVELS on the plane's scale, or one of these.
LEVELS, INF, NAN = 125, 126, 127

_SIDE = 128
_CLOSE_UP = 24


@dataclass(frozen=True)
class Image:
    """`at` is the slice, as numpy writes it. Each cell stands for a `block` of values."""

    at: str
    rows: int
    columns: int
    block: tuple[int, int]
    cells: bytes


@dataclass(frozen=True)
class Plane:
    """All three images run from `-scale` to `scale`; the difference is multiplied by `gain` first.

    A cell of several values shows the worst wrong one, or else the first. `worst` is the cell of the worst of all.
    """

    scale: float
    reference: Image | None
    suspect: Image | None
    difference: Image | None = None
    gain: float = 1.0
    worst: tuple[int, int] | None = None
    close_up: bool = False


def planes(pair: Pair, survey: Survey) -> tuple[Plane, ...]:
    """The worst slice, a close-up of it if it is large, and the next worst slices."""
    if not is_numeric(pair.want):
        return ()
    whole = (slice(0, None), slice(0, None))
    indices = survey.worst_slices() or [(0,) * pair.want.ndim]
    found = [_plane(pair, index, whole) for index in indices]
    if survey.wrong and max(plane_of(pair.want, pair.axes, indices[0]).shape) > 2 * _CLOSE_UP:
        found.insert(1, _plane(pair, indices[0], close_up_at(pair, indices[0], _CLOSE_UP)))
    return tuple(found)


def side_by_side(want: Array, got: Array) -> tuple[Plane, ...]:
    """The first slice of each of two tensors that can't be subtracted."""
    sampled = [_first_slice(side) if side.size and is_numeric(side) else None for side in (want, got)]
    if not any(sampled):
        return ()
    scale = max(_largest(side[0]) for side in sampled if side) or 1.0
    reference, suspect = (_image(side[0], scale, *side[1:]) if side else None for side in sampled)
    return (Plane(scale, reference, suspect),)


def close_up_at(pair: Pair, index: tuple[int, ...], side: int) -> tuple[slice, slice]:
    """At most `side` by `side` values of the slice that holds `index`, around it."""
    rows, columns = [(0, 1), (0, 1), *((index[axis], pair.want.shape[axis]) for axis in pair.axes)][-2:]

    def around(at: int, length: int) -> slice:
        start = max(0, min(at - side // 2, length - side))
        return slice(start, min(start + side, length))

    return around(*rows), around(*columns)


def _first_slice(array: Array) -> tuple[Array, str, tuple[int, int]]:
    axes, index = picture_axes(array.shape), (0,) * array.ndim
    plane = plane_of(array, axes, index)
    block = _block(plane)
    return plane[:: block[0], :: block[1]].astype(np.float64), _spelt(index, axes, [":", ":"]), block


def _plane(pair: Pair, index: tuple[int, ...], part: tuple[slice, slice]) -> Plane:
    whole = (plane_of(array, pair.axes, index)[part] for array in pair.arrays)
    block, worst, want, got = _reduced(pair, *whole)
    gaps = np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, got - want)
    # Garbage on the suspect must not wash out the reference.
    scale = min(max(_largest(want), _largest(got)), 2 * _largest(want) or math.inf) or 1.0
    gain = _gain(_largest(gaps), scale)
    at = _spelt(index, pair.axes, [":" if cut.stop is None else f"{cut.start}:{cut.stop}" for cut in part])
    reference, suspect, difference = (_image(values, scale, at, block) for values in (want, got, gaps * gain))
    return Plane(scale, reference, suspect, difference, gain, worst, close_up=part[0].stop is not None)


def _reduced(
    pair: Pair, want: Array, got: Array, scale: Array
) -> tuple[tuple[int, int], tuple[int, int] | None, Array, Array]:
    block = _block(want)
    rows, columns = np.meshgrid(*(np.arange(0, want.shape[axis], block[axis]) for axis in (0, 1)), indexing="ij")
    highest = np.zeros(rows.size)
    height = max(PIECE // want.shape[1], 1)
    for top in range(0, want.shape[0], height):
        for left in range(0, want.shape[1], PIECE):
            tile = slice(top, top + height), slice(left, left + PIECE)
            places, gaps = pair.faults(want[tile], got[tile], scale[tile])
            row, column = np.divmod(places, want[tile].shape[1])
            row, column = row + top, column + left
            cells = row // block[0] * rows.shape[1] + column // block[1]
            np.maximum.at(highest, cells, gaps.astype(np.float64))
            leads = gaps == highest[cells]
            rows.flat[cells[leads]], columns.flat[cells[leads]] = row[leads], column[leads]
    worst = divmod(int(highest.argmax()), rows.shape[1]) if highest.any() else None
    return block, worst, want[rows, columns].astype(np.float64), got[rows, columns].astype(np.float64)


def _block(plane: Array) -> tuple[int, int]:
    return math.ceil(plane.shape[0] / _SIDE), math.ceil(plane.shape[1] / _SIDE)


def _gain(gap: float, scale: float) -> float:
    """1 if the largest gap can be seen on this scale, else a round factor that lifts it near the top."""
    if not 0 < gap < scale / 4:
        return 1.0
    room = min(scale / gap, 1e300)
    power = 10.0 ** math.floor(math.log10(room))
    return max((step * power for step in (2, 5) if step * power <= room), default=power)


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _spelt(index: tuple[int, ...], axes: tuple[int, ...], cuts: list[str]) -> str:
    along = dict(zip(axes[::-1], cuts[::-1], strict=False))
    return f"[{', '.join(along.get(axis, str(at)) for axis, at in enumerate(index))}]"


def _image(values: Array, scale: float, at: str, block: tuple[int, int]) -> Image:
    levels = np.rint(np.clip(values / scale, -1, 1) * LEVELS)
    cells = np.select([np.isnan(values), np.isinf(values)], [NAN, np.sign(values) * INF], levels)
    return Image(at, values.shape[0], values.shape[1], block, cells.astype(np.int8).tobytes())
