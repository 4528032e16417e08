"""One pass over a pair of tensors that notes where the wrong values lie, in bounded memory."""

import numpy as np

from bisect_ort.tensors.pair import Pair, is_numeric
from bisect_ort.tensors.scales import numbers
from bisect_ort.tensors.store import Array

_WORST = 8
_SLICES = 3


class Extent:
    """The least and the greatest of all values added; NaN once any was NaN."""

    def __init__(self) -> None:
        self.low, self.high = np.inf, -np.inf

    def add(self, values: Array) -> None:
        self.low = float(np.minimum(self.low, values.min()))
        self.high = float(np.maximum(self.high, values.max()))

    def is_steady(self, within: float = 0.0) -> bool:
        return bool(np.isfinite(self.low)) and self.high - self.low <= within * abs(self.low)


class Survey:
    """Every extent is over the wrong values only. `depth` is their distance from the edge of the picture."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self.wrong = self.nan = 0
        self.indices = [Extent() for _ in pair.want.shape]
        self.depth, self.want, self.got, self.factor, self.offset = (Extent() for _ in range(5))
        self._worst: list[tuple[float, int]] = []
        self._slices: list[tuple[float, int]] = []
        for start, want, got, scale in pair.pieces():
            places, gaps = pair.faults(want, got, scale)
            if places.size:
                self.wrong += places.size
                self._note_places(places + start, gaps)
                if is_numeric(want):
                    self._note_values(numbers(want[places]), numbers(got[places]))

    def worst(self) -> list[tuple[int, ...]]:
        """The indices of the worst values, worst first."""
        return [self._index(place) for _, place in self._worst]

    def worst_slices(self) -> list[tuple[int, ...]]:
        """The index of the worst value in each of the worst slices."""
        return [self._index(place) for _, place in self._slices]

    def _index(self, place: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(place, self._pair.want.shape)))

    def _note_places(self, places: Array, gaps: Array) -> None:
        shape, axes = self._pair.want.shape, self._pair.axes
        index = np.unravel_index(places, shape) if shape else ()
        for extent, along in zip(self.indices, index, strict=True):
            extent.add(along)
        if len(axes) == 2:
            self.depth.add(np.minimum.reduce([np.minimum(index[axis], shape[axis] - 1 - index[axis]) for axis in axes]))
        within = sum((index[axis] * int(np.prod(shape[axis + 1 :])) for axis in axes), np.zeros_like(places))
        self._worst = sorted([*self._worst, *_leaders(gaps, places, places, _WORST)])[:_WORST]
        found = sorted([*self._slices, *_leaders(gaps, places, places - within, _SLICES)])
        by_slice: dict[tuple[int, ...], tuple[float, int]] = {}
        for leader in found:
            key = tuple(at for axis, at in enumerate(self._index(leader[1])) if axis not in axes)
            by_slice.setdefault(key, leader)
        self._slices = list(by_slice.values())[:_SLICES]

    def _note_values(self, want: Array, got: Array) -> None:
        self.nan += int(np.isnan(got).sum())
        self.want.add(want)
        self.got.add(got)
        self.factor.add(got / want)
        self.offset.add(got - want)


def _leaders(gaps: Array, places: Array, groups: Array, most: int) -> list[tuple[float, int]]:
    """The negated gap and the place of the worst value in each of the worst groups."""
    gaps = gaps.copy()
    leaders: list[tuple[float, int]] = []
    while len(leaders) < most and gaps[at := int(gaps.argmax())] > 0:
        leaders.append((-float(gaps[at]), int(places[at])))
        gaps[groups == groups[at]] = 0
    return leaders
