"""The result in float64, by `onnx.reference`. It tells which of two sides is the more exact."""

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import in_float64
from bisect_ort.graph.weights import self_contained
from bisect_ort.probe import Oracle
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, is_float


def exact_results(oracle: Oracle, graph: Graph, feed: Feed) -> Feed:
    """Rounded to float32 once, at the end. Empty if they can't be had."""
    store = oracle.store
    store.need(feed.values())
    model = oracle.file_of(Graph(in_float64(self_contained(graph.proto, store))))
    exact = oracle.referee.evaluate(model, {name: _as(store, value, np.float64) for name, value in feed.items()})
    return {name: _as(store, value, np.float32) for name, value in (exact or {}).items()}


def is_float32(value: Value) -> bool:
    return isinstance(value, Tensor) and value.dtype == np.float32


def _as(store: Store, value: Value, dtype: type[np.floating]) -> Value:
    return store.put(store.get(value).astype(dtype)) if isinstance(value, Tensor) and is_float(value.type) else value
