"""A second chance for nodes whose cut is wrong in another way than the model: a part of a fusion may fuse too."""

from dataclasses import replace

from bisect_ort.method.effects import brings_back
from bisect_ort.method.parts import Candidate, nodes_of, story_of
from bisect_ort.method.prove import Proof
from bisect_ort.parts.nodes.heal import heal
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal

# A fusion reaches a few nodes beyond its part. With enough of the model, any set would explain its outputs.
_REACH = 3


def widened(proof: Proof, candidate: Candidate) -> Candidate | None:
    """The fewest nodes at and around a refuted candidate whose cut gives the values that make the model wrong."""
    traced, graph, cut = proof.traced, proof.traced.graph, candidate.cut
    if not (cut and candidate.bisected and candidate.values and candidate.role == "fault") or candidate.inner:
        return None
    others = proof.apart_from([candidate])
    wrong, taken = proof.left_in([candidate]), nodes_of(others)
    rings = [candidate.nodes]
    for _ in range(_REACH):
        neighbours = (other for node in rings[-1] for other in graph.sources(node) + graph.sinks(node))
        rings.append(rings[-1].union(neighbours) - taken)

    def candidate_of(nodes: list[str]) -> Candidate | None:
        wider = traced.attempt(cut.spec.of(nodes), cut.symptom)
        if wider.answer != "same":
            return None
        story = story_of(graph, None, nodes)
        return replace(candidate, nodes=wider.spec.nodes, story=story, values=wider.seen.suspect.outputs, cut=wider)

    def explains(nodes: list[str]) -> Answer:
        found = candidate_of(nodes) if nodes else None
        control = found and heal(traced, [*others, found], found.values).seen
        return "same" if control and brings_back(traced, control, wrong, proof.healed.seen) else "gone"

    *nearer, farthest = map(graph.ordered, rings[1:])
    return candidate_of(minimal(farthest, explains, nearer)) if explains(farthest) == "same" else None
