"""Two arrays of one type and shape, and which of their values are wrong. No other code says that."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bisect_ort.tensors.scales import Peaks, bias_of, finite_magnitudes, numbers, pieces, scale_of
from bisect_ort.tensors.store import Array, Tensor, is_float


@dataclass(frozen=True, eq=False)
class Measured:
    """For some of the reference's tensors, the gap that rounding explains at each value, which is so many `units`.

    No gap is less than `rtol` times its value.
    """

    gaps: Mapping[Tensor, Array]
    rtol: float
    units: float


@dataclass(frozen=True)
class Limit:
    """A value passes if `|s - r| <= rtol * max(|r|, S)`, or with `atol`, if `|s - r| <= atol + rtol * |r|`.

    S is the scale of the tensor, and at least `least_scale`. With `slice_leeway`, each slice has a scale of its
    own, and may be off by that many times `rtol`. Values that are mostly off in one direction by more than `bias`
    are held to that. Otherwise, the gaps that were `measured` for a tensor take the place of all this.
    """

    rtol: float
    atol: float | None = None
    least_scale: float = 0.0
    slice_leeway: float | None = None
    bias: float | None = None
    measured: Measured | None = None


@dataclass(frozen=True)
class Pair:
    """`scale` is the S of each value, in a shape that broadcasts. Integers and the like are not `floats`.

    `slice_error` is the error of the worst slice, also where that is within the limit and `scale` is one number.
    `finest_error` is the same without any leeway.
    """

    want: Array
    got: Array
    floats: bool
    limit: Limit
    scale: Array
    slice_error: float = 0.0
    finest_error: float = 0.0
    biased: bool = False

    @classmethod
    def of(cls, want: Array, got: Array, element_type: int, limit: Limit) -> Self:
        if not (is_float(element_type) and want.size):
            return cls(want, got, is_float(element_type), limit, np.ones(()))
        with np.errstate(all="ignore"):
            if not (scale := scale_of(want)):
                # Against a reference of all zeros, the error is absolute.
                return cls(want, got, True, limit, np.array(max(1.0, limit.least_scale)))
            scale = max(scale, limit.least_scale)
            peaks = Peaks(want, got)
            finest = peaks.worst(scale, limit.least_scale, 1)
            pair = cls(want, got, True, limit, np.array(scale), finest_error=finest.error if finest else 0.0)
            if limit.bias and bias_of(want, got, limit.least_scale) > limit.bias:
                return replace(pair, limit=Limit(limit.bias), biased=True)
            slices = limit.slice_leeway and peaks.worst(scale, limit.least_scale, limit.slice_leeway)
        if not slices or slices.error <= limit.rtol:
            return replace(pair, slice_error=slices.error if slices else 0.0)
        return replace(pair, scale=slices.scale_at_each(want.shape), slice_error=slices.error)

    def in_units(self, reference: Tensor) -> Self:
        """With a scale for each value, if the limit was measured for this tensor."""
        measured = self.limit.measured
        if measured is None or reference not in measured.gaps:
            return self
        gaps = measured.gaps[reference]
        scale = np.asarray(np.minimum(gaps, np.finfo(gaps.dtype).max / 2 * measured.rtol) / measured.rtol)
        return replace(self, limit=Limit(measured.rtol), scale=scale)

    @property
    def scale_of_tensor(self) -> Array:
        return np.array(max(scale_of(self.want), self.limit.least_scale))

    @property
    def axes(self) -> tuple[int, ...]:
        return picture_axes(self.want.shape)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """Both sides and the scale, in one shape. Like parts of the three are what the methods below take."""
        return self.want, self.got, np.broadcast_to(self.scale, self.want.shape)

    def pieces(self) -> Iterator[tuple[int, Array, Array, Array]]:
        """Like parts of the three arrays, flat, after the place where they start."""
        scales = self.arrays[2]
        for (start, want), (_, got) in zip(pieces(self.want), pieces(self.got), strict=True):
            yield start, want, got, scales.flat[start : start + want.size] if self.scale.ndim else self.scale

    def gaps(self, want: Array, got: Array) -> Array:
        """`|s - r|`. It is infinite where NaN or Inf differ, and at least 1 between unequal integers or strings."""
        if not is_numeric(want):
            return np.asarray(want != got, float)
        with np.errstate(all="ignore"):
            gaps = np.asarray(np.abs(numbers(got) - numbers(want)))
            if not self.floats:
                return np.asarray(np.maximum(gaps, want != got))
            if not np.isfinite(gaps).all():
                same = (want == got) | (np.isnan(want) & np.isnan(got))
                gaps = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
        return gaps

    def sizes(self, want: Array, scale: Array) -> Array:
        """`max(|r|, S)`, by which a gap is divided to give an error."""
        if not is_numeric(want):
            return np.ones(want.shape)
        return np.asarray(np.maximum(finite_magnitudes(want), scale))

    def allowed(self, want: Array, scale: Array) -> Array:
        """The largest gap that passes."""
        if not self.floats:
            return np.zeros(want.shape)
        if self.limit.atol is None:
            return np.asarray(self.limit.rtol * self.sizes(want, scale))
        return np.asarray(self.limit.atol + self.limit.rtol * finite_magnitudes(want))

    def faults(self, want: Array, got: Array, scale: Array) -> tuple[Array, Array]:
        """The flat places of the wrong values, and the gap at each."""
        gaps = self.gaps(want, got).reshape(-1)
        places = np.flatnonzero(gaps > self.allowed(want, scale).reshape(-1))
        return places, gaps[places]

    def distance_to(self, other: Array) -> float:
        """The root mean square of the errors of `other` against `want`, of which none counts as more than 1."""
        total = 0.0
        for _, want, got, scale in replace(self, got=other).pieces():
            errors = np.minimum(self.gaps(want, got) / (self.sizes(want, scale) if self.floats else 1), 1)
            total += float(np.square(errors, dtype=np.float64).sum())
        return math.sqrt(total / max(self.want.size, 1))

    def wrong_places(self) -> Array:
        """The flat places of all wrong values, in order."""
        found = [start + self.faults(*parts)[0] for start, *parts in self.pieces()]
        return np.concatenate([np.zeros(0, int), *found])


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
