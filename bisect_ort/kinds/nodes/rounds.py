"""The outer loop of a search: heal each cause and go on, until the model runs and agrees. Then prove each cause."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from bisect_ort.method.candidates import Blamed, Candidate, blamed_among, grouped, nodes_of
from bisect_ort.method.proof import Healer, NothingToExplain, Proof, Unexplained
from bisect_ort.method.prove import prove
from bisect_ort.method.run_history import focus
from bisect_ort.probe import Observation, Oracle, Problem, Strictness, Symptom
from bisect_ort.probe.events import Narrowed, Suspected

_MOST_ROUNDS = 100
# In a run that was not searched, an error up to this many times one that was traced to rounding is the same.
_LIKE_THE_SEARCHED_ROUNDING = 2


Located: TypeAlias = list[Candidate] | NothingToExplain | Unexplained


class Searcher(Healer):
    """A healer that also finds what to heal, for one symptom at a time."""

    @abstractmethod
    def locate(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], refuted: Collection[str]
    ) -> Located:
        """For a symptom that is `seen` with some candidates `healed` already. `refuted` nodes have failed a proof."""

    def on_runs(self, problem: Problem, only_to_heal: Sequence[Candidate] | None = None) -> Self:
        """The same model in other runs. One that will only heal some candidates may trace less."""
        return replace(self, problem=problem)


@dataclass
class Rounds:
    """With `only_loading`, the search ends once the model loads."""

    only_loading: bool = False
    _candidates: list[Candidate] = field(default_factory=list)
    _refuted: set[str] = field(default_factory=set)
    _retried: set[str] = field(default_factory=set)
    _harmless: list[str] = field(default_factory=list)
    _unexplained: Unexplained = field(default_factory=Unexplained)

    def in_few_runs_first(self, searcher: Searcher, seen: Observation) -> Proof:
        """Searches a few runs, and verifies the result on all. A run that is still wrong is searched next."""
        whole = searcher.problem
        few = focus(searcher.oracle, whole, seen)
        while True:
            searcher = searcher.on_runs(few)
            proof = self.search(searcher)
            if self.only_loading or len(few.runs) == len(whole.runs):
                return proof
            searcher.oracle.step("Verifying on every run", 1)
            everywhere = searcher.on_runs(whole, only_to_heal=proof.kept)
            verified = replace(proof, healer=everywhere, healed=everywhere.heal(proof.kept), searched=tuple(few.runs))
            wrong_run = _wrong_elsewhere(proof, verified) if proof.complete else None
            if wrong_run is None:
                return verified
            few = whole.only([*few.runs, wrong_run])

    def search(self, searcher: Searcher) -> Proof:
        """A candidate that fails its proof is put back, and the search goes on without it."""
        while True:
            settled = self._heal_all(searcher)
            proof = self.prove(searcher, self._candidates, settled)
            self._harmless += proof.harmless
            self._candidates = proof.without(proof.refuted)
            if not proof.refuted:
                break
            self._retry_or_drop(proof)
        proof = replace(proof, harmless=tuple(dict.fromkeys(self._harmless)))
        if not proof.complete:
            return replace(proof, reason=self._unexplained.reason)
        searcher.oracle.progress(Narrowed(()))
        return proof

    def prove(self, searcher: Searcher, candidates: Sequence[Candidate], settled: Strictness) -> Proof:
        return prove(searcher, candidates, settled)

    def second_chance(self, proof: Proof, refuted: list[Blamed]) -> list[Blamed]:
        """What to try in place of a group that failed its control."""
        return []

    def _heal_all(self, searcher: Searcher) -> Strictness:
        """Adds candidates until none is found. Returns the strictness at which the healed model must then agree."""
        oracle = searcher.oracle
        for _ in range(_MOST_ROUNDS):
            if self._candidates:
                oracle.step("Healing", 1)
            found = self._round(searcher, searcher.heal(self._candidates).seen)
            if isinstance(found, NothingToExplain):
                return "whole"
            if isinstance(found, Unexplained):
                self._unexplained = found
                return "slices"
            self._candidates += found
            oracle.progress(Suspected(nodes_of(blamed_among(found))))
            oracle.progress(Narrowed(()))
        return "slices"

    def _round(self, searcher: Searcher, seen: Observation) -> Located:
        """One symptom of each kind that is beyond the limit. Failing that, those within it, until one is located."""
        beyond: dict[str | None, tuple[Symptom, Observation]] = {}
        within = []
        for symptom, shown in worst_first(searcher.oracle, seen):
            if self.only_loading and not symptom.in_loading:
                continue
            if symptom.failure and symptom.failure.out_of_memory:
                searcher.oracle.warn("A part of the model filled the device's memory, so the search could not go on.")
            elif shown.criterion.strictness == "whole":
                beyond.setdefault(symptom.signature, (symptom, shown))
            else:
                within.append((symptom, shown))
        found: list[Candidate] = []
        otherwise: Located = Unexplained() if beyond else NothingToExplain()
        for symptom, shown in beyond.values() or within:
            located = searcher.locate(symptom, shown, self._candidates, self._refuted)
            if isinstance(located, Unexplained):
                otherwise = located
            elif isinstance(located, list):
                found += located
            if found and not beyond:
                break
        return found or otherwise

    def _retry_or_drop(self, proof: Proof) -> None:
        for group in grouped(proof.refuted):
            blamed, instead = blamed_among(group), []
            if blamed and not blamed[0].nodes <= self._retried:
                instead = self.second_chance(proof, blamed)
            if instead:
                self._candidates += instead
                self._retried |= blamed[0].nodes | nodes_of(instead)
            else:
                self._refuted |= nodes_of(group)
        proof.oracle.progress(Narrowed(tuple(self._refuted)))


def _wrong_elsewhere(searched: Proof, verified: Proof) -> int | None:
    """A run that was not searched, and is wrong with all that was found healed."""
    runs, seen = searched.healer.problem.runs, verified.healed.seen
    rounding = max(map(searched.healed.seen.severity, runs), default=0)
    for symptom, shown in worst_first(verified.oracle, seen):
        if symptom.run is None or symptom.run in runs:
            continue
        is_beyond_limit = shown.criterion.strictness == "whole"
        if is_beyond_limit or seen.severity(symptom.run) > _LIKE_THE_SEARCHED_ROUNDING * rounding:
            return symptom.run
    return None


def worst_first(oracle: Oracle, seen: Observation) -> Iterator[tuple[Symptom, Observation]]:
    """Each symptom, with the observation at the least strictness that shows it."""
    told: set[Symptom] = set()
    for strictness in ("whole", "slices", "audit"):
        shown = oracle.compare_at(seen, strictness)
        symptoms = [symptom for symptom in shown.symptoms if symptom not in told]
        if strictness != "whole":
            symptoms.sort(key=lambda symptom: -seen.severity(symptom.run))
        for symptom in symptoms:
            yield symptom, shown
        told.update(symptoms)
