"""Which candidates matter: those without whose healing the model has a symptom."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.method.candidates import Blamed, Candidate, blame_of, blamed_among, grouped, nodes_of
from bisect_ort.method.effects import effect
from bisect_ort.method.proof import Proof
from bisect_ort.probe import Strictness
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal


def without_needless(proof: Proof) -> Proof:
    """The proof without the blamed and the rounding candidates that don't matter."""
    # Groups whose wrong values, fed in by themselves, move no output.
    quiet = []
    tested = [each for each in proof.kept if isinstance(each, Blamed) or each.is_rounding]
    for group in reversed(grouped(tested)):
        first = group[0]
        if isinstance(first, Blamed) and first.is_wrong_result:
            if not _moves_an_output(proof, group):
                quiet.append(group)
        elif matters(proof, group) == "gone" and not hides_another_failure(proof, group):
            proof = proof.keeping(proof.without(group))
    return _without_harmless(proof, quiet) if quiet else proof


def _moves_an_output(proof: Proof, group: Sequence[Candidate]) -> bool:
    control = proof.control(group)
    return control is None or effect(proof.oracle, control, proof.healed.seen, "audit") != "gone"


def _without_harmless(proof: Proof, quiet: list[list[Candidate]]) -> Proof:
    """The errors of several quiet groups may add up, so the fewest stay with which the model still agrees."""

    def healed_with(needed: list[int]) -> list[Candidate]:
        others = [group for number, group in enumerate(quiet) if number not in needed]
        return proof.without(candidate for group in others for candidate in group)

    def suffices(needed: list[int]) -> Answer:
        seen = proof.healer.heal(healed_with(needed)).seen
        return "same" if effect(proof.oracle, seen, proof.healed.seen, "slices") == "gone" else "gone"

    needed = [] if suffices([]) == "same" else minimal(range(len(quiet)), suffices)
    kept = healed_with(needed)
    harmless = nodes_of(proof.without(kept))
    return replace(proof.keeping(kept), harmless=(*proof.harmless, *harmless))


def matters(proof: Proof, candidates: Sequence[Candidate]) -> Answer:
    """Does the model show their symptom with them left in, and all others healed?"""
    strictness: Strictness = "slices" if candidates[0].is_rounding else "audit"
    seen, blame = proof.left_in(candidates), blame_of(candidates[0])

    def shows(signature: str | None) -> Answer:
        return effect(proof.oracle, seen, proof.healed.seen, strictness, signature)

    if blame is None or blame.signature is None:
        return shows(None)
    # With the others healed, the model may word the failure as the cut of these does.
    as_the_cut_words_it = blame.cut.symptom.signature
    if as_the_cut_words_it and shows(as_the_cut_words_it) == "same":
        return "same"
    return shows(blame.signature)


def hides_another_failure(proof: Proof, group: Sequence[Candidate]) -> bool:
    """Its failure may need nodes that have one of their own: the model then shows the first, and without it theirs."""
    blame = blame_of(group[0])
    if blame is None or blame.signature is None:
        return False
    failing = [each for each in blamed_among(proof.without(group)) if each.signature]
    for other in grouped(failing):
        with_both, with_other = proof.left_in([*group, *other]), proof.left_in(other)
        is_its_failure = effect(proof.oracle, with_both, with_other, "audit", blame.signature) == "same"
        if is_its_failure and matters(proof, other) == "same":
            return True
    return False
