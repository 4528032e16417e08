"""A second chance for nodes whose cut is wrong in another way than the model: a part of a fusion may fuse too."""

from dataclasses import replace

from bisect_ort.diagnosis.locating.effects import brings_back
from bisect_ort.diagnosis.locating.heal import heal
from bisect_ort.diagnosis.locating.leads import Lead, nodes_of, story_of
from bisect_ort.diagnosis.locating.prove import Proof
from bisect_ort.search.answer import Answer
from bisect_ort.search.minimal import minimal

# A fusion reaches a few nodes beyond its part. With enough of the model, any set would explain its outputs.
_REACH = 3


def widened(proof: Proof, lead: Lead) -> Lead | None:
    """The fewest nodes at and around a refuted lead whose cut gives the values that make the model wrong."""
    scene, graph, trial = proof.scene, proof.scene.graph, lead.trial
    if not (trial and lead.bisected and lead.values and lead.role == "fault") or lead.inner:
        return None
    others = proof.apart_from([lead])
    wrong, taken = proof.left_in([lead]), nodes_of(others)
    rings = [lead.nodes]
    for _ in range(_REACH):
        neighbours = (other for node in rings[-1] for other in graph.sources(node) + graph.sinks(node))
        rings.append(rings[-1].union(neighbours) - taken)

    def lead_of(nodes: list[str]) -> Lead | None:
        cut = scene.attempt(trial.plan.of(nodes), trial.symptom)
        if cut.answer != "same":
            return None
        story = story_of(graph, None, nodes)
        return replace(lead, nodes=cut.plan.nodes, story=story, values=cut.seen.suspect.outputs, trial=cut)

    def explains(nodes: list[str]) -> Answer:
        found = lead_of(nodes) if nodes else None
        control = found and heal(scene, [*others, found], found.values).seen
        return "same" if control and brings_back(scene, control, wrong, proof.healed.seen) else "gone"

    *nearer, farthest = map(graph.ordered, rings[1:])
    return lead_of(minimal(farthest, explains, nearer)) if explains(farthest) == "same" else None
