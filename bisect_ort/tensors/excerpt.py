"""A bounded picture of two tensors, from which a report can be drawn after the tensors are gone."""

from dataclasses import dataclass

import numpy as np

from bisect_ort.tensors.compare import compare, worst_of
from bisect_ort.tensors.pair import Limit, Pair, is_numeric
from bisect_ort.tensors.patterns import patterns
from bisect_ort.tensors.planes import Plane, planes, side_by_side
from bisect_ort.tensors.scales import numbers, pieces
from bisect_ort.tensors.store import Array, Store, Tensor, Value
from bisect_ort.tensors.survey import Survey

_BINS = 40
_SAMPLE = 1 << 17
_LONGEST_STRING = 60


@dataclass(frozen=True)
class Spread:
    """One side's values. `low` and `high` are the finite extremes; `counts` is a histogram, sampled if large."""

    low: float | None
    high: float | None
    nan: int
    inf: int
    counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class Element:
    """Values are text, which holds NaN, Inf, strings and 64-bit integers exactly."""

    index: tuple[int, ...]
    reference: str
    suspect: str


@dataclass(frozen=True)
class Excerpt:
    """`item` is the place of this tensor in a sequence. Both histograms divide `span` into equal bins."""

    item: tuple[int, ...] = ()
    planes: tuple[Plane, ...] = ()
    worst: tuple[Element, ...] = ()
    patterns: tuple[str, ...] = ()
    span: tuple[float, float] | None = None
    reference: Spread | None = None
    suspect: Spread | None = None


def excerpt(store: Store, reference: Value, suspect: Value, limit: Limit) -> Excerpt | None:
    """None where there are no values to show. Reads the tensors piece by piece."""
    item: tuple[int, ...] = ()
    while isinstance(reference, tuple) and isinstance(suspect, tuple) and len(reference) == len(suspect) > 0:
        items = [compare(store, *pair, limit) for pair in zip(reference, suspect, strict=True)]
        at = items.index(worst_of(items))
        item, reference, suspect = (*item, at), reference[at], suspect[at]
    if not (isinstance(reference, Tensor) and isinstance(suspect, Tensor) and reference.size + suspect.size):
        return None
    want, got = store.get(reference), store.get(suspect)
    with np.errstate(all="ignore"):
        spreads = _spreads(want, got) if is_numeric(want) and is_numeric(got) else (None, None, None)
        if (reference.type, reference.shape) != (suspect.type, suspect.shape):
            return Excerpt(item, side_by_side(want, got), (), (), *spreads)
        pair = Pair.of(want, got, reference.type, limit).in_units(reference)
        survey = Survey(pair)
        worst = tuple(Element(index, _text(want[index]), _text(got[index])) for index in survey.worst())
        return Excerpt(item, planes(pair, survey), worst, patterns(pair, survey), *spreads)


def _text(value: object) -> str:
    if isinstance(value, str):
        return repr(value[:_LONGEST_STRING]) + ("..." if len(value) > _LONGEST_STRING else "")
    return str(value)


def _spreads(want: Array, got: Array) -> tuple[tuple[float, float] | None, Spread, Spread]:
    first, second = _extremes(want), _extremes(got)
    ends = [end for side in (first, second) for end in side[:2] if end is not None]
    if not ends:
        return None, Spread(*first), Spread(*second)
    span = min(ends), max(ends)
    return span, Spread(*first, _histogram(want, span)), Spread(*second, _histogram(got, span))


def _extremes(array: Array) -> tuple[float | None, float | None, int, int]:
    ends: list[float] = []
    nan = inf = 0
    for _, piece in pieces(array):
        values = numbers(piece)
        if not (finite := np.isfinite(values)).all():
            nan, inf = nan + int(np.isnan(values).sum()), inf + int(np.isinf(values).sum())
            values = values[finite]
        if values.size:
            ends += [float(values.min()), float(values.max())]
    return min(ends, default=None), max(ends, default=None), nan, inf


def _histogram(array: Array, span: tuple[float, float]) -> tuple[int, ...]:
    sample = array.reshape(-1)[:: array.size // _SAMPLE | 1].astype(np.float64)
    # Halved, so that the width of the widest span is still finite.
    low, high = span[0] / 2, span[1] / 2
    bins = (sample[np.isfinite(sample)] / 2 - low) / (high - low or 1) * _BINS
    return tuple(np.bincount(np.minimum(bins.astype(int), _BINS - 1), minlength=_BINS).tolist())
