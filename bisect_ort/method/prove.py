"""From candidates to culprits. Nothing else blames a node.

A culprit must move the model's outputs, and its cut must show the symptom again in a fresh process. It is then proven
in one of two ways. By *substitution*: fed the suspect's values for it, the healed model gives the same wrong outputs as
before. Where no such control can exist, by *separation*: the model has the symptom with it, and not without.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from bisect_ort.method.effects import brings_back, effect, moves_as_far, symptoms_in
from bisect_ort.method.flakiness import is_steadily_wrong, reference_sessions
from bisect_ort.method.parts import Candidate, Culprit, Healed, Parts, nodes_of
from bisect_ort.probe import Observation, Oracle, RunValues, Strictness
from bisect_ort.result import SideName
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.store import Value

# Where a fault comes and goes, a search can keep innocent nodes or runs, so a larger finding must repeat more often.
_REPEATS_OF_ONE, _REPEATS_OF_SEVERAL = 1, 4

# Candidates that have the same fault.
Group: TypeAlias = list[Candidate]


class NotRepeated(Exception):
    """A cut that showed the symptom did not show it again in a fresh worker."""


@dataclass
class Proof:
    """`healed` is the model with the `kept` candidates healed. It must agree at the strictness `settled`.

    `rounding` are the candidates that are proven to be noise. `harmless` nodes are wrong and move no output.
    `refuted` candidates cure the model when they are healed, but their values do not explain it.
    """

    parts: Parts
    kept: list[Candidate]
    healed: Healed
    settled: Strictness
    culprits: list[Culprit] = field(default_factory=list)
    rounding: list[Candidate] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)
    refuted: list[Candidate] = field(default_factory=list)
    # In a loop: no single step is beyond the limit.
    builds_up: bool = False
    # The whole loop, if only some of its steps were healed.
    loop: Parts | None = None

    @property
    def complete(self) -> bool:
        return not self.parts.oracle.compare_at(self.healed.seen, self.settled).symptoms

    @property
    def is_exhaustive(self) -> bool:
        """It is `complete` in every run, and no further fault can hide in what was healed."""
        ran = self.parts.problem.runs.keys() <= self.healed.seen.suspect.outputs.keys()
        is_examined = all(each.is_exhaustive and each.role != "cut artifact" for each in self.kept)
        return self.complete and is_examined and not self.loop and (ran or not self.parts.oracle.alone)

    def without(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        left_in = set(candidates)
        return [candidate for candidate in self.kept if candidate not in left_in]

    def apart_from(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Also without the candidates that hold the same nodes for another symptom."""
        left_in = {candidate.nodes for candidate in candidates}
        return [candidate for candidate in self.kept if candidate.nodes not in left_in]

    def left_in(self, candidates: Iterable[Candidate]) -> Observation:
        """The model with these candidates computed by the suspect, and all others healed."""
        return self.parts.heal(self.apart_from(candidates)).seen

    def fed(self, values: RunValues) -> Observation:
        """The healed model, given these values in place of the reference's."""
        return self.parts.heal(self.kept, values).seen

    def keep(self, candidates: list[Candidate]) -> None:
        self.kept, self.healed = candidates, self.parts.heal(candidates)


def prove(parts: Parts, candidates: Sequence[Candidate], settled: Strictness) -> Proof:
    """Raises NotRepeated if a candidate does not show its symptom again."""
    parts.oracle.step("Proving", 3 * len(grouped(candidates)))
    proof = Proof(parts, list(candidates), parts.heal(candidates), settled)
    _drop_those_without_effect(proof)
    _control_rounding(proof)
    _prove_blamed(proof, proof.complete)
    if proof.rounding and not proof.refuted:
        _prove_absorbed(proof, [each for each in candidates if each.is_wrong_result and each not in proof.kept])
    return proof


def _prove_absorbed(proof: Proof, quiet: list[Candidate]) -> None:
    """A healed amplifier ignores small errors in its input, a fault's too. So these are tried with rounding left in."""
    if not quiet:
        return
    kept = [*(each for each in proof.kept if not each.is_rounding), *quiet]
    plain = Proof(proof.parts, kept, proof.parts.heal(kept), proof.settled)
    _drop_those_without_effect(plain)
    if absorbed := [candidate for candidate in quiet if candidate in plain.kept]:
        proof.keep([*proof.kept, *absorbed])
        _prove_blamed(plain, proof.complete, among=absorbed)
        proof.culprits += plain.culprits
        proof.refuted += plain.refuted
        proof.harmless = [node for node in proof.harmless if node not in nodes_of(absorbed)]


def _prove_blamed(proof: Proof, is_cured: bool, among: Sequence[Candidate] | None = None) -> None:
    """Each becomes a culprit or is refuted. The model `is_cured` if it agrees with all that was found healed."""
    parts = proof.parts
    groups = grouped(candidate for candidate in among or proof.kept if candidate.is_blamed)
    unsteady = {group[0]: _repeat_afresh(parts.oracle, group[0]) for group in groups}
    # Each node of these groups was seen to be wrong by itself, so one control can serve them all.
    audited = [group for group in groups if group[0].is_wrong_result and not group[0].bisected]
    passed_together = _controlled_together(proof, audited)
    for group in groups:
        if group in audited:
            candidate, passes_control = group[0], group in passed_together
        else:
            candidate = minimal(group, lambda some: _matters(proof, some), [group[:1]])[0]
            passes_control = _passes_control(proof, [candidate])
        sides = unsteady[candidate] if candidate in unsteady else _repeat_afresh(parts.oracle, candidate)
        if passes_control:
            proof.culprits += _culprits(proof, group, candidate, "substitution", sides, is_cured)
        elif not _can_be_controlled(candidate, sides) and (
            _matters(proof, group) == "same" or _hides_another_failure(proof, group)
        ):
            proof.culprits += _culprits(proof, group, candidate, "separation", sides, is_cured)
        else:
            proof.refuted += group


def _can_be_controlled(candidate: Candidate, unsteady: tuple[SideName, ...]) -> bool:
    """A failure has no values to feed, and values that vary can't be brought back.

    Nor always those that a runtime holds more precisely than it returns them, or that an earlier run left in memory
    which each model lays out in its own way. The latter must have been seen to be wrong inside the model.
    """
    assert candidate.cut
    is_left_over = len(candidate.cut.spec.runs) > 1 and not candidate.bisected
    return bool(candidate.values) and not (unsteady or is_left_over) and candidate.role != "precision"


def second_chance(proof: Proof, refuted: Candidate) -> Candidate | None:
    """A second chance: the part of a fusion that was found may be wrong in another way than the whole fusion."""
    others, wrong = proof.apart_from([refuted]), proof.left_in([refuted])

    def explains(wider: Candidate) -> bool:
        control = proof.parts.heal([*others, wider], wider.values).seen
        return brings_back(proof.parts.oracle, control, wrong, proof.healed.seen)

    return proof.parts.widened(refuted, explains, nodes_of(others))


def _drop_those_without_effect(proof: Proof) -> None:
    """Wrong values count if feeding them in moves the outputs, or else if the model does not agree without them."""
    oracle = proof.parts.oracle
    quiet: list[Group] = []
    for group in reversed(grouped(each for each in proof.kept if each.is_blamed or each.is_rounding)):
        if not group[0].is_wrong_result:
            if _matters(proof, group) == "gone" and not _hides_another_failure(proof, group):
                proof.keep(proof.without(group))
        elif effect(oracle, proof.fed(_values_of(group)), proof.healed.seen, "audit") == "gone":
            quiet.append(group)

    def with_only(needed: list[int]) -> list[Candidate]:
        return proof.without(each for number, group in enumerate(quiet) if number not in needed for each in group)

    def suffices(needed: list[int]) -> Answer:
        """`minimal` keeps the sets for which this is "same"."""
        seen = proof.parts.heal(with_only(needed)).seen
        return "same" if effect(oracle, seen, proof.healed.seen, "slices") == "gone" else "gone"

    if quiet:
        kept = with_only([] if suffices([]) == "same" else minimal(range(len(quiet)), suffices))
        proof.harmless += nodes_of(proof.without(kept))
        proof.keep(kept)


def _control_rounding(proof: Proof) -> None:
    """Fed the suspect's values for the sources and the amplifiers, the healed model must differ again."""
    rounding = [candidate for candidate in proof.kept if candidate.is_rounding]
    if not rounding:
        return
    oracle = proof.parts.oracle

    def differs_again_with(values: RunValues) -> bool:
        control = proof.fed(values)
        differs = effect(oracle, control, proof.healed.seen, "slices", rounding[0].signature) == "same"
        return differs and moves_as_far(oracle, control, proof.left_in(rounding))

    def in_place() -> RunValues:
        """A cut starts from the reference's values, so in a chain each would undo the rounding of those before."""
        return proof.parts.values_in_place(rounding, proof.apart_from(rounding))

    if not (differs_again_with(_values_of(rounding)) or differs_again_with(in_place())):
        proof.refuted += rounding
        return
    # An amplifier that is right once the earlier ones are healed only passes their step on, and needs no healing.
    amplifiers = [each for each in rounding if each.role == "amplifier" and not each.inner_candidates]
    inheriting = proof.parts.merely_inheriting(amplifiers, proof.healed.computed)
    if 0 < len(inheriting) < len(rounding) and _matters(proof, inheriting) == "gone":
        proof.keep(proof.without(inheriting))
    for candidate in rounding:
        # An amplifier whose inputs are plainly wrong passes a fault on, and is no evidence of noise.
        was_given_more_than_rounding = not proof.healed.recomputed.isdisjoint(candidate.nodes)
        if candidate in proof.kept and not (candidate.role == "amplifier" and was_given_more_than_rounding):
            proof.rounding.append(candidate)


def _controlled_together(proof: Proof, groups: list[Group]) -> list[Group]:
    """The groups that pass their control. One control serves any number that do."""
    if not groups or _passes_control(proof, [candidate for group in groups for candidate in group]):
        return groups
    half = len(groups) // 2
    return _controlled_together(proof, groups[:half]) + _controlled_together(proof, groups[half:]) if half else []


def _passes_control(proof: Proof, candidates: list[Candidate]) -> bool:
    """Fed the suspect's values for these nodes, does the healed model give what it gives with the nodes left in?"""
    if not candidates[0].values:
        return False
    wrong = proof.left_in(candidates)

    def is_brought_back_by(values: RunValues) -> bool:
        return bool(values) and brings_back(proof.parts.oracle, proof.fed(values), wrong, proof.healed.seen)

    if len(candidates) == 1 and is_brought_back_by(candidates[0].values):
        return True
    # Inside the model, the error of one node reaches the next.
    return is_brought_back_by(proof.parts.values_in_place(candidates, proof.apart_from(candidates)))


def _matters(proof: Proof, candidates: list[Candidate]) -> Answer:
    """Does the model show their symptom with them left in, and all others healed?"""
    strictness: Strictness = "slices" if candidates[0].is_rounding else "audit"
    seen, first = proof.left_in(candidates), candidates[0]
    signatures = [first.signature]
    if first.signature and first.cut and first.cut.symptom.signature:
        # With the others healed, the model may word the failure as the cut of these does.
        signatures.append(first.cut.symptom.signature)
    answers = [effect(proof.parts.oracle, seen, proof.healed.seen, strictness, each) for each in signatures]
    return "same" if "same" in answers else answers[0]


def _hides_another_failure(proof: Proof, group: Group) -> bool:
    """Its failure may need nodes that have one of their own: the model then shows the first, and without it theirs."""
    if not group[0].signature:
        return False
    for other in grouped(each for each in proof.without(group) if each.is_blamed and each.signature):
        with_both, without_group = proof.left_in([*group, *other]), proof.left_in(other)
        is_its_failure = effect(proof.parts.oracle, with_both, without_group, "audit", group[0].signature) == "same"
        if is_its_failure and _matters(proof, other) == "same":
            return True
    return False


def _culprits(
    proof: Proof,
    group: Group,
    candidate: Candidate,
    kind: Literal["substitution", "separation"],
    unsteady: tuple[SideName, ...],
    is_cured: bool,
) -> list[Culprit]:
    """The candidate as a culprit, and the culprits inside its bodies."""
    assert candidate.cut
    still_wrong = symptoms_in(proof.parts.oracle.compare_at(proof.healed.seen, proof.settled))
    heals = is_cured or bool(symptoms_in(proof.left_in(group)) - still_wrong)
    own = Culprit(
        candidate.role,
        candidate.cut,
        candidate.cut,
        nodes_of(group),
        heals,
        kind if heals else None,
        repeats=tuple(other.nodes for other in group if other is not candidate),
        notes=(*candidate.notes, *proof.parts.doubts(candidate)),
        unsteady=unsteady,
        is_steadily_wrong=unsteady == ("reference",) and is_steadily_wrong(proof.parts.oracle, candidate.cut),
        origin=candidate.origin,
    )
    inner = [replace(each, outer=own.outer, healed=own.healed) for each in candidate.inner]
    inner = [each if heals else replace(each, heals=False, proof=None) for each in inner]
    return inner if candidate.only_encloses else [own, *inner]


def _repeat_afresh(oracle: Oracle, candidate: Candidate) -> tuple[SideName, ...]:
    """Runs the cut again in a fresh process. Returns the sides that then give other values than before."""
    cut = candidate.cut
    assert cut
    problem = cut.problem
    problem.suspect.runner.restart()
    is_smallest = len(cut.spec.nodes) == len(cut.spec.runs) == 1
    unsteady: set[SideName] = set()
    for number in range(_REPEATS_OF_ONE if is_smallest else _REPEATS_OF_SEVERAL):
        again = oracle.observe(problem, cut.symptom, attempt=f"afresh {number}")
        if again.answer(cut.symptom) != "same":
            raise NotRepeated
        if cut.symptom.failure:
            continue
        references = reference_sessions(oracle, problem, number + oracle.policy.repeats)
        if any(oracle.compare(cut.seen.reference, each, cut.seen.criterion).wrong() for each in references):
            unsteady.add("reference")
        if oracle.compare(cut.seen.suspect, again.suspect, problem.criterion).wrong():
            unsteady.add("suspect")
    return tuple(sorted(unsteady))


def grouped(candidates: Iterable[Candidate]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for candidate in candidates:
        groups.setdefault(candidate.group_key, []).append(candidate)
    return list(groups.values())


def _values_of(candidates: Iterable[Candidate]) -> RunValues:
    merged: dict[int, dict[str, Value]] = {}
    for candidate in candidates:
        for run, values in candidate.values.items():
            merged.setdefault(run, {}).update(values)
    return merged
