"""The one place where models run. It owns the cache, the budget and the log of probes."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import file_of
from bisect_ort.notes import Note
from bisect_ort.probe.criterion import Criterion, Strictness
from bisect_ort.probe.events import Probed, Progress, StepBegun, Warned
from bisect_ort.probe.journal import Journal, key_of
from bisect_ort.probe.loaded import Loaded
from bisect_ort.probe.loop import Carrier
from bisect_ort.probe.problem import Deployment, Observation, Outcome, Problem, Session, Symptom
from bisect_ort.probe.units import Gauge
from bisect_ort.search import Answer
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.referee import Referee
from bisect_ort.targets.target import Runner
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Feed, Store, largest_in

# The bytes of the largest tensor that a run should return, if that is known.
Largest: TypeAlias = Callable[[int], int | None]

_SURVIVORS = 3


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Policy:
    """What an answer means.

    A problem counts as free of symptoms only after `repeats` sessions. With `fresh_workers`, no two probes share a
    process. A read beyond a tensor crashes only where nothing is mapped, which differs from one process to the next.
    So the search for a crash `doubts_survival`, and takes several fresh processes.
    """

    repeats: int = 1
    fresh_workers: bool = False
    doubts_survival: bool = False

    @property
    def sessions(self) -> int:
        return max(self.repeats, _SURVIVORS) if self.doubts_survival else self.repeats

    @property
    def is_fresh(self) -> bool:
        return self.fresh_workers or self.doubts_survival


@dataclass
class LogEntry:
    step: str
    nodes: Collection[str]
    seconds: float
    answer: Answer | None = None


@dataclass(frozen=True)
class Oracle:
    """Its policy never changes. `with_policy` gives another oracle, which shares the cache, the budget and the log.

    `names` are the model's own, which a signature leaves out. A trace may hold `trace_bytes` at once.
    A session on any runner but the `references` is a probe.
    If the suspect is `alone`, only its failures count, and the reference is a stand-in that supplies values to cuts.
    """

    store: Store
    journal: Journal
    references: set[Runner]
    referee: Referee
    names: Collection[str]
    progress: Progress
    trace_bytes: int
    alone: bool = False
    policy: Policy = Policy()
    log: list[LogEntry] = field(default_factory=list)
    expired: threading.Event = field(default_factory=threading.Event)
    _steps: list[str] = field(default_factory=lambda: [""])
    _beside: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    @cached_property
    def gauge(self) -> Gauge:
        return Gauge(self.store, self.file_of, self._check_time)

    def with_policy(self, policy: Policy) -> "Oracle":
        return replace(self, policy=policy)

    def close(self) -> None:
        self._beside.shutdown(wait=False, cancel_futures=True)
        self.referee.close()

    def meanwhile(self, work: Callable[[], None]) -> Future[None]:
        """For work on the reference, while the caller uses the suspect."""
        return self._beside.submit(work)

    def step(self, name: str, probes: int | None = None) -> None:
        if name != self._steps[-1]:
            self._steps.append(name)
            self.progress(StepBegun(name, probes))

    def warn(self, template: str, /, **facts: object) -> None:
        self.progress(Warned(Note(template, **facts)))

    def ask(self, problem: Problem, symptom: Symptom) -> Answer:
        return self.observe(problem, symptom).answer(symptom)

    def observe(
        self,
        problem: Problem,
        symptom: Symptom | None = None,
        *,
        attempt: str = "",
        expected: Outcome | None = None,
        by: Criterion | None = None,
    ) -> Observation:
        """Run both sides and compare, `by` another criterion if one is given.

        An `attempt` says why a new session is wanted. Each such reason gets its own, and never one from the cache
        that was run for another. `expected` stands in for the reference.
        """
        self.store.keep(problem.session.values)
        if problem.session.loop:
            # A side removes files of its state, which the other may share.
            expected = expected or self.expected(problem)
        wait: Callable[[], Outcome]
        wait = (lambda: expected) if expected else self._beside.submit(self.expected, problem).result

        def largest(run: int) -> int | None:
            """The sides load side by side, and the suspect then waits to know how large its results may be."""
            return largest_in(wait().outputs.get(run, {}).values())

        for repeat in range(self.policy.sessions):
            probes = len(self.log)
            suspect = self._outcome(problem.suspect, problem.session, (attempt, repeat), largest)
            reference = wait()
            self._keep_results(reference, suspect)
            seen = self.compare(reference, suspect, by or self.gauge.criterion_for(problem, reference, suspect))
            if symptom:
                self._report(probes, seen.answer(symptom))
            else:
                self._report(probes, "same" if seen.symptoms else "gone")
            if seen.symptoms:
                break
        return seen

    def _keep_results(self, reference: Outcome, suspect: Outcome) -> None:
        """A report may show them, even after the time is up."""
        for run, results in suspect.outputs.items():
            self.store.keep([*results.values(), *map(reference.outputs.get(run, {}).get, results)])

    def expected(self, problem: Problem) -> Outcome:
        """The reference is trusted to repeat itself, so a single input that runs twice goes through it once."""
        if self.alone:
            return Outcome(None, {run: {} for run in problem.runs})
        feeds = list(problem.runs.values())
        is_one_input_twice = len(feeds) == 2 and feeds[0] == feeds[1]
        if problem.session.loop or not is_one_input_twice:
            return self.run(problem.reference, problem.session)
        outcome = self.run(problem.reference, problem.session.only([min(problem.runs)]))
        if outcome.load_failure:
            return outcome
        return replace(outcome, results=dict.fromkeys(problem.runs, outcome.results[min(problem.runs)]))

    def run(self, deployment: Deployment, session: Session, attempt: str = "", largest: int | None = None) -> Outcome:
        """One side alone. Its `largest` result should have so many bytes, if that is known."""
        probes = len(self.log)
        outcome = self._outcome(deployment, session, (attempt, 0), lambda run: largest)
        if deployment.runner not in self.references:
            self._report(probes, None)
        return outcome

    def count_probe(self, graph: Graph, seconds: float) -> None:
        """One that its caller ran step by step."""
        self.log.append(LogEntry(self._steps[-1], tuple(graph.nodes), seconds))
        self._report(len(self.log) - 1, None)

    def file_of(self, graph: Graph) -> Path:
        return file_of(graph, self.store)

    def compare(self, reference: Outcome, suspect: Outcome, by: Criterion) -> Observation:
        if self.alone:
            reference = Outcome(None, {run: {} for run in sorted({*reference.results, *suspect.results})})
        expected, symptoms = reference.outputs, []
        differences: dict[tuple[int, str], Difference] = {}
        if suspect.load_failure and not reference.load_failure:
            symptoms.append(Symptom(None, suspect.load_failure, suspect.load_failure.signature(self.names)))
        for run, result in suspect.results.items():
            if isinstance(result, Failure):
                # Where the reference refuses the run too, an error is right, but a crash never is.
                if run in expected or result.ends_session:
                    symptoms.append(Symptom(run, result, result.signature(self.names)))
            elif run in expected and not self.alone:
                # Whether a step of a loop keeps its state depends on its size.
                on_both = {name: value for name, value in result.items() if name in expected[run]}
                found = by.compare(self.store, expected[run], on_both, run)
                differences |= {(run, name): difference for name, difference in found.items()}
                if not all(difference.agrees for difference in found.values()):
                    symptoms.append(Symptom(run))
        return self._by_the_metric(Observation(reference, suspect, differences, tuple(symptoms), by))

    def _by_the_metric(self, seen: Observation) -> Observation:
        """It decides in place of the limits, where it has all outputs of enough samples."""
        metric, judged = seen.criterion.tolerance.metric, seen.criterion.judged
        if metric is None or not judged or seen.suspect.failure:
            return seen
        want, got = seen.reference.outputs, seen.suspect.outputs
        has_all_outputs = all(run in want and judged - metric.state <= got[run].keys() for run in got)
        if not (has_all_outputs and metric.rules_on(got)):
            return seen
        differences = metric.overrule(self.store, want, got, seen.differences)
        wrong_runs = dict.fromkeys(run for (run, _), difference in differences.items() if not difference.agrees)
        return replace(seen, differences=differences, symptoms=tuple(map(Symptom, wrong_runs)))

    def compare_at(self, seen: Observation, strictness: Strictness) -> Observation:
        """The same outcomes at another strictness."""
        criterion = seen.criterion.at(strictness)
        if all(criterion.limit(name) == seen.criterion.limit(name) for _, name in seen.differences):
            return replace(seen, criterion=criterion)
        return self.compare(seen.reference, seen.suspect, criterion)

    def _outcome(self, deployment: Deployment, session: Session, attempt: tuple[str, int], largest: Largest) -> Outcome:
        is_probe = deployment.runner not in self.references
        is_fresh = is_probe and self.policy.is_fresh
        key = key_of(deployment, session, attempt, is_probe, is_fresh)
        if key in self.journal:
            return self.journal[key]
        self.store.need(session.values)
        started = time.monotonic()
        with self.in_time():
            outcome = self.session(deployment, session, largest)
        self.journal.add(key, outcome)
        # The first run of a session is what that run alone would have given.
        if len(session.feeds) > 1 and not session.loop:
            first = next(iter(session.feeds))
            key = key_of(deployment, session.only([first]), attempt, is_probe, is_fresh)
            self.journal.setdefault(key, outcome.only([first]))
        if is_probe:
            self.log.append(LogEntry(self._steps[-1], tuple(deployment.graph.nodes), time.monotonic() - started))
        if is_fresh:
            deployment.runner.restart()
        return outcome

    def session(
        self,
        deployment: Deployment,
        session: Session,
        largest: Largest,
        on_outputs: Callable[[int, Feed], None] = lambda *_: None,
    ) -> Outcome:
        """Past the cache and the log. `on_outputs` may add the feed of the next run."""
        loaded = Loaded(deployment, self.store, self.file_of)
        carrier = self.carrier(session, deployment)
        results: dict[int, Feed | Failure] = {}
        times = []
        while not loaded.failure and len(results) < len(session.feeds):
            run, feed = list(session.feeds.items())[len(results)]
            # A step of a loop may have dropped its largest results.
            expected = None if carrier else largest(run)
            started = time.perf_counter()
            result = results[run] = loaded.run(carrier.feed(run, feed) if carrier else feed, expected)
            inside = None if deployment.stages else deployment.runner.run_seconds
            times.append(inside or time.perf_counter() - started)
            if isinstance(result, Failure):
                if result.ends_session or carrier:
                    break
            elif carrier:
                carrier.hold(run, result)
                results[run] = carrier.kept(run, result)
                on_outputs(run, result)
                carrier.spare(session.feeds[max(session.feeds)])
                carrier.sweep(loaded.made)
        return Outcome(loaded.failure, results, loaded.unload(), min(times, default=0.0))

    def carrier(self, session: Session, *sides: Deployment) -> Carrier | None:
        # Another machine sends each file only once.
        is_local = not any(side.runtime.host for side in sides)
        return Carrier(session.loop, self.store, removes=is_local) if session.loop else None

    def _report(self, first: int, answer: Answer | None) -> None:
        for entry in self.log[first:]:
            entry.answer = answer
            self.progress(Probed(len(entry.nodes), answer, entry.seconds))

    @contextlib.contextmanager
    def in_time(self) -> Iterator[None]:
        """The budget ends a probe by ending its worker, which must pass neither for a crash nor for our own error."""
        self._check_time()
        try:
            yield
        finally:
            self._check_time()

    def _check_time(self) -> None:
        if self.expired.is_set():
            raise OutOfTime
