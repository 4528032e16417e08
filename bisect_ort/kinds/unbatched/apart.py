"""The reference: each sample runs alone, and its results are put where the batch has them.

Where that is follows from a tensor's shapes in three runs: the batch, one sample with its padding, and the sample
without. Shapes can't tell in which order sizes were folded into one axis, so there the values decide.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes, shape_of
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.store import Array, Feed, Store, Tensor, Value


@dataclass(frozen=True)
class Split:
    """A batch as `feeds`: one for each of its `rows` that has a real position, and last a row with its padding."""

    real: Array
    rows: Sequence[int]
    feeds: Sequence[Feed]
    numbers_samples: bool

    @classmethod
    def of(cls, store: Store, sizes: OpenSizes, feed: Feed) -> "Split":
        real = sizes.real(store, feed)
        rows = [row for row in range(len(real)) if real[row].any()]
        shortest = min(rows, key=lambda row: real[row].sum(), default=None)
        padded = feed if shortest is None else sizes.sample(store, feed, shortest)
        feeds = [*(sizes.sample(store, feed, row, real[row]) for row in rows), padded]
        return cls(real, rows, feeds, sizes.numbers_samples)

    def joined(self, store: Store, batch: Value, results: Sequence[Value], keeps_padding: bool = True) -> Value:
        """The `batch` with the `results` of the feeds in their places. Where they have none, a sequence of them."""
        *samples, padded = results
        if all(isinstance(each, tuple) for each in results):
            return tuple(item for each in samples if isinstance(each, tuple) for item in each)
        tensors = [each for each in samples if isinstance(each, Tensor)]
        if not (isinstance(batch, Tensor) and isinstance(padded, Tensor) and len(tensors) == len(samples)):
            return tuple(samples)
        if any(len(each.shape) != len(batch.shape) for each in (padded, *tensors)):
            return tuple(samples)
        has_no_batch_axis = len(self.real) > 1 and all(each.shape == batch.shape for each in tensors)
        if has_no_batch_axis:
            return tensors[0] if len(set(tensors)) == 1 else tuple(samples)

        own, arrays = store.get(batch), [store.get(each) for each in tensors]
        orders = [
            list(self._orders(size, padded.shape[axis], [each.shape[axis] for each in tensors]))
            for axis, size in enumerate(batch.shape)
        ]
        layouts = [[np.ix_(*indices) for indices in zip(*order, strict=True)] for order in itertools.product(*orders)]
        if not layouts:
            return tuple(samples)
        if not batch.shape:
            return tensors[0]
        places = layouts[0] if len(layouts) == 1 else min(layouts, key=lambda each: _gap(own, each, arrays))
        if self.numbers_samples and own.ndim <= 2:
            arrays = self._renumbered([own[place] for place in places], arrays)
        joined = own.copy() if keeps_padding else np.zeros_like(own)
        for place, array in zip(places, arrays, strict=True):
            joined[place] = array
        # Samples that share their places have overwritten one another.
        if any(joined[place].tobytes() != array.tobytes() for place, array in zip(places, arrays, strict=True)):
            return store.put(joined) if joined.dtype == object else tuple(samples)
        return store.put(joined)

    def _renumbered(self, in_batch: list[Array], alone: list[Array]) -> list[Array]:
        """A list of boxes or indices has a column for the number of the sample, and alone each is number 0."""
        marks = [(own == row) & (each == 0) for row, own, each in zip(self.rows, in_batch, alone, strict=True)]
        for along in range(alone[0].ndim):
            columns = [each.all(along, keepdims=True) for each in marks]
            if len({each.shape for each in columns}) == 1 and np.all(columns, 0).any():
                return [np.where(np.all(columns, 0), own, each) for own, each in zip(in_batch, alone, strict=True)]
        return alone

    def _orders(self, size: int, of_padded: int, of_samples: list[int]) -> Iterator[list[Array]]:
        """Each way in which an axis of this `size` may hold the samples, as the indices of each."""
        count, length = self.real.shape
        real = [np.flatnonzero(self.real[row]) for row in self.rows]
        folded_rows = count if size == count * of_padded else 1
        is_shortened = any(each != of_padded for each in of_samples)
        folded_length = length if is_shortened else 1
        rest = size // (folded_rows * folded_length)
        positions = real if is_shortened else [np.arange(1)] * len(real)
        if size == folded_rows * folded_length * rest and of_samples == [rest * len(each) for each in positions]:
            factors = folded_rows, folded_length, rest
            folded = [factor for factor in range(3) if factors[factor] != 1]
            for order in itertools.permutations(folded):
                indices = np.arange(size).reshape([factors[factor] for factor in order])
                indices = indices.transpose(np.argsort(order)).reshape(factors)
                yield [
                    np.sort(indices[row % folded_rows, at], axis=None)
                    for row, at in zip(self.rows, positions, strict=True)
                ]
        elif size == sum(of_samples) and len(of_samples) > 1 and size != of_padded:
            # As many as were found in each sample, one sample after another.
            yield np.split(np.arange(size), np.cumsum(of_samples)[:-1])
        elif size >= max(of_samples, default=0):
            # A length with a stride, or with further tokens before or behind it.
            yield [np.arange(each) for each in of_samples]
            yield [np.arange(size - each, size) for each in of_samples]
            extra = size - length
            if extra > 0 and of_samples == [len(each) + extra for each in real]:
                yield [np.r_[:extra, extra + each] for each in real]
                yield [np.r_[each, length:size] for each in real]


@dataclass(frozen=True)
class Apart:
    """A `View` of the reference. The padding keeps the values of the batch, so only real positions can differ.

    `batch_axes` are those that outputs declare. `inner` has further inputs for each feed of the split, for a cut.
    A batch has no results if one of its samples fails.
    """

    sizes: OpenSizes
    batch_axes: dict[str, int] = field(default_factory=dict)
    inner: Sequence[Feed] = ()

    @classmethod
    def of_model(cls, graph: Graph, sizes: OpenSizes) -> "Apart":
        batch_axes: dict[str, int] = {}
        for name in graph.outputs:
            for axis, size in enumerate(graph.declared[name].type.tensor_type.shape.dim):
                if size.dim_param == sizes.batch:
                    batch_axes.setdefault(name, axis)
        return cls(sizes, batch_axes)

    def run(self, store: Store, run: Callable[[Feed], Feed | Failure], feed: Feed) -> Feed | Failure:
        split = Split.of(store, self.sizes, feed)
        feeds = split.feeds
        if self.inner:
            feeds = [{**each, **inner} for each, inner in zip(feeds, self.inner, strict=True)]
        results: list[Feed] = []
        for each in (*feeds, feed):
            result = run(each)
            if isinstance(result, Failure) and result.ends_session:
                return result
            results.append({} if isinstance(result, Failure) else result)
        *of_samples, of_batch = results
        if not all(of_samples):
            return dict.fromkeys(of_batch)
        joined = {}
        for name in of_samples[0]:
            axis = self.batch_axes.get(name)
            is_misshapen = axis is not None and shape_of(of_batch, name)[axis : axis + 1] != (len(split.real),)
            is_one_row = axis is not None and shape_of(of_samples[0], name)[axis : axis + 1] == (1,)
            batch = None if is_misshapen and is_one_row else of_batch.get(name)
            joined[name] = split.joined(store, batch, [each[name] for each in of_samples])
        return joined


def _gap(batch: Array, places: Sequence[tuple[Array, ...]], samples: Sequence[Array]) -> float:
    if batch.dtype == object:
        return float(sum((batch[place] != sample).sum() for place, sample in zip(places, samples, strict=True)))
    with np.errstate(all="ignore"):
        gaps = [np.abs(batch[place].astype(float) - sample) for place, sample in zip(places, samples, strict=True)]
        # So that neither a mask's huge values nor NaN decide alone.
        return float(sum(np.fmin(gap, 1).sum() for gap in gaps))
