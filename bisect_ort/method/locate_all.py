"""The outer loop: heal each cause and go on, until the model runs and agrees. Then prove each cause."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Candidate, Parts, nodes_of
from bisect_ort.method.prove import Proof, grouped, prove, second_chance
from bisect_ort.probe import Observation, Oracle, Problem, Strictness, Symptom

_MOST_ROUNDS = 100
# In a run that was not searched, an error up to this many times one that was traced to rounding is the same.
_AS_LARGE = 2


def locate_all(parts: Parts, partial: PartialResult, only_loading: bool = False) -> Proof:
    """Searches a few runs, and verifies the result on all. With `only_loading`, it ends once the model loads."""
    whole, search = parts.problem, _Search(partial, only_loading)
    parts = parts.on_few_runs()
    harmless: list[str] = []
    while True:
        settled = search.heal_all(parts)
        proof = prove(parts, search.candidates, settled)
        harmless += proof.harmless
        search.candidates = proof.without(proof.refuted)
        if proof.refuted:
            search.widen_or_clear(proof)
            continue
        if only_loading or len(parts.problem.runs) == len(whole.runs):
            break
        proof, wrong_run = _verify_on_all_runs(proof, whole)
        if wrong_run is None:
            sentence = "The search used runs {some}, and its result was tried on all {all}."
            if whole is partial.problem:
                partial.warn(sentence, some=", ".join(str(run + 1) for run in parts.problem.runs), all=len(whole.runs))
            break
        parts = parts.on_runs(whole.only([*parts.problem.runs, wrong_run]))
    partial.narrowed = [] if proof.complete else partial.narrowed or list(search.cleared)
    return replace(proof, harmless=list(dict.fromkeys(harmless)))


@dataclass
class _Search:
    """`cleared` nodes have failed a proof, and `widened` ones have had their second chance."""

    partial: PartialResult
    only_loading: bool
    candidates: list[Candidate] = field(default_factory=list)
    cleared: set[str] = field(default_factory=set)
    widened: set[str] = field(default_factory=set)

    def heal_all(self, parts: Parts) -> Strictness:
        """Adds candidates until none is found. Returns the strictness at which the healed model must then agree.

        That is `whole` if every difference that is left in a slice was shown to be rounding, and else `slices`.
        """
        for _ in range(_MOST_ROUNDS):
            if self.candidates:
                parts.oracle.step("Healing", 1)
            found, settled = self._round(parts, parts.heal(self.candidates).seen)
            if not found:
                return settled
            self.candidates += found
            self.partial.unproven |= nodes_of(candidate for candidate in found if candidate.is_blamed)
            self.partial.narrowed = []
        return "slices"

    def widen_or_clear(self, proof: Proof) -> None:
        for group in grouped(proof.refuted):
            wider = None if group[0].nodes <= self.widened else second_chance(proof, group[0])
            if wider:
                self.candidates.append(wider)
                self.widened |= group[0].nodes | wider.nodes
            else:
                self.cleared |= nodes_of(group)

    def _round(self, parts: Parts, seen: Observation) -> tuple[list[Candidate], Strictness]:
        """One symptom of each kind that is beyond the limit. Failing that, those within it, until one is located."""
        beyond: dict[str | None, tuple[Symptom, Observation]] = {}
        within = []
        for symptom, shown in _worst_first(parts.oracle, seen):
            if self.only_loading and not symptom.in_loading:
                continue
            if symptom.failure and symptom.failure.out_of_memory:
                self.partial.warn("A part of the model filled the device's memory, so the search could not go on.")
            elif shown.criterion.strictness == "whole":
                beyond.setdefault(symptom.signature, (symptom, shown))
            else:
                within.append((symptom, shown))
        if beyond:
            found: list[Candidate] = []
            for symptom, shown in beyond.values():
                found += parts.locate_one(symptom, shown, self.candidates, self.cleared) or []
            return found, "slices"
        settled: Strictness = "whole"
        for symptom, shown in within:
            located = parts.locate_one(symptom, shown, self.candidates, self.cleared)
            if located:
                return located, "slices"
            if located is None:
                settled = "slices"
        return [], settled


def _verify_on_all_runs(proof: Proof, whole: Problem) -> tuple[Proof, int | None]:
    """The proof with the model healed in every run, and the run to search next if one is still wrong."""
    searched, everywhere = proof.parts.problem.runs, proof.parts.on_runs(whole, only_to_heal=proof.kept)
    everywhere.oracle.step("Verifying on every run", 1)
    verified = replace(proof, parts=everywhere, healed=everywhere.heal(proof.kept))
    rounding = max(map(proof.healed.seen.severity, searched), default=0)
    for symptom, shown in _worst_first(everywhere.oracle, verified.healed.seen) if proof.complete else ():
        is_beyond_limit = shown.criterion.strictness == "whole"
        is_beyond_rounding = verified.healed.seen.severity(symptom.run) > _AS_LARGE * rounding
        if symptom.run is not None and symptom.run not in searched and (is_beyond_limit or is_beyond_rounding):
            return verified, symptom.run
    return verified, None


def _worst_first(oracle: Oracle, seen: Observation) -> Iterator[tuple[Symptom, Observation]]:
    """Each symptom, with the observation at the least strictness that shows it."""
    told: set[Symptom] = set()
    for strictness in ("whole", "slices", "audit"):
        shown = oracle.compare_at(seen, strictness)
        symptoms = [symptom for symptom in shown.symptoms if symptom not in told]
        if strictness != "whole":
            symptoms.sort(key=lambda symptom: -seen.severity(symptom.run))
        yield from ((symptom, shown) for symptom in symptoms)
        told.update(symptoms)
