"""Passes that put synthetic values in place of the user's. Each only proposes."""

import math
from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np

from bisect_ort.repro.case import HeldTensor, Made, TestCase
from bisect_ort.repro.disclosure import MOST_KEPT_AS_RANKS, is_theirs
from bisect_ort.repro.formula import Formula
from bisect_ort.tensors.scales import numbers
from bisect_ort.tensors.store import Array, is_float

# Given a slot, its values, and a number that only equal tensors share.
Style: TypeAlias = Callable[[HeldTensor, Array, int], Made | None]

_SAMPLE = 1 << 16


def restyled(case: TestCase, style: Style, names: Collection[str] | None = None) -> TestCase:
    """Tensors that were equal stay equal, since a runtime may share them."""
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(slot.tensor for slot in case.slots))}

    def make(slot: HeldTensor) -> Made | None:
        if (names is None or slot.name in names) and slot.role not in ("sizes", "setting") and is_theirs(case, slot):
            return style(slot, case.store.get(slot.tensor), numbers[slot.tensor])
        return None

    return case.with_tensors(make)


def simple(slot: HeldTensor, values: Array, number: int) -> Made | None:
    """Small whole numbers or tenths, with the signs that the tensor had."""
    if values.dtype.kind == "O" or slot.role in ("boxes", "targets"):
        return ranked(slot, values, number)
    if values.dtype.kind == "b":
        return _by(Formula(0, 1, 2, number % 2), values)
    if not (bounds := _bounds(slot, values)):
        return None
    low, high = bounds
    if slot.role == "indices":
        return _by(Formula(0, 1, min(max(int(high), 0) + 1, 7)), values)
    step = 0.1 if is_float(slot.tensor.type) and (max(-low, high) <= 2 or slot.role == "points") else 1
    first, count = (-8, 17) if low < 0 < high else (-7, 7) if low < 0 else (1, 7)
    return _by(Formula(round(first * step, 1), step, count, (3 * number + 1) % count), values)


def alike(slot: HeldTensor, values: Array, number: int, share: float = 1) -> Made | None:
    """Round numbers over about the same range, for a fault that takes large values or a small spread."""
    bounds = _bounds(slot, values) if values.dtype.kind not in "Ob" and slot.role in ("data", "points") else None
    if not bounds:
        return simple(slot, values, number)
    low, high = bounds
    if low * high > 0:
        low, high = (middle := (low + high) / 2) - (reach := share * (high - low) / 2), middle + reach
    digits = -math.floor(math.log10((high - low) or abs(high) or 1))
    if low == high:
        rounded = round(low, digits) or low
        first = rounded if is_float(slot.tensor.type) else int(rounded)
        # A number that is round already stays the user's.
        return _by(Formula(first, 0, 2), values) if not np.isclose(first, low, 1e-6, 0) else None
    first, step = math.ceil(low * 10 ** (digits + 1)) / 10 ** (digits + 1), float(f"{(high - low) / 110:.1e}")
    if not is_float(slot.tensor.type):
        # An odd step keeps the low bits busy.
        first, step = int(first), int(step) | 1
    count = next(prime for prime in (101, 53, 17, 7, 3, 2) if first + (prime - 1) * step <= high or prime == 2)
    return _by(Formula(first, step, count, (3 * number + 1) % count), values)


def closer(slot: HeldTensor, values: Array, number: int) -> Made | None:
    """As `alike`, without the outliers' reach, which makes a loss of precision easier to see."""
    return alike(slot, values, number, 0.1)


def ranked(slot: HeldTensor, values: Array, number: int = 0) -> Made | None:
    """Whole numbers in the same order, with the same signs and the same ties. Boxes stay boxes, and indices apart."""
    if values.size > MOST_KEPT_AS_RANKS and values.dtype.kind != "O" and slot.role == "data":
        return None
    distinct, places = np.unique(values, return_inverse=True)
    if values.dtype.kind == "O":
        words = np.array([f"s{place}" for place in range(distinct.size)], object)
        return words[places.reshape(-1)].reshape(values.shape), "ranks"
    if values.dtype.kind in "bc":
        return None
    distinct = distinct.astype(np.float64)
    finite = np.isfinite(distinct)
    ranks = np.cumsum(finite) - 1 - np.count_nonzero(finite & (distinct < 0))
    if slot.role not in ("indices", "targets") and 0 not in distinct:
        ranks += distinct > 0
    new = np.where(finite, ranks, distinct)[places.reshape(-1)].astype(values.dtype).reshape(values.shape)
    return new, "ranks"


def _by(formula: Formula, like: Array) -> Made:
    return formula.values(like.shape, like.dtype), formula


def _bounds(slot: HeldTensor, values: Array) -> tuple[float, float] | None:
    if values.dtype.kind == "c":
        return None
    sample = values.reshape(-1)[:: values.size // _SAMPLE | 1]
    sample = numbers(sample) if is_float(slot.tensor.type) else sample.astype(np.float64)
    finite = sample[np.isfinite(sample)]
    return (float(finite.min()), float(finite.max())) if finite.size else None
