"""From candidates to culprits. Nothing else blames a node.

Some nodes are proven if three things hold, with all other candidates healed:

1. They *matter*: the model has the symptom with them, and not without.
2. They *repeat*: their cut shows the symptom again in a fresh process.
3. They pass the *control*: fed their wrong values, the healed model gives the same wrong outputs as before.

That is a proof by `substitution`. Where no control can exist, as for a crash or for garbage that changes with the
graph, the first two are one by `separation`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bisect_ort.method.candidates import (
    Blamed,
    Candidate,
    Cleared,
    Culprit,
    blamed_among,
    grouped,
    nodes_of,
    rounding_among,
)
from bisect_ort.method.effects import brings_back, effect, moves_as_far, symptoms_in
from bisect_ort.method.flakiness import is_steadily_wrong, repeat_afresh
from bisect_ort.method.mattering import hides_another_failure, matters, without_needless
from bisect_ort.method.proof import Healer, Proof
from bisect_ort.probe import Strictness
from bisect_ort.result import SideName
from bisect_ort.search.minimal import minimal


def prove(healer: Healer, candidates: Sequence[Candidate], settled: Strictness) -> Proof:
    """Each candidate ends as a culprit, as rounding, as harmless or as refuted.

    With all of them healed, the model must agree at the strictness `settled`. Raises NotRepeated if a cut is right
    in a fresh process. One that is wrong there with other values makes a culprit that is `unsteady`.
    """
    healer.oracle.step("Proving", 3 * len(grouped(candidates)))
    proof = Proof.begun(healer, candidates, settled)
    proof = without_needless(proof)
    proof = _with_rounding_proven(proof)
    proof = _with_blamed_proven(proof, blamed_among(proof.kept), is_cured=proof.complete)
    if proof.rounding and not proof.refuted:
        dropped = [each for each in blamed_among(candidates) if each.is_wrong_result and each not in proof.kept]
        proof = _with_faults_behind_rounding(proof, dropped)
    return proof


def _with_rounding_proven(proof: Proof) -> Proof:
    """Rounding has one control for all its nodes: given their values, the healed model must differ again."""
    rounding = rounding_among(proof.kept)
    if not rounding:
        return proof
    # Values that each node gave by itself start from the reference's, and so undo the rounding before it in a chain.
    # Those that the nodes gave in place, inside the model, keep it.
    if _differs_again(proof, rounding, in_place=False) or _differs_again(proof, rounding, in_place=True):
        return replace(proof, rounding=evidence_of_noise(proof))
    return replace(proof, refuted=(*proof.refuted, *rounding))


def _differs_again(proof: Proof, rounding: list[Cleared], in_place: bool) -> bool:
    control, blame = proof.control(rounding, in_place), rounding[0].was
    if control is None:
        return False
    signature = blame.signature if blame else None
    if effect(proof.oracle, control, proof.healed.seen, "slices", signature) != "same":
        return False
    return moves_as_far(proof.oracle, control, proof.left_in(rounding))


def evidence_of_noise(proof: Proof) -> tuple[Cleared, ...]:
    """The nodes that round, but for an amplifier whose inputs are plainly wrong: that only passes a fault on."""
    found = []
    for candidate in rounding_among(proof.kept):
        has_wrong_inputs = not proof.healed.recomputed.isdisjoint(candidate.nodes)
        if not (candidate.why == "amplifier" and has_wrong_inputs):
            found.append(candidate)
    return tuple(found)


def _with_blamed_proven(proof: Proof, blamed: list[Blamed], is_cured: bool) -> Proof:
    """A group with one fault is proven through one member. The model `is_cured` if it agrees with all healed."""
    groups = grouped(blamed)
    unsteady = {group[0]: repeat_afresh(proof.oracle, group[0].cut) for group in groups}
    # A trace has shown each node of these groups to be wrong, so one control can serve them all.
    audited = [group for group in groups if group[0].is_wrong_result and not group[0].is_bisected]
    passed = _those_that_pass(proof, audited)
    culprits, refuted = list(proof.culprits), list(proof.refuted)
    for group in groups:
        if group in audited:
            member, passes_control = group[0], group in passed
        else:
            member = _member_that_matters(proof, group)
            passes_control = _passes_control(proof, [member])
        if member not in unsteady:
            unsteady[member] = repeat_afresh(proof.oracle, member.cut)
        if passes_control:
            culprits += _culprits(proof, group, member, "substitution", unsteady[member], is_cured)
        elif not _can_be_controlled(member, unsteady[member]) and _is_needed_for_the_symptom(proof, group):
            culprits += _culprits(proof, group, member, "separation", unsteady[member], is_cured)
        else:
            refuted += group
    return replace(proof, culprits=tuple(culprits), refuted=tuple(refuted))


def _member_that_matters(proof: Proof, group: list[Blamed]) -> Blamed:
    return minimal(group, lambda some: matters(proof, some), guesses=[group[:1]])[0]


def _those_that_pass(proof: Proof, groups: list[list[Blamed]]) -> list[list[Blamed]]:
    """All in one control, and only if that fails, each half in one."""
    everything = [candidate for group in groups for candidate in group]
    if not groups or _passes_control(proof, everything):
        return groups
    if len(groups) == 1:
        return []
    half = len(groups) // 2
    return _those_that_pass(proof, groups[:half]) + _those_that_pass(proof, groups[half:])


def _passes_control(proof: Proof, tested: list[Blamed]) -> bool:
    """Fed the suspect's values for these nodes, does the healed model give what it gives with the nodes left in?"""
    if not tested[0].values:
        return False
    wrong = proof.left_in(tested)
    # Among several, the error of one reaches the next, which only their values in place show.
    for in_place in (False, True) if len(tested) == 1 else (True,):
        control = proof.control(tested, in_place)
        if control and brings_back(proof.oracle, control, wrong, proof.healed.seen):
            return True
    return False


def _can_be_controlled(candidate: Blamed, unsteady: tuple[SideName, ...]) -> bool:
    """A control needs wrong values that can be fed in again."""
    if not candidate.values or unsteady or candidate.is_wrong_in_place:
        return False
    # A runtime may hold narrow values more precisely than it returns them.
    if candidate.charge == "precision":
        return False
    # What an earlier run left in memory differs from one model to the next. A trace must have shown it.
    is_left_over = len(candidate.cut.spec.runs) > 1 and not candidate.is_bisected
    return not is_left_over


def _is_needed_for_the_symptom(proof: Proof, group: list[Blamed]) -> bool:
    return matters(proof, group) == "same" or hides_another_failure(proof, group)


def _with_faults_behind_rounding(proof: Proof, dropped: list[Blamed]) -> Proof:
    """A healed amplifier ignores small errors in its input, a fault's too.

    So the wrong nodes that were `dropped` as harmless get a second proof, with the rounding left in.
    """
    if not dropped:
        return proof
    not_rounding = proof.without(rounding_among(proof.kept))
    second = without_needless(Proof.begun(proof.healer, [*not_rounding, *dropped], proof.settled))
    harmful = [candidate for candidate in dropped if candidate in second.kept]
    if not harmful:
        return proof
    proof = proof.keeping([*proof.kept, *harmful])
    second = _with_blamed_proven(second, harmful, is_cured=proof.complete)
    return replace(
        proof,
        culprits=proof.culprits + second.culprits,
        refuted=proof.refuted + second.refuted,
        harmless=tuple(node for node in proof.harmless if node not in nodes_of(harmful)),
    )


def _culprits(
    proof: Proof,
    group: list[Blamed],
    member: Blamed,
    proven_by: Literal["substitution", "separation"],
    unsteady: tuple[SideName, ...],
    is_cured: bool,
) -> list[Culprit]:
    """The group as a culprit, and the culprits inside its bodies."""
    heals = is_cured or _removes_a_symptom(proof, group)
    own = Culprit(
        member.charge,
        cut=member.cut,
        outer=member.cut,
        healed=nodes_of(group),
        heals=heals,
        proof=proven_by if heals else None,
        repeats=tuple(other.nodes for other in group if other is not member),
        notes=member.notes,
        unsteady=unsteady,
        is_steadily_wrong=unsteady == ("reference",) and is_steadily_wrong(proof.oracle, member.cut),
    )
    found = [] if member.inside.explains_all else [own]
    for inner in member.inside.culprits:
        inner = replace(inner, outer=own.outer, healed=own.healed)
        found.append(inner if heals else replace(inner, heals=False, proof=None))
    return found


def _removes_a_symptom(proof: Proof, group: list[Blamed]) -> bool:
    still_wrong = symptoms_in(proof.oracle.compare_at(proof.healed.seen, proof.settled))
    return bool(symptoms_in(proof.left_in(group)) - still_wrong)
