"""The search for the fewest units that heal a second model: its regions, or the nodes on a converter's list."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from bisect_ort.method.events import Confirmed
from bisect_ort.method.run_history import worst_runs
from bisect_ort.probe import Observation, Oracle
from bisect_ort.probe.metric import held_back
from bisect_ort.search import Answer

Unit = TypeVar("Unit")

# A set that only just holds on the samples that are searched would not hold on others.
_ROOM = 0.75


@dataclass(frozen=True)
class Verified(Generic[Unit]):
    """With these `units` as in the original, the model was `seen` to agree on every run."""

    units: Sequence[Unit]
    seen: Observation


class Trials(Generic[Unit]):
    """Tries sets of units for `minimal`, and keeps the `best` so far, so that a search that is cut short has one.

    `observe` runs the model with some units as in the original, in some runs or in all. `cost` orders the sets.
    """

    def __init__(
        self,
        oracle: Oracle,
        confirmed: Confirmed,
        observe: Callable[[Sequence[Unit], Collection[int] | None], Observation],
        cost: Callable[[Sequence[Unit]], tuple[int, ...]],
    ) -> None:
        self.best: Verified[Unit] | None = None
        # The samples that are held back have had no part in the choice.
        self.is_blind = True
        self._oracle, self._problem, self._observe, self._cost = oracle, confirmed.problem, observe, cost
        self._held_back = set(held_back(len(confirmed.inputs.samples)))
        # Of a data set, the worst few samples turn most sets down.
        self._tried_first = self._telling(confirmed.seen) if confirmed.inputs.samples else set()

    @property
    def searched(self) -> set[int]:
        return self._problem.runs.keys() - self._held_back

    def heals(self, units: Sequence[Unit]) -> Answer:
        """The answer is "same" if the model agrees with these."""
        if units and self._tried_first and not self._holds_with_room(self._observe(units, self._tried_first)):
            return "gone"
        seen = self._observe(units, None)
        if not seen.symptoms:
            if self.best is None or self._cost(units) < self._cost(self.best.units):
                self.best = Verified(units, seen)
            return "same"
        if self._tried_first:
            self._learn_from(seen, units)
        return "gone"

    def _learn_from(self, seen: Observation, units: Sequence[Unit]) -> None:
        """The samples that turned this set down are tried first from now on."""
        on_searched = self._oracle.compare(seen.reference, seen.suspect.only(self.searched), seen.criterion)
        if units and not on_searched.symptoms:
            self._held_back, self.is_blind = set(), False
        self._tried_first |= self._telling(seen)

    def _telling(self, seen: Observation) -> set[int]:
        # A score takes all the samples that it is meant for.
        if self._problem.criterion.tolerance.metric:
            return self.searched
        return worst_runs(self._problem.only(self.searched), seen)

    def _holds_with_room(self, seen: Observation) -> bool:
        if seen.symptoms:
            return False
        tolerance = seen.criterion.tolerance
        if not self._held_back or tolerance.metric or tolerance.judge or tolerance.atol:
            return True
        differences = self._oracle.compare_at(seen, "whole").differences.values()
        return all(each.finite_severity <= _ROOM * each.limit for each in differences)
