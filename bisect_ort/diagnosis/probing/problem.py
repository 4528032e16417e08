"""What the oracle is asked about, and what it sees."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

from bisect_ort.diagnosis.probing.counterpart import Counterpart
from bisect_ort.diagnosis.probing.tolerance import Scale, Tolerance, narrowly_computed
from bisect_ort.graph.graph import Graph
from bisect_ort.search.answer import Answer
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target
from bisect_ort.tensors.compare import Difference, Limit, compare
from bisect_ort.tensors.store import Feed, Store

# Values for each run, by its number. A cut keeps the numbers of the runs that it keeps.
Runs: TypeAlias = Mapping[int, Feed]


@dataclass(frozen=True)
class Problem:
    """A model, the runs that go through one session of it in order, and the two targets.

    With a `counterpart`, the suspect runs that in place of the model.
    """

    graph: Graph
    runs: Runs
    reference: Target
    suspect: Target
    tolerance: Tolerance
    scale: Scale = "model"
    counterpart: Counterpart | None = None

    @property
    def narrow_target(self) -> bool:
        return self.reference.precision != "float32" or self.suspect.precision != "float32"

    @cached_property
    def _narrow_values(self) -> set[str]:
        return narrowly_computed(self.graph, self.scale)

    def is_narrow(self, value: str) -> bool:
        return self.narrow_target or value in self._narrow_values or bool(self.counterpart and self.counterpart.narrow)

    def limit(self, value: str) -> Limit:
        return self.tolerance.limit(self.scale, self.is_narrow(value), value)

    def compare(self, store: Store, want: Feed, got: Feed) -> dict[str, Difference]:
        """Of each value in `got`. The user's judge has the last word where those are the outputs of the model."""
        found = {name: compare(store, want[name], value, self.limit(name)) for name, value in got.items()}
        outputs = self.counterpart.outputs.values() if self.counterpart else self.graph.outputs
        if (judge := self.tolerance.judge) and self.scale == "model" and set(outputs) == set(got):
            return judge.overrule(store, want, got, found)
        return found

    def only(self, runs: Iterable[int]) -> Self:
        return replace(self, runs={run: self.runs[run] for run in sorted(runs) if run in self.runs})

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, suspect=self.suspect.changed(**settings))


@dataclass(frozen=True)
class Outcome:
    """One session on one side. Runs after a crash or a hang have no result. `seconds` is that of its fastest run."""

    load_failure: Failure | None
    results: Mapping[int, Feed | Failure]
    placement: Mapping[str, str] | None = None
    seconds: float = 0.0

    @property
    def outputs(self) -> dict[int, Feed]:
        return {run: result for run, result in self.results.items() if not isinstance(result, Failure)}

    @property
    def failure(self) -> Failure | None:
        failures = (result for result in self.results.values() if isinstance(result, Failure))
        return self.load_failure or next(failures, None)


@dataclass(frozen=True)
class Symptom:
    """A failure with its signature, or else wrong outputs. `run` is None where the model did not load."""

    run: int | None
    failure: Failure | None = None
    signature: str | None = None

    @property
    def in_loading(self) -> bool:
        """A program loads the model anew in each run, so its failures to load have a `run`."""
        return self.failure is not None and self.failure.phase == "load"

    def matches(self, other: "Symptom") -> bool:
        return self.signature == other.signature and (self.signature is not None or self.run == other.run)


@dataclass(frozen=True)
class Observation:
    """Both sides of a problem. `differences` is keyed by run and output, for the runs that both sides finished."""

    reference: Outcome
    suspect: Outcome
    differences: Mapping[tuple[int, str], Difference]
    symptoms: tuple[Symptom, ...]

    def answer(self, symptom: Symptom) -> Answer:
        if any(map(symptom.matches, self.symptoms)):
            return "same"
        judged = symptom.run in self.reference.outputs if symptom.run is not None else not self.reference.load_failure
        return "gone" if judged and not self.symptoms else "other"

    def wrong(self, run: int | None = None) -> list[str]:
        found = (name for (at, name), d in self.differences.items() if not d.agrees and run in (at, None))
        return list(dict.fromkeys(found))
