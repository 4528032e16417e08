"""The tensors of an observation as a report shows them, and whether an output of scores picks the same class."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bisect_ort.describe.worst_first import worst_first
from bisect_ort.graph.graph import Graph
from bisect_ort.probe import Observation, Outcome, Problem
from bisect_ort.probe.scores import NAMED_AS_SCORES, same_tops
from bisect_ort.result import Comparison, Top
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.padding import real_positions
from bisect_ort.tensors.store import Array, Store, Tensor, Value, describe, is_float

_VECTORS = re.compile(r"emb|hidden|pool|feat", re.IGNORECASE)
_PASSING_ON = ("Add", "Cast", "DequantizeLinear", "Identity", "QuantizeLinear")
_MOST_EXCERPTS = 4


def comparisons(store: Store, seen: Observation) -> Iterator[Comparison]:
    """The first few that are wrong have a picture."""
    found = [Comparison(name, run, difference) for (run, name), difference in seen.differences.items()]
    return _with_pictures(store, seen, found, [each for each in found if not each.difference.agrees])


def _with_pictures(
    store: Store, seen: Observation, found: Sequence[Comparison], wanted: Sequence[Comparison]
) -> Iterator[Comparison]:
    for each in found:
        if each not in wanted[:_MOST_EXCERPTS]:
            yield each
            continue
        want, got = seen.reference.outputs[each.run][each.name], seen.suspect.outputs[each.run][each.name]
        yield replace(each, excerpt=excerpt(store, want, got, seen.criterion.limit(each.name)))


def _worth_a_picture(problem: Problem, outputs: Sequence[Comparison]) -> list[Comparison]:
    """In a loop the first wrong steps. Else the worst run of each output, and then the next worst."""
    if problem.session.loop:
        return [each for each in outputs if not each.difference.agrees]
    wrong = worst_first(outputs)
    worst_runs = {each.name: each.run for each in reversed(wrong)}
    return sorted(wrong, key=lambda each: each.run != worst_runs[each.name])


def of_outputs(store: Store, problem: Problem, seen: Observation) -> Iterator[Comparison]:
    """With the figures of their real positions. A pad token's values are often the furthest off."""
    want, got = ({run: dict(values) for run, values in side.outputs.items()} for side in (seen.reference, seen.suspect))
    differences, tops, only_in_padding = dict(seen.differences), {}, set()
    for (run, name), whole in seen.differences.items():
        sides = want[run][name], got[run][name]
        real = _real_positions(store, problem, run, name, *sides)
        tops[run, name] = _top_of(problem.graph, store, name, *sides, real)
        if real is None:
            continue
        ours, theirs = (_without_padding(store, side, real) for side in sides)
        found = compare(store, ours, theirs, seen.criterion.limit(name))
        if found.agrees and whole.wrong:
            only_in_padding.add((run, name))
            continue
        total = int(np.broadcast_to(real, ours.shape).sum())
        differences[run, name] = replace(found, agrees=whole.agrees, wrong=whole.wrong and found.wrong, total=total)
        want[run][name], got[run][name] = ours, theirs
    seen = replace(seen, reference=Outcome(None, want), suspect=Outcome(None, got), differences=differences)
    found_in_all = [
        Comparison(name, run, difference, None, tops[run, name], (run, name) in only_in_padding)
        for (run, name), difference in differences.items()
    ]
    return _with_pictures(store, seen, found_in_all, _worth_a_picture(problem, found_in_all))


def _real_positions(store: Store, problem: Problem, run: int, name: str, want: Value, got: Value) -> Array | None:
    if not (isinstance(want, Tensor) and is_float(want.type) and describe(want) == describe(got)):
        return None
    return real_positions(store, problem.graph.proto.graph, problem.runs[run], name, want.shape)


def _without_padding(store: Store, value: Value, real: Array) -> Tensor:
    assert isinstance(value, Tensor)
    return store.put(np.where(real, store.get(value), np.zeros((), value.dtype)))


def _top_of(graph: Graph, store: Store, name: str, reference: Value, suspect: Value, real: Array | None) -> Top | None:
    """None unless the last axis of the output seems to hold such scores."""
    if not (isinstance(reference, Tensor) and isinstance(suspect, Tensor) and describe(reference) == describe(suspect)):
        return None
    rank = len(reference.shape)
    if not (is_float(reference.type) and rank in (2, 3) and reference.size and reference.shape[-1] > 1):
        return None
    operator = _last_operator(graph, name)
    is_linear_head = rank == 2 and operator in ("Gemm", "MatMul") and not _VECTORS.search(name)
    if not (NAMED_AS_SCORES.search(name) or operator in ("Softmax", "LogSoftmax") or is_linear_head):
        return None
    changed = ~same_tops(store.get(reference), store.get(suspect), real)
    return Top(int(changed.sum()), changed.size)


def _last_operator(graph: Graph, value: str) -> str | None:
    node = graph.producer.get(value)
    while node and graph.nodes[node].op_type in _PASSING_ON:
        node = next(iter(graph.sources(node)), None)
    return node and graph.nodes[node].op_type
