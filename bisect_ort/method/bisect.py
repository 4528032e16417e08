"""Binary search over cuts, down to the smallest set of nodes that shows a symptom."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.graph.protos import walk
from bisect_ort.method.partial import PartialResult
from bisect_ort.probe import CutResult, CutSpec, Symptom, TracedModel
from bisect_ort.probe.events import Narrowed
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal

_MOST_HINTS = 2
# A symptom that takes more is a matter of size, such as memory or time, and these nodes are not to blame for it.
_MOST_CULPRITS = 64


def bisect(
    traced: TracedModel, spec: CutSpec, symptom: Symptom, guesses: list[list[str]], partial: PartialResult
) -> CutResult | None:
    """`spec` shows the symptom. Returns the cut of the smallest set, or None if no few nodes show it."""
    nodes = traced.graph.ordered(spec.nodes)
    traced.oracle.step("Bisecting", len(nodes).bit_length() + 3)
    partial.narrowed = nodes

    def ask(kept: list[str]) -> Answer:
        answer = traced.attempt(spec.of(kept), symptom).answer
        if answer == "same" and len(kept) < len(partial.narrowed):
            partial.narrowed = kept
            traced.oracle.progress(Narrowed(len(kept), len(nodes)))
        return answer

    found = minimal(nodes, ask, guesses, _MOST_CULPRITS)
    while len(found) <= _MOST_CULPRITS and (inner := _without_ends(traced, found)) and ask(inner) == "same":
        found = minimal(inner, ask)
    if len(found) > _MOST_CULPRITS or (cut := traced.attempt(spec.of(found), symptom)).answer != "same":
        return None
    while smaller := _without_bystander(traced, cut):
        cut = smaller
    return cut


def named_by(traced: TracedModel, spec: CutSpec, symptom: Symptom) -> list[list[str]]:
    """The nodes that a failure names, to be tried first. A node in a body stands for the one that encloses it."""
    graph = traced.graph
    owner = {value: name for name in spec.nodes for value in graph.writes[name]}
    owner |= {inner.name: name for name in spec.nodes for inner in walk([graph.nodes[name]])}
    named = dict.fromkeys(owner[name] for name in symptom.failure.mentioned(owner)) if symptom.failure else {}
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


def _without_bystander(traced: TracedModel, cut: CutResult) -> CutResult | None:
    """A node at the edge may be needed only to be a neighbour, or to make a shape known or unknown."""
    cuts = (traced.attempt(spec, cut.symptom) for spec in _stand_ins(traced, cut.spec))
    return next((found for found in cuts if found.answer == "same"), None)


def _stand_ins(traced: TracedModel, spec: CutSpec) -> Iterator[CutSpec]:
    graph = traced.graph
    for node in graph.ordered(spec.nodes):
        rest = spec.nodes - {node}
        first, last = rest.isdisjoint(graph.sources(node)), rest.isdisjoint(graph.sinks(node))
        if rest and first != last:
            shared = traced.edges(rest, rest).intersection((*graph.reads[node], *graph.writes[node]))
            yield replace(spec, nodes=rest, padded=spec.padded | shared)
            if first:
                yield replace(spec, nodes=rest, shapes="static")
                yield replace(spec, nodes=rest, shapes="dynamic")
