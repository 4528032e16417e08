"""Differences that an operator allows: a step at a rounding boundary, the order of ties, the winner of two writes."""

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import QUANTIZING
from bisect_ort.graph.protos import attribute
from bisect_ort.graph.weights import array_of
from bisect_ort.tensors.store import Array, Feed, Store, Tensor

# Cutting off where one should round moves half of all values by a step; rounding moves a few.
_STEPPED_SHARE = 0.05


def is_free_choice(store: Store, graph: Graph, name: str, inputs: Feed, expected: Feed, actual: Feed) -> bool:
    node = graph.nodes[name]
    if node.op_type not in (*QUANTIZING, "TopK", "ScatterND", "ScatterElements"):
        return False
    pairs = {index: (expected[v], actual[v]) for index, v in enumerate(node.output) if v in expected and v in actual}
    results = {
        index: (store.get(want), store.get(got))
        for index, (want, got) in pairs.items()
        if isinstance(want, Tensor) and isinstance(got, Tensor) and (want.type, want.shape) == (got.type, got.shape)
    }
    if not results or len(results) < len(pairs):
        return False
    if node.op_type in QUANTIZING:
        return 0 in results and _by_single_steps(*results[0])

    def given(value: str) -> Array:
        tensor, constant = inputs.get(value), graph.constant(value)
        return store.get(tensor) if isinstance(tensor, Tensor) or constant is None else array_of(constant, store)  # type: ignore[arg-type]

    if not all(isinstance(inputs.get(value), Tensor) or graph.constant(value) is not None for value in node.input):
        return False
    if node.op_type == "TopK":
        return all(_same_top(node, given(node.input[0]), index == 1, *pair) for index, pair in results.items())
    return _only_where_written_twice(node, given(node.input[1]), *results[0])


def _by_single_steps(want: Array, got: Array) -> bool:
    if want.dtype.kind == "f" or "float" in want.dtype.name:
        return False
    steps = np.abs(want.astype(np.int64) - got.astype(np.int64))
    return bool(steps.max(initial=0) == 1 and steps.sum() <= max(1, _STEPPED_SHARE * steps.size))


def _same_top(node: NodeProto, values: Array, are_indices: bool, want: Array, got: Array) -> bool:
    axis = attribute(node, "axis", -1)
    if are_indices:
        if ((got < 0) | (got >= values.shape[axis])).any() or not np.diff(np.sort(got, axis), axis=axis).all():
            return False
        want, got = (np.take_along_axis(values, indices, axis) for indices in (want, got))
    if not attribute(node, "sorted", 1):
        want, got = np.sort(want, axis), np.sort(got, axis)
    return np.array_equal(want, got)


def _only_where_written_twice(node: NodeProto, indices: Array, want: Array, got: Array) -> bool:
    if attribute(node, "reduction", b"none") != b"none":
        return False
    if node.op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[attribute(node, "axis", 0)] = indices
    writes = np.zeros(want.shape, np.int32)
    np.add.at(writes, tuple(places), 1)
    return bool((writes[want != got] > 1).all())
