"""How far the suspect's value is from the reference's, and whether that passes a limit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from bisect_ort.tensors.pair import Limit, Measured, Pair
from bisect_ort.tensors.scales import numbers, pieces
from bisect_ort.tensors.store import Array, Store, Tensor, Value, describe, is_float

# What differs where a size of error says too little: shape or type, the places of NaN and Inf, or exact values.
Mismatch: TypeAlias = Literal["shape", "nonfinite", "exact"]

_LARGEST = 1e300


@dataclass(frozen=True)
class Difference:
    """`error` is the largest `|s - r| / max(|r|, S)` over finite values, or up to 1, that of a slice by its own S.

    `judged` is that error as the limit takes it, which may be over the whole tensor. `units` is the largest gap in
    rounding units, where those decide; `limit` is then the error that so many of them as are allowed would give.
    `worst` is the largest `|s - r|` among the wrong values, and `index` its place. A NaN or Inf that differs counts
    first, with a `worst` of 0. Where no value is wrong, they are those of the largest error.
    """

    agrees: bool
    error: float
    limit: float
    reference: str
    suspect: str
    mismatch: Mismatch | None = None
    wrong: int = 0
    total: int = 0
    worst: float = 0.0
    index: tuple[int, ...] = ()
    judged: float | None = None
    units: float | None = None

    @property
    def severity(self) -> float:
        return float("inf") if self.mismatch else self.finite_severity

    @property
    def finite_severity(self) -> float:
        return self.error if self.judged is None else self.judged


def compare(store: Store, reference: Value, suspect: Value, limit: Limit) -> Difference:
    same = Difference(True, 0.0, limit.rtol, describe(reference), describe(suspect))
    if reference == suspect:
        return replace(same, total=reference.size if isinstance(reference, Tensor) else 0)
    if same.reference != same.suspect:
        return replace(same, agrees=False, mismatch="shape")
    if isinstance(reference, Tensor) and isinstance(suspect, Tensor):
        pair = Pair.of(store.get(reference), store.get(suspect), reference.type, limit)
        with np.errstate(all="ignore"):
            relative, in_units = _relative(pair, same), pair.in_units(reference)
            if in_units is pair or not limit.measured:
                return relative
            return _decided_by_units(relative, _compare_arrays(in_units, same), limit.measured)
    assert isinstance(reference, tuple) and isinstance(suspect, tuple)
    return worst_of(compare(store, *pair, limit) for pair in zip(reference, suspect, strict=True))


def pair_of(store: Store, reference: Value, suspect: Value, limit: Limit) -> Pair | None:
    """None unless both are tensors of one type and shape."""
    if isinstance(reference, Tensor) and isinstance(suspect, Tensor) and describe(reference) == describe(suspect):
        return Pair.of(store.get(reference), store.get(suspect), reference.type, limit).in_units(reference)
    return None


def distance(store: Store, reference: Value, suspect: Value, limit: Limit) -> float:
    """A typical error, from 0 to 1. Unlike the largest, it tells which of two values is the nearer."""
    if reference == suspect:
        return 0.0
    if isinstance(reference, tuple) and isinstance(suspect, tuple) and len(reference) == len(suspect):
        return max(distance(store, *items, limit) for items in zip(reference, suspect, strict=True))
    pair = pair_of(store, reference, suspect, limit)
    return pair.distance_to(pair.got) if pair else 1.0


def worst_of(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda difference: (not difference.agrees, difference.severity))


def has_nonfinite(store: Store, tensor: Tensor) -> bool:
    return is_float(tensor.type) and not all(np.isfinite(part).all() for _, part in pieces(store.get(tensor)))


def _relative(pair: Pair, same: Difference) -> Difference:
    """The error that the user reads is the same by any limit."""
    judged = _compare_arrays(pair, same)
    whole = _compare_arrays(replace(pair, scale=pair.scale_of_tensor), same) if pair.scale.ndim else judged
    error = max(whole.error, min(pair.finest_error, 1))
    return replace(judged, error=error, judged=min(max(judged.error, pair.slice_error), _LARGEST))


def _decided_by_units(relative: Difference, measured: Difference, allowed: Measured) -> Difference:
    """The user still reads a relative error."""
    share = measured.error / allowed.rtol
    limit = relative.error / share if share else allowed.rtol
    units = min(share * allowed.units, _LARGEST)
    return replace(measured, error=relative.error, judged=relative.judged, limit=limit, units=units)


def _compare_arrays(pair: Pair, same: Difference) -> Difference:
    wrong, error = 0, 0.0
    # The gap and the flat place of the worst wrong value, and of the value with the largest error.
    worst_wrong = worst_right = (0.0, 0)
    for start, want, got, scale in pair.pieces():
        if start and _holds_nothing_worse(pair, want, got, error):
            continue
        gaps = pair.gaps(want, got)
        errors = gaps / pair.sizes(want, scale)
        errors[np.isinf(gaps)] = 0
        at = int(errors.argmax())
        if errors[at] > error:
            error, worst_right = float(errors[at]), (float(gaps[at]), start + at)
        wrong_gaps = np.where(gaps > pair.allowed(want, scale), gaps, 0)
        wrong += int(np.count_nonzero(wrong_gaps))
        at = int(wrong_gaps.argmax())
        if wrong_gaps[at] > worst_wrong[0]:
            worst_wrong = float(wrong_gaps[at]), start + at
    gap, place = worst_wrong if wrong else worst_right
    mismatch: Mismatch | None = None
    if wrong and not pair.floats:
        mismatch = "exact"
    elif np.isinf(gap):
        mismatch, gap = "nonfinite", 0.0
    return replace(
        same,
        agrees=wrong == 0,
        error=min(error, _LARGEST),
        limit=pair.limit.rtol,
        mismatch=mismatch,
        wrong=wrong,
        total=pair.want.size,
        worst=min(gap, _LARGEST),
        index=tuple(map(int, np.unravel_index(place, pair.want.shape))),
    )


def _holds_nothing_worse(pair: Pair, want: Array, got: Array, error: float) -> bool:
    """Most pieces of a large tensor hold no wrong value and no larger error, and three passes show that."""
    if not pair.floats or pair.limit.atol is not None:
        return False
    gaps = numbers(got) - numbers(want)
    return bool(np.maximum(gaps.max(), -gaps.min()) <= pair.scale.min() * min(error, pair.limit.rtol))
