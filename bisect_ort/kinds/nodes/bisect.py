"""Binary search over cuts, down to the smallest set of nodes that shows a symptom."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.graph.protos import walk
from bisect_ort.graph.weights import bytes_outside
from bisect_ort.probe import CutResult, CutSpec, Symptom, TracedModel
from bisect_ort.probe.events import Narrowed
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal

_MOST_HINTS = 2
# A symptom that takes more is a matter of size, such as memory or time, and these nodes are not to blame for it.
_MOST_CULPRITS = 64
_MOST_BYTES_INSIDE = 1 << 30
_LOST = (
    "Even a cut of all the nodes does not show the symptom. It takes something else of the file, such as an unused "
    "input or weight, the order of the weights, or its metadata."
)


class _Lost(Exception):
    """Even the cut of all nodes does not show the symptom."""


def bisect(traced: TracedModel, spec: CutSpec, symptom: Symptom, guesses: list[list[str]]) -> CutResult | None:
    """The model shows the symptom. Returns the cut of the smallest set, or None if no few nodes show it."""
    with contextlib.suppress(_Lost):
        return _bisect(traced, spec, symptom, guesses)
    # A cut keeps small weights where the user has them, and moves large ones out of the file.
    if 0 < bytes_outside(traced.graph.proto, traced.store) < _MOST_BYTES_INSIDE:
        with contextlib.suppress(_Lost):
            return _bisect(traced, replace(spec, holds_its_weights=True), symptom, guesses)
    traced.oracle.progress(Narrowed(()))
    traced.oracle.warn(_LOST)
    return None


def _bisect(traced: TracedModel, spec: CutSpec, symptom: Symptom, guesses: list[list[str]]) -> CutResult | None:
    oracle, nodes = traced.oracle, traced.graph.ordered(spec.nodes)
    to_find_one_end = len(nodes).bit_length()
    oracle.step("Bisecting", to_find_one_end + 3)
    oracle.progress(Narrowed(nodes))
    fewest, asked = len(nodes), 0

    def check_all_nodes() -> None:
        """That takes a probe, so it waits until no smaller cut has shown the symptom."""
        if fewest == len(nodes) and traced.attempt(spec, symptom).answer != "same":
            raise _Lost

    def ask(kept: list[str]) -> Answer:
        nonlocal fewest, asked
        asked += 1
        if asked > len(guesses) + 2 * to_find_one_end:
            check_all_nodes()
        answer = traced.attempt(spec.of(kept), symptom).answer
        if answer == "same" and len(kept) < fewest:
            fewest = len(kept)
            oracle.progress(Narrowed(kept, total=len(nodes)))
        return answer

    found = minimal(nodes, ask, guesses, _MOST_CULPRITS)
    check_all_nodes()
    if len(found) > _MOST_CULPRITS:
        return None
    inner = _without_ends(traced, found)
    while inner and ask(inner) == "same":
        found = minimal(inner, ask)
        inner = _without_ends(traced, found)
    cut = traced.attempt(spec.of(found), symptom)
    return _without_bystanders(traced, cut) if cut.answer == "same" else None


def named_by(traced: TracedModel, spec: CutSpec, symptom: Symptom) -> list[list[str]]:
    """The nodes that a failure names, to be tried first. A node in a body stands for the one that encloses it."""
    if symptom.failure is None:
        return []
    graph, owner = traced.graph, dict[str, str]()
    for name in spec.nodes:
        owner |= dict.fromkeys(graph.writes[name], name)
    for name in spec.nodes:
        owner |= {inner.name: name for inner in walk([graph.nodes[name]])}
    named = dict.fromkeys(owner[word] for word in symptom.failure.mentioned(owner))
    return [[node] for node in named][:_MOST_HINTS]


def _without_ends(traced: TracedModel, nodes: list[str]) -> list[str]:
    """The nodes at both ends may only match each other, as conversions do, so that none can go without the rest.

    A node that reads only constants is at no end.
    """
    graph, kept = traced.graph, set(nodes)
    fixed = graph.constants | traced.known.folded

    def is_first(node: str) -> bool:
        return kept.isdisjoint(graph.sources(node)) and not fixed.issuperset(graph.reads[node])

    inner = [node for node in nodes if not is_first(node) and not kept.isdisjoint(graph.sinks(node))]
    return inner if any(map(is_first, nodes)) else []


def _without_bystanders(traced: TracedModel, cut: CutResult) -> CutResult:
    """A node at the edge may be needed only to be a neighbour, or to make a shape known or unknown."""
    for spec in _with_one_replaced(traced, cut.spec):
        smaller = traced.attempt(spec, cut.symptom)
        if smaller.answer == "same":
            return _without_bystanders(traced, smaller)
    return cut


def _with_one_replaced(traced: TracedModel, spec: CutSpec) -> Iterator[CutSpec]:
    """Each node at one end gives way to a plain copy, or to a declaration of the shapes."""
    graph = traced.graph
    for node in graph.ordered(spec.nodes):
        rest = spec.nodes - {node}
        is_first, is_last = rest.isdisjoint(graph.sources(node)), rest.isdisjoint(graph.sinks(node))
        if not rest or is_first == is_last:
            continue
        shared = traced.edges(rest, rest).intersection(graph.reads[node] + graph.writes[node])
        yield replace(spec, nodes=rest, padded=spec.padded | shared)
        if is_first:
            yield replace(spec, nodes=rest, shapes="static")
            yield replace(spec, nodes=rest, shapes="dynamic")
