"""What the oracle is asked about, and what it sees."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypeAlias

from bisect_ort.graph.enclosure import Enclosure, enclosed
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import widen
from bisect_ort.graph.stages import Stage
from bisect_ort.probe.criterion import Criterion, Tolerance
from bisect_ort.probe.loop import Feedback
from bisect_ort.probe.ports import Ports
from bisect_ort.search import Answer
from bisect_ort.targets.failure import Failure, FailureKind
from bisect_ort.targets.target import Precision, Target, coarsest
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Feed, Store, Value

# Values for each run, by its number. A cut keeps the numbers of the runs that it keeps.
RunValues: TypeAlias = Mapping[int, Feed]


@dataclass(frozen=True)
class Session:
    """Runs that share state: their `feeds` go through one loaded model, in order. In a `loop` they feed one another."""

    feeds: RunValues
    loop: Feedback | None = None

    @property
    def values(self) -> list[Value]:
        return [value for feed in self.feeds.values() for value in feed.values()]

    def only(self, runs: Iterable[int]) -> "Session":
        """A step of a loop takes all those before it."""
        if self.loop:
            last = max(runs)
            return Session(
                {run: feed for run, feed in self.feeds.items() if run <= last}, self.loop.also_in_full([last])
            )
        return Session({run: self.feeds[run] for run in sorted(runs) if run in self.feeds})


class View(Protocol):
    """Makes one result out of any runs of the loaded model. Its `repr` holds all that decides the result."""

    def run(self, store: Store, run: Callable[[Feed], Feed | Failure], feed: Feed) -> Feed | Failure: ...


@dataclass(frozen=True)
class Deployment(Target):
    """A model on a target.

    A model that stands for another has `ports`, which give its inputs and outputs that one's names and types.
    `widened` are the operators that the target has no kernel for, and computes in a wider type.
    `enclosures` put some nodes back into the Ifs, Loops or Scans that they came from, the outermost first.
    If there are `stages`, they run in place of the model: those for the CPU on the `stand_in`, if there is one.
    So does a `file`, which has the model's inputs and outputs. With a `view`, each run goes through that.
    """

    graph: Graph
    ports: Ports | None = None
    widened: frozenset[str] = frozenset()
    enclosures: tuple[Enclosure, ...] = ()
    stages: tuple[Stage, ...] = ()
    stand_in: Target | None = None
    file: Path | None = None
    view: View | None = None

    def of(self, graph: Graph) -> Self:
        """Another model on the same target."""
        return replace(self, graph=graph, ports=None, stages=(), stand_in=None, file=None, view=None)

    @cached_property
    def as_run(self) -> Graph:
        graph = widen(self.graph, self.widened) if self.widened else self.graph
        return reduce(enclosed, reversed(self.enclosures), graph)


@dataclass(frozen=True)
class Problem:
    """Two deployments, what they are fed, and what counts as a difference."""

    reference: Deployment
    suspect: Deployment
    session: Session
    criterion: Criterion

    @classmethod
    def of_model(cls, graph: Graph, reference: Target, suspect: Target, tolerance: Tolerance) -> Self:
        """One model on two targets, with no runs yet."""
        criterion = Criterion.of_model(graph, tolerance, coarsest([reference.precision, suspect.precision]))
        on_reference, on_suspect = (Deployment(side.runner, side.settings, graph) for side in (reference, suspect))
        return cls(on_reference, on_suspect, Session({}), criterion)

    @property
    def graph(self) -> Graph:
        """The reference's model, whose names all results have."""
        return self.reference.graph

    @property
    def runs(self) -> RunValues:
        return self.session.feeds

    @property
    def has_two_models(self) -> bool:
        return self.suspect.ports is not None

    @property
    def precision(self) -> Precision:
        """The narrowest format that either side may compute float32 tensors in."""
        return coarsest([self.reference.precision, self.suspect.precision])

    def of(self, graph: Graph, runs: RunValues | None = None) -> Self:
        """Another model on both sides, and other feeds if any are given."""
        session = self.session if runs is None else Session(runs)
        return replace(self, reference=self.reference.of(graph), suspect=self.suspect.of(graph), session=session)

    def fed(self, runs: RunValues) -> Self:
        """On other inputs, which a judge may ask for."""
        return replace(self, session=Session(runs), criterion=self.criterion.knowing(runs))

    def only(self, runs: Iterable[int]) -> Self:
        return replace(self, session=self.session.only(runs))

    def with_suspect(self, **fields: Any) -> Self:
        return replace(self, suspect=replace(self.suspect, **fields))

    def with_settings(self, **settings: Any) -> Self:
        return self.with_suspect(settings=replace(self.suspect.settings, **settings))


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

    def only(self, runs: Collection[int]) -> "Outcome":
        return replace(self, results={run: result for run, result in self.results.items() if run in runs})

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

    @property
    def kind(self) -> FailureKind | Literal["wrong-result"]:
        return self.failure.kind if self.failure else "wrong-result"

    def matches(self, other: "Symptom") -> bool:
        return self.signature == other.signature and (self.signature is not None or self.run == other.run)


@dataclass(frozen=True)
class Observation:
    """Both sides of a problem. `differences` is keyed by run and output, for the runs that both sides finished."""

    reference: Outcome
    suspect: Outcome
    differences: Mapping[tuple[int, str], Difference]
    symptoms: tuple[Symptom, ...]
    criterion: Criterion

    @property
    def failure(self) -> Failure | None:
        """The first that counts as a symptom."""
        return next((symptom.failure for symptom in self.symptoms if symptom.failure), None)

    def answer(self, symptom: Symptom) -> Answer:
        if any(map(symptom.matches, self.symptoms)):
            return "same"
        if self.symptoms or self.reference.load_failure:
            return "other"
        was_compared = symptom.run is None or symptom.run in self.reference.outputs
        return "gone" if was_compared else "other"

    def wrong(self, run: int | None = None) -> list[str]:
        """The outputs that differ in a run, or else in any."""
        names = []
        for (at, name), difference in self.differences.items():
            if not difference.agrees and run in (at, None):
                names.append(name)
        return list(dict.fromkeys(names))

    def severity(self, run: int | None) -> float:
        """The largest error among the wrong outputs of a run."""
        wrong = (found for (at, _), found in self.differences.items() if at == run and not found.agrees)
        return max((found.severity for found in wrong), default=0.0)
