"""Whether a change on the suspect's side cures some of the findings, on the whole model and in every run."""

from collections.abc import Iterable

from bisect_ort.method.effects import distance_between, signatures_in
from bisect_ort.method.parts import Candidate, Change, Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.probe import Observation
from bisect_ort.tensors.compare import compare

# A fault that stays within the limit of the outputs is cured if their error falls to this share.
_SMALLER = 0.75


def cures(proof: Proof, culprits: Iterable[Culprit], change: Change) -> Observation | None:
    """What was seen, if with these culprits back in and all else healed, the changed model is as good as healed."""
    return _cures(proof, candidates_of(proof, culprits), change)


def cures_everything(proof: Proof, change: Change) -> bool:
    """Does the changed model give the reference's outputs in every run? Only random nodes stay healed."""
    seen = _cures(proof, [candidate for candidate in proof.kept if not candidate.is_random], change)
    if seen and proof.loop:
        seen = proof.loop.heal([], change=change).seen
    ran = seen is not None and seen.reference.outputs.keys() <= seen.suspect.outputs.keys()
    return seen is not None and ran and not proof.parts.oracle.compare_at(seen, "whole").symptoms


def _cures(proof: Proof, candidates: list[Candidate], change: Change) -> Observation | None:
    oracle = proof.parts.oracle
    seen = proof.parts.heal(proof.without(candidates), change=change).seen
    if not _is_as_good_as_healed(proof, seen):
        return None
    if candidates and _is_as_good_as_healed(proof, uncured := proof.left_in(candidates)) and uncured.symptoms:
        before, after = (distance_between(oracle, each.reference, each) for each in (uncured, seen))
        return seen if after <= _SMALLER * before else None
    return seen


def candidates_of(proof: Proof, culprits: Iterable[Culprit]) -> list[Candidate]:
    nodes = frozenset[str]().union(*(culprit.healed for culprit in culprits))
    return [candidate for candidate in proof.kept if candidate.nodes <= nodes]


def _is_as_good_as_healed(proof: Proof, seen: Observation) -> bool:
    """An output that is wrong even in the healed model must have the values that it has there."""
    oracle, healed = proof.parts.oracle, proof.healed.seen
    if signatures_in(seen) - signatures_in(healed):
        return False
    by_slices = oracle.compare_at(seen, "slices")
    healed_by_slices, healed_whole = (oracle.compare_at(healed, each).differences for each in ("slices", "whole"))
    whole = oracle.compare_at(seen, "whole").differences
    loop = proof.parts.problem.session.loop
    state = loop.state if loop else []
    for key, difference in by_slices.differences.items():
        # Rounding builds up in a small slice of a state, which counts only through the other outputs.
        if difference.agrees or key not in healed_whole or (key[1] in state and whole[key].agrees):
            continue
        if healed_by_slices[key].agrees:
            return False
        run, name = key
        sides = healed.suspect.outputs[run][name], seen.suspect.outputs[run][name]
        is_rounding = proof.settled == "whole" and whole[key].agrees
        if not (is_rounding or compare(oracle.store, *sides, by_slices.criterion.limit(name)).agrees):
            return False
    return True
