"""How a search ends. A `Proof` knows the model only through its `Healer`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from bisect_ort.method.candidates import Candidate, Cleared, Culprit, apart_from, blame_of, nodes_cleared_as
from bisect_ort.notes import Note
from bisect_ort.probe import Observation, Oracle, Problem, RunValues, Strictness, TracedModel

# Other settings, another target or a patched graph, for the suspect's side alone.
Change: TypeAlias = Callable[[Problem], Problem]


def unchanged(problem: Problem) -> Problem:
    return problem


@dataclass(frozen=True)
class Healed:
    """A run of the whole model, with some nodes taken from the reference."""

    # How the model's outputs compare.
    seen: Observation
    # All that the suspect returned.
    computed: RunValues
    # The healed nodes whose inputs differed by more than rounding.
    recomputed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, seen: Observation) -> Self:
        return cls(seen, seen.suspect.outputs)


@dataclass
class Healer(ABC):
    """Runs the whole model of `problem` with some parts taken from the reference. Each kind of search has its own."""

    problem: Problem
    traced: TracedModel

    @property
    def oracle(self) -> Oracle:
        return self.traced.oracle

    @abstractmethod
    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        """The reference computes the candidates, and the suspect the rest."""

    @abstractmethod
    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> Observation | None:
        """The same graph as with all `kept` healed, but given the suspect's results of the `tested` ones.

        Those are the results that they had by themselves, or else `in_place`, where the error of one reaches the next.
        None if they can't be had.
        """


class NothingToExplain:
    """The symptom is only rounding, within the limit of the outputs."""


@dataclass(frozen=True)
class Unexplained:
    """No nodes were found for a symptom. The `reason` takes the place of the usual sentence."""

    reason: Note | None = None


@dataclass(frozen=True)
class Proof:
    """`healed` is the model with the `kept` candidates healed. It must agree at the strictness `settled`."""

    healer: Healer
    kept: tuple[Candidate, ...]
    healed: Healed
    settled: Strictness
    culprits: tuple[Culprit, ...] = ()
    # The candidates that are proven to be noise.
    rounding: tuple[Cleared, ...] = ()
    # Nodes that are wrong, and move no output.
    harmless: tuple[str, ...] = ()
    # Healing these cures the model, but their values do not explain it.
    refuted: tuple[Candidate, ...] = ()
    # Why the search ended before the model agreed, if it can tell.
    reason: Note | None = None
    # The runs that were searched, if the others were only verified.
    searched: tuple[int, ...] = ()
    # The healer of a whole loop, if `healer` has only some of its steps.
    whole_loop: Healer | None = None
    # They take another branch than the one that was searched.
    has_unsearched_runs: bool = False

    @classmethod
    def begun(cls, healer: Healer, candidates: Iterable[Candidate], settled: Strictness) -> Self:
        kept = tuple(candidates)
        return cls(healer, kept, healer.heal(kept), settled)

    @property
    def oracle(self) -> Oracle:
        return self.healer.oracle

    @property
    def complete(self) -> bool:
        return not self.oracle.compare_at(self.healed.seen, self.settled).symptoms

    @property
    def is_exhaustive(self) -> bool:
        """It is `complete` in every run, and no further fault can hide in what was healed."""
        if not self.complete or self.whole_loop or nodes_cleared_as(self.kept, "cut artifact"):
            return False
        if self.has_unsearched_runs or nodes_cleared_as(self.kept, "quantized"):
            return False
        blames = filter(None, map(blame_of, self.kept))
        if not all(blame.inside.is_exhaustive for blame in blames):
            return False
        if not self.oracle.alone:
            return True
        problem, results = self.healer.problem, self.healed.seen.suspect.outputs
        return all(results.get(run, {}).keys() >= set(problem.graph.outputs) for run in problem.runs)

    def keeping(self, candidates: Iterable[Candidate]) -> Self:
        """With these healed in place of those before."""
        kept = tuple(candidates)
        return replace(self, kept=kept, healed=self.healer.heal(kept))

    def followed_by(self, later: Self) -> Self:
        """Joined with the proof of a search that went on with all of this one healed."""
        return replace(
            later,
            kept=self.kept + later.kept,
            culprits=self.culprits + later.culprits,
            rounding=self.rounding + later.rounding,
            harmless=self.harmless + later.harmless,
        )

    def without(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        left_out = set(candidates)
        return [candidate for candidate in self.kept if candidate not in left_out]

    def left_in(self, candidates: Iterable[Candidate]) -> Observation:
        """The model with these candidates computed by the suspect, and all others healed."""
        return self.healer.heal(apart_from(self.kept, candidates)).seen

    def control(self, tested: Sequence[Candidate], in_place: bool = False) -> Observation | None:
        return self.healer.control(tested, self.kept, in_place)


SearchResult: TypeAlias = Proof | Unexplained | NothingToExplain
