"""Nodes that fail their control may be at fault all the same: as part of a fusion, or with garbage that varies."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from bisect_ort.kinds.nodes.healer import NodeHealer
from bisect_ort.kinds.nodes.locate import group_key_of
from bisect_ort.method.candidates import Blamed, apart_from, nodes_of
from bisect_ort.method.effects import brings_back
from bisect_ort.method.proof import Proof
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal

# A fusion reaches a few nodes beyond its part. With enough of the model, any set would explain its outputs.
_REACH_OF_A_FUSION = 3


def second_chance(proof: Proof, group: list[Blamed]) -> list[Blamed]:
    first = group[0]
    if not first.values or first.charge != "fault":
        return []
    wider = _whole_fusion(proof, first) if first.is_bisected and not first.inside.culprits else None
    if wider:
        return [wider]
    if not proof.complete:
        return []
    assert isinstance(proof.healer, NodeHealer)
    wrong = [each for each in group if proof.healer.is_wrong_in_place(each, proof.kept)]
    return [replace(each, is_wrong_in_place=True) for each in wrong]


def _whole_fusion(proof: Proof, part: Blamed) -> Blamed | None:
    """The part that was found may be wrong in another way than the whole."""
    others, wrong = apart_from(proof.kept, [part]), proof.left_in([part])

    def explains(nodes: list[str]) -> Answer:
        wider = _on_nodes(part, nodes)
        control = wider and proof.healer.control([wider], [*others, wider], in_place=False)
        return "same" if control and brings_back(proof.oracle, control, wrong, proof.healed.seen) else "gone"

    *nearer, farthest = _rings_around(part, nodes_of(others))
    if explains(farthest) != "same":
        return None
    return _on_nodes(part, minimal(farthest, explains, guesses=nearer))


def _rings_around(candidate: Blamed, taken: Collection[str]) -> Iterator[list[str]]:
    """Its nodes with their neighbours, then with the neighbours of those, and so on."""
    graph, ring = candidate.cut.traced.graph, candidate.nodes
    for _ in range(_REACH_OF_A_FUSION):
        neighbours = [other for node in ring for other in graph.sources(node) + graph.sinks(node)]
        ring = ring.union(neighbours).difference(taken)
        yield graph.ordered(ring)


def _on_nodes(candidate: Blamed, nodes: list[str]) -> Blamed | None:
    """The same blame on other nodes, if they show its symptom."""
    traced = candidate.cut.traced
    cut = traced.attempt(candidate.cut.spec.of(nodes), candidate.cut.symptom)
    if cut.answer != "same":
        return None
    key = group_key_of(traced.graph, None, nodes)
    return replace(candidate, nodes=cut.spec.nodes, group_key=key, values=cut.seen.suspect.outputs, cut=cut)
