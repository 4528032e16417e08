"""The tensors of an observation as a report shows them, and whether an output of scores picks the same class."""

import re
from collections.abc import Iterator

from bisect_ort.graph.graph import Graph
from bisect_ort.probe import Observation
from bisect_ort.result import Comparison, Top
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.store import Store, Tensor, Value, describe, is_float

_SCORES = re.compile(r"logit|prob", re.IGNORECASE)
_VECTORS = re.compile(r"emb|hidden|pool|feat", re.IGNORECASE)
_PASSING_ON = ("Add", "Cast", "DequantizeLinear", "Identity", "QuantizeLinear")
_MOST_EXCERPTS = 4


def comparisons(store: Store, seen: Observation) -> Iterator[Comparison]:
    """The first few that are wrong have a picture."""
    room = _MOST_EXCERPTS
    for (run, name), difference in seen.differences.items():
        picture = None
        if room and not difference.agrees:
            room -= 1
            want, got = seen.reference.outputs[run][name], seen.suspect.outputs[run][name]
            picture = excerpt(store, want, got, seen.criterion.limit(name))
        yield Comparison(name, run, difference, picture)


def top_of(graph: Graph, store: Store, name: str, reference: Value, suspect: Value) -> Top | None:
    """None unless the last axis of the output seems to hold such scores."""
    if not (isinstance(reference, Tensor) and isinstance(suspect, Tensor) and describe(reference) == describe(suspect)):
        return None
    rank = len(reference.shape)
    if not (is_float(reference.type) and rank in (2, 3) and reference.size and reference.shape[-1] > 1):
        return None
    operator = _last_operator(graph, name)
    is_linear_head = rank == 2 and operator in ("Gemm", "MatMul") and not _VECTORS.search(name)
    if not (_SCORES.search(name) or operator in ("Softmax", "LogSoftmax") or is_linear_head):
        return None
    changed = store.get(reference).argmax(-1) != store.get(suspect).argmax(-1)
    return Top(int(changed.sum()), changed.size)


def _last_operator(graph: Graph, value: str) -> str | None:
    node = graph.producer.get(value)
    while node and graph.nodes[node].op_type in _PASSING_ON:
        node = next(iter(graph.sources(node)), None)
    return node and graph.nodes[node].op_type
