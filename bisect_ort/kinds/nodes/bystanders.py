"""Nodes that stay in a bisected cut with no evidence against them. They are in the repro, and are not blamed."""

from dataclasses import replace

from bisect_ort.method.candidates import Culprit, blamed_among
from bisect_ort.method.proof import Proof
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult

_SOUND = "Its cut holds {node} too, whose own result is right."
_IN_DOUBT = "{node} was not shown to be needed: without it, the other nodes go wrong in another way."


def without_bystanders(proof: Proof, culprit: Culprit) -> Culprit:
    cut = culprit.cut
    was_bisected = any(each.cut is cut and each.is_bisected for each in blamed_among(proof.kept))
    if not was_bisected or len(cut.spec.nodes) == 1:
        return culprit
    comes_and_goes = proof.oracle.policy.repeats > 1
    sound = _with_right_results(cut) if comes_and_goes else []
    in_doubt = [node for node in _not_shown_to_be_needed(cut) if node not in sound]
    notes = [Note(_SOUND, node=node) for node in sound] + [Note(_IN_DOUBT, node=node) for node in in_doubt]
    # Where most nodes are in doubt, the few others are no better an answer.
    is_few = 2 * len(in_doubt) < len(cut.spec.nodes) - len(sound)
    bystanders = frozenset([*sound, *in_doubt] if is_few else sound)
    return replace(culprit, bystanders=bystanders, notes=(*culprit.notes, *notes))


def _with_right_results(cut: CutResult) -> list[str]:
    """Where a fault comes and goes, a node may stay by chance, or only to leave something in memory."""
    if cut.symptom.failure or len(cut.spec.runs) > 1:
        return []
    graph = cut.traced.graph
    results = frozenset(value for node in cut.spec.nodes for value in graph.writes[node])
    exposed = cut.traced.attempt(replace(cut.spec, exposed=results), cut.symptom)
    seen = exposed.seen if exposed.answer == "same" else cut.seen
    right = {name for (_, name), difference in seen.differences.items() if difference.agrees}
    return [node for node in graph.ordered(cut.spec.nodes) if right.issuperset(graph.writes[node])]


def _not_shown_to_be_needed(cut: CutResult) -> list[str]:
    """The cut without such a node has another symptom, as a crash has when memory lies otherwise."""
    found = []
    for node in cut.traced.graph.ordered(cut.spec.nodes):
        if cut.traced.attempt(cut.spec.of(cut.spec.nodes - {node}), cut.symptom).answer == "other":
            found.append(node)
    return found
