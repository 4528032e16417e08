"""Whether a change on the suspect's side cures some of the findings, on the whole model and in every run."""

from collections.abc import Iterable

from bisect_ort.method.candidates import Candidate, Culprit
from bisect_ort.method.effects import distance_between, signatures_in
from bisect_ort.method.proof import Change, Proof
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
    if seen is None:
        return False
    if proof.whole_loop:
        seen = proof.whole_loop.heal([], change).seen
    every_run_finished = seen.reference.outputs.keys() <= seen.suspect.outputs.keys()
    return every_run_finished and not proof.oracle.compare_at(seen, "whole").symptoms


def candidates_of(proof: Proof, culprits: Iterable[Culprit]) -> list[Candidate]:
    nodes = frozenset[str]().union(*(culprit.healed for culprit in culprits))
    return [candidate for candidate in proof.kept if candidate.nodes <= nodes]


def _cures(proof: Proof, candidates: list[Candidate], change: Change) -> Observation | None:
    seen = proof.healer.heal(proof.without(candidates), change).seen
    if not _is_as_good_as_healed(proof, seen):
        return None
    if not candidates:
        return seen
    uncured = proof.left_in(candidates)
    is_within_the_limit_anyway = uncured.symptoms and _is_as_good_as_healed(proof, uncured)
    if is_within_the_limit_anyway:
        before = distance_between(proof.oracle, uncured.reference, uncured)
        after = distance_between(proof.oracle, seen.reference, seen)
        return seen if after <= _SMALLER * before else None
    return seen


def _is_as_good_as_healed(proof: Proof, seen: Observation) -> bool:
    """An output that is wrong even in the healed model must have the values that it has there."""
    oracle, healed = proof.oracle, proof.healed.seen
    if signatures_in(seen) - signatures_in(healed):
        return False
    by_slices, whole = oracle.compare_at(seen, "slices"), oracle.compare_at(seen, "whole")
    when_healed = oracle.compare_at(healed, "slices").differences
    loop = proof.healer.problem.session.loop
    for (run, name), difference in by_slices.differences.items():
        if difference.agrees or (run, name) not in when_healed:
            continue
        is_only_in_a_slice = whole.differences[run, name].agrees
        # Rounding builds up in a small slice of a state, which counts only through the other outputs.
        if is_only_in_a_slice and loop and name in loop.state:
            continue
        if when_healed[run, name].agrees:
            return False
        # The search has shown what is left in a slice to be rounding.
        if is_only_in_a_slice and proof.settled == "whole":
            continue
        want, got = healed.suspect.outputs[run][name], seen.suspect.outputs[run][name]
        if not compare(oracle.store, want, got, by_slices.criterion.limit(name)).agrees:
            return False
    return True
