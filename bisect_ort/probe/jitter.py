"""Inputs that are moved by rounding, at random: stochastic arithmetic, as in CESTAC and Verificarlo."""

import math
from collections.abc import Iterator

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import MEASURING, SETTINGS_AT
from bisect_ort.graph.protos import walk
from bisect_ort.graph.shapes import declare
from bisect_ort.graph.weights import array_of
from bisect_ort.probe.allowance import Allowance
from bisect_ort.tensors.scales import finite_magnitudes, numbers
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
