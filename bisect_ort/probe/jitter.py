"""Inputs that are moved by rounding at random, and how far the results then reach: stochastic arithmetic.

CESTAC and Verificarlo work in this way.
"""

import math
from collections.abc import Iterator

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import MEASURING, SETTINGS_AT
from bisect_ort.graph.protos import walk
from bisect_ort.graph.shapes import declare
from bisect_ort.graph.weights import array_of
from bisect_ort.probe.allowance import Allowance
from bisect_ort.tensors.scales import finite_magnitudes, numbers, scale_of
from bisect_ort.tensors.store import Array, Feed, Store, Tensor, is_float

# Larger weights are those of a product, which its other factor moves as far.
_SMALL_WEIGHTS = 1 << 14


class Jitter:
    """`graph` has the small weights as inputs too, and `feed` holds them. The `moving` inputs are the floats."""

    def __init__(self, graph: Graph, feed: Feed, allowance: Allowance, store: Store) -> None:
        self._allowance, self._store = allowance, store
        settings = _settings_of(graph)
        weights = _small_weights(graph, store) if allowance.of_constants else {}
        lifted = {name: value for name, value in weights.items() if name not in settings and name not in feed}
        self.graph, self.feed = _with_inputs(graph, feed, lifted), {**feed, **lifted}
        self.moving = {
            name: value
            for name, value in self.feed.items()
            if isinstance(value, Tensor) and is_float(value.type) and value.size and name not in settings
        }

    def feeds(self) -> Iterator[Feed]:
        """Without end, and the same each time. Each value moves by up to half its allowance, and then the other way."""
        random = np.random.default_rng(0)
        arrays = {name: self._store.get(value) for name, value in self.moving.items()}
        while True:
            moves = {name: self._move(array, random) for name, array in arrays.items()}
            for sign in (1, -1):
                moved = {name: _added(array, sign * moves[name]) for name, array in arrays.items()}
                yield {**self.feed, **{name: self._store.put(array) for name, array in moved.items()}}

    def _move(self, array: Array, random: np.random.Generator) -> Array:
        allowance, sizes = self._allowance, finite_magnitudes(array)
        base = sizes.max(-1, keepdims=True) if allowance.by_row and sizes.ndim else sizes
        reach = np.maximum(allowance.inputs * base, sizes * (sizes < allowance.smallest))
        # From a quarter to a half, with either sign.
        shares = random.random(array.shape, np.float32) / 2 - 0.25
        return np.asarray(reach * (shares + np.copysign(np.float32(0.25), shares)))


def _added(array: Array, move: Array) -> Array:
    """A mask at the end of its type's range stays there."""
    with np.errstate(all="ignore"):
        moved = np.asarray(numbers(array) + move).astype(array.dtype, copy=False)
        is_finite = np.isfinite(numbers(moved))
        return moved if is_finite.all() else np.where(is_finite, moved, array)


def _settings_of(graph: Graph) -> set[str]:
    """The values that set a size or a form, and all that those are computed from."""
    found = set()
    for node in walk(graph.nodes.values()):
        found |= {value for at, value in enumerate(node.input) if at in SETTINGS_AT.get(node.op_type, ())}
    computing = {name for name, node in graph.nodes.items() if node.op_type not in MEASURING}
    return found.union(*(graph.reads[name] for name in graph.ancestors(found, computing)))


def _small_weights(graph: Graph, store: Store) -> dict[str, Tensor]:
    found = {}
    for name in graph.readers:
        stored = graph.constant(name)
        if stored is not None and is_float(stored.data_type) and 0 < math.prod(stored.dims) <= _SMALL_WEIGHTS:
            found[name] = store.put(array_of(stored, store))
    return found


def _with_inputs(graph: Graph, feed: Feed, more: Feed) -> Graph:
    if not more:
        return graph
    inputs = [graph.declared[name] for name in feed]
    inputs += [declare(name, None, [value], "static") for name, value in more.items()]
    return graph.rebuilt(list(graph.nodes.values()), inputs, list(graph.proto.graph.output))


class Reach:
    """It grows with each result that the reference gives for inputs that were moved by half their allowance."""

    def __init__(self, want: Array, floats: bool, allowance: Allowance) -> None:
        self.floats = floats
        self._want = self._low = self._high = _exactly(want)
        sizes = finite_magnitudes(want)
        self._unmoved = allowance.result * sizes + allowance.least
        if allowance.plane:
            largest = sizes.max(tuple(range(sizes.ndim))[-2:], keepdims=True)
            self._unmoved += allowance.plane * np.minimum(largest, min(scale_of(want), float(largest.max())))

    def add(self, result: Array) -> None:
        """An input that was moved out of the operator's domain shows nothing."""
        moved = _exactly(result)
        moved = np.where(np.isfinite(moved), moved, self._want)
        self._low, self._high = np.minimum(self._low, moved), np.maximum(self._high, moved)

    def gaps(self) -> Array:
        """The largest that rounding explains, for floats."""
        if self._low is self._want:
            return np.asarray(self._unmoved)
        moved = np.maximum(self._high - self._want, self._want - self._low)
        return np.asarray(self._unmoved + 2 * finite_magnitudes(moved))

    def misses(self, got: Array) -> Array:
        """Where `got` is out of reach. An integer must lie between those that the reference gave."""
        got = _exactly(got)
        if not self.floats:
            return np.asarray((got < self._low) | (got > self._high))
        is_same = (got == self._want) | (np.isnan(got) & np.isnan(self._want))
        return np.asarray(~(is_same | (np.abs(got - self._want) <= self.gaps())))

    def overshoot(self, got: Array) -> float:
        """The largest gap, over the largest that rounding explains at any value. None explains a NaN."""
        if (np.isfinite(numbers(got)) != np.isfinite(self._want)).any():
            return math.inf
        return float(finite_magnitudes(numbers(got) - self._want).max() / self.gaps().max())


def _exactly(array: Array) -> Array:
    """No float holds every int64."""
    return array if array.dtype.kind in "iu" else numbers(array)
