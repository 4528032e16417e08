"""How far the suspect's value is from the reference's, and whether that passes a limit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from onnx import TensorProto

from bisect_ort.tensors.store import Array, Store, Tensor, Value, describe, type_name

# What differs where a size of error says too little: shape or type, the places of NaN and Inf, or exact values.
Mismatch: TypeAlias = Literal["shape", "nonfinite", "exact"]

_CHUNK = 1 << 16
_MEDIAN_SAMPLE = 1 << 14
_LARGEST = 1e300


@dataclass(frozen=True)
class Limit:
    """A value passes if `|s - r| <= rtol * max(|r|, S)`, or with `atol`, if `|s - r| <= atol + rtol * |r|`."""

    rtol: float
    atol: float | None = None


@dataclass(frozen=True)
class Difference:
    """`error` is the largest `|s - r| / max(|r|, S)` over finite values, and `worst` the `|s - r|` at `index`."""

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

    @property
    def severity(self) -> float:
        return float("inf") if self.mismatch else self.error


def is_float(element_type: int) -> bool:
    return element_type != TensorProto.UNDEFINED and "float" in type_name(element_type)


def compare(store: Store, reference: Value, suspect: Value, limit: Limit) -> Difference:
    same = Difference(True, 0.0, limit.rtol, describe(reference), describe(suspect))
    if reference == suspect:
        return replace(same, total=reference.size if isinstance(reference, Tensor) else 0)
    if same.reference != same.suspect:
        return replace(same, agrees=False, mismatch="shape")
    if isinstance(reference, Tensor) and isinstance(suspect, Tensor):
        return _compare_arrays(store.get(reference), store.get(suspect), is_float(reference.type), limit, same)
    assert isinstance(reference, tuple) and isinstance(suspect, tuple)
    return worst_of([compare(store, *pair, limit) for pair in zip(reference, suspect, strict=True)])


def worst_of(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda difference: (not difference.agrees, difference.severity))


def scale_of(reference: Array) -> float:
    """S: the largest magnitude, capped so that a few huge values (an attention mask) don't hide the rest."""
    flat = reference.reshape(-1)
    sample = _magnitudes(flat[:: flat.size // _MEDIAN_SAMPLE | 1])
    cap = 30 * float(np.median(sample)) if sample.size else np.inf
    largest = 0.0
    for chunk in _chunks(flat):
        peak = _peak(_widen(chunk))
        largest = max(largest, peak if peak < np.inf else float(_magnitudes(chunk).max(initial=0)))
        if largest >= cap:
            return cap
    return largest


def has_nonfinite(store: Store, tensor: Tensor) -> bool:
    return is_float(tensor.type) and not all(np.isfinite(part).all() for part in _chunks(store.get(tensor).reshape(-1)))


def _peak(values: Array) -> float:
    """The largest magnitude, or NaN."""
    return float(np.maximum(values.max(), -values.min()))


def _magnitudes(values: Array) -> Array:
    magnitudes = np.abs(_widen(values))
    kept: Array = magnitudes[(magnitudes > 0) & (magnitudes < np.inf)]
    return kept


def _widen(values: Array) -> Array:
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)


def _chunks(flat: Array) -> Iterator[Array]:
    return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))


def _compare_arrays(reference: Array, suspect: Array, floats: bool, limit: Limit, same: Difference) -> Difference:
    # Against a reference of all zeros, the error is absolute.
    scale = (scale_of(reference) or 1.0) if floats else 1.0
    wrong, error, mismatched = 0, 0.0, False
    worst_rank, worst, place = -1.0, 0.0, 0
    for number, (want, got) in enumerate(
        zip(_chunks(reference.reshape(-1)), _chunks(suspect.reshape(-1)), strict=True)
    ):
        # Most chunks of a large tensor can hold neither a wrong value nor a worse one, and three passes show that.
        if floats and number and limit.atol is None:
            with np.errstate(all="ignore"):
                if _peak(_widen(got) - _widen(want)) <= scale * min(error, limit.rtol):
                    continue
        gaps, errors, unequal, failed = _float_gaps(want, got, scale, limit) if floats else _exact_gaps(want, got)
        wrong += int(np.count_nonzero(failed))
        error = max(error, float(errors.max()))
        ranks = errors
        if unequal.any():
            mismatched, ranks = True, np.where(unequal, np.inf, errors) if floats else gaps
        at = int(ranks.argmax())
        if ranks[at] > worst_rank:
            worst_rank, worst, place = float(ranks[at]), float(gaps[at]), number * _CHUNK + at
    return replace(
        same,
        agrees=wrong == 0,
        error=min(error, _LARGEST),
        mismatch=("nonfinite" if floats else "exact") if mismatched else None,
        wrong=wrong,
        total=reference.size,
        worst=min(worst, _LARGEST),
        index=tuple(map(int, np.unravel_index(place, reference.shape))),
    )


def _float_gaps(want: Array, got: Array, scale: float, limit: Limit) -> tuple[Array, Array, Array, Array]:
    want, got = _widen(want), _widen(got)
    with np.errstate(all="ignore"):
        gaps, size = np.abs(got - want), np.abs(want)
        unequal = np.zeros(gaps.shape, bool)
        if not np.isfinite(gaps).all():
            finite = np.isfinite(want) & np.isfinite(got)
            unequal = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
            gaps, size = np.where(finite, gaps, 0), np.where(finite, size, 0)
        errors = gaps / np.maximum(size, scale)
        failed = errors > limit.rtol if limit.atol is None else gaps > limit.atol + limit.rtol * size
    return gaps, errors, unequal, failed | unequal


def _exact_gaps(want: Array, got: Array) -> tuple[Array, Array, Array, Array]:
    unequal = want != got
    if want.dtype.kind in "Oc":
        return unequal.astype(float), unequal.astype(float), unequal, unequal
    size = want.astype(np.float64)
    gaps = np.maximum(np.abs(got.astype(np.float64) - size), unequal)
    return gaps, gaps / np.maximum(np.abs(size), 1), unequal, unequal
