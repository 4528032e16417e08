"""The one place where models run. It owns the cache, the budget and the log of probes."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import Iterations
from bisect_ort.graph.weights import as_the_user_stored_it
from bisect_ort.probe.criterion import Criterion, Strictness
from bisect_ort.probe.events import Probed, Progress, Step
from bisect_ort.probe.journal import Journal, key_of
from bisect_ort.probe.problem import Deployment, Observation, Outcome, Problem, Session, Symptom
from bisect_ort.search import Answer
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Runner
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Feed, Store, Tensor


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Policy:
    """What an answer means.

    A problem counts as free of symptoms only after `repeats` sessions. With `fresh_workers`, no two probes share a
    process.
    """

    repeats: int = 1
    fresh_workers: bool = False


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
    A session on any runner but `reference` is a probe.
    If the suspect is `alone`, only its failures count, and the reference is a stand-in that supplies values to cuts.
    """

    store: Store
    journal: Journal
    reference: Runner
    names: Collection[str]
    progress: Progress
    trace_bytes: int
    alone: bool = False
    policy: Policy = Policy()
    log: list[LogEntry] = field(default_factory=list)
    expired: threading.Event = field(default_factory=threading.Event)
    _steps: list[str] = field(default_factory=lambda: [""])
    _beside: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    def with_policy(self, policy: Policy) -> "Oracle":
        return replace(self, policy=policy)

    def close(self) -> None:
        self._beside.shutdown(wait=False, cancel_futures=True)

    def step(self, name: str, probes: int | None = None) -> None:
        if name != self._steps[-1]:
            self._steps.append(name)
            self.progress(Step(name, probes))

    def ask(self, problem: Problem, symptom: Symptom) -> Answer:
        return self.observe(problem, symptom).answer(symptom)

    def observe(
        self,
        problem: Problem,
        symptom: Symptom | None = None,
        *,
        attempt: int = 0,
        expected: Outcome | None = None,
        by: Criterion | None = None,
    ) -> Observation:
        """Run both sides and compare, `by` another criterion if one is given.

        Another `attempt` is another session, and `expected` stands in for the reference.
        """
        beside = expected or self._beside.submit(self.expected, problem)
        for repeat in range(self.policy.repeats):
            probes = len(self.log)
            suspect = self._outcome(problem.suspect, problem.session, attempt * self.policy.repeats + repeat)
            reference = beside if isinstance(beside, Outcome) else beside.result()
            seen = self.compare(reference, suspect, by or problem.criterion)
            self._report(probes, seen.answer(symptom) if symptom else "same" if seen.symptoms else "gone")
            if seen.symptoms:
                break
        return seen

    def expected(self, problem: Problem) -> Outcome:
        """The reference is trusted to repeat itself, so a single input that runs twice goes through it once."""
        if self.alone:
            return Outcome(None, {run: {} for run in problem.runs})
        feeds = list(problem.runs.values())
        if len(feeds) != 2 or feeds[0] != feeds[1]:
            return self.run(problem.reference, problem.session)
        outcome = self.run(problem.reference, problem.session.only([min(problem.runs)]))
        return replace(outcome, results={run: result for result in outcome.results.values() for run in problem.runs})

    def run(self, deployment: Deployment, session: Session, attempt: int = 0) -> Outcome:
        """One side alone."""
        probes = len(self.log)
        outcome = self._outcome(deployment, session, attempt)
        if deployment.runner is not self.reference:
            self._report(probes, None)
        return outcome

    def iterate(self, deployment: Deployment, iterations: Iterations, most: int) -> list[Feed]:
        """The feeds of up to `most` iterations, where each follows from the outputs of the one before."""
        feeds: list[Feed] = []
        result = deployment.runner.load(self.file_of(deployment.as_run), deployment.settings)
        feed = next(iterations, None)
        while feed is not None and not isinstance(result, Failure) and len(feeds) < most:
            self._check_time()
            feeds.append(feed)
            outputs = deployment.runner.run(feed)
            try:
                feed = None if isinstance(outputs, Failure) else iterations.send(outputs)
            except StopIteration:
                break
        deployment.runner.unload()
        return feeds

    def file_of(self, graph: Graph) -> Path:
        return graph.file or self.store.folder / self.store.put_bytes(as_the_user_stored_it(graph, self.store), ".onnx")

    def compare(self, reference: Outcome, suspect: Outcome, by: Criterion) -> Observation:
        differences: dict[tuple[int, str], Difference] = {}
        symptoms = []
        if self.alone:
            reference = Outcome(None, {run: {} for run in sorted({*reference.results, *suspect.results})})
        if suspect.load_failure and not reference.load_failure:
            symptoms.append(Symptom(None, suspect.load_failure, suspect.load_failure.signature(self.names)))
        expected = reference.outputs
        for run, result in suspect.results.items():
            if isinstance(result, Failure):
                # Where the reference refuses the run too, an error is right, but a crash never is.
                if run in expected or result.ends_session:
                    symptoms.append(Symptom(run, result, result.signature(self.names)))
            elif run in expected and not self.alone:
                found = by.compare(self.store, expected[run], result)
                differences |= {(run, name): difference for name, difference in found.items()}
                if not all(difference.agrees for difference in found.values()):
                    symptoms.append(Symptom(run))
        return Observation(reference, suspect, differences, tuple(symptoms), by)

    def compare_at(self, seen: Observation, strictness: Strictness) -> Observation:
        """The same outcomes at another strictness."""
        criterion = seen.criterion.at(strictness)
        if all(criterion.limit(name) == seen.criterion.limit(name) for _, name in seen.differences):
            return replace(seen, criterion=criterion)
        return self.compare(seen.reference, seen.suspect, criterion)

    def _outcome(self, deployment: Deployment, session: Session, attempt: int) -> Outcome:
        ports = deployment.ports
        if ports is None:
            return self._cached(deployment, session, attempt)
        own = Session({run: ports.feed(self.store, feed) for run, feed in session.feeds.items()})
        outcome = self._cached(deployment, own, attempt)
        outputs = {run: ports.results(self.store, values) for run, values in outcome.outputs.items()}
        return replace(outcome, results={**outcome.results, **outputs})

    def _cached(self, deployment: Deployment, session: Session, attempt: int) -> Outcome:
        is_probe = deployment.runner is not self.reference
        is_fresh = is_probe and self.policy.fresh_workers
        key = key_of(deployment, session, attempt, is_probe, is_fresh)
        if key in self.journal:
            return self.journal[key]
        self._check_time()
        started = time.monotonic()
        try:
            outcome = self._session(deployment, session)
        finally:
            # The budget ends a probe by ending its worker, which must not pass for a crash.
            self._check_time()
        self.journal.add(key, outcome)
        # The first run of a session is what that run alone would have given.
        if len(session.feeds) > 1:
            first = next(iter(session.feeds))
            alone = replace(outcome, results={run: got for run, got in outcome.results.items() if run == first})
            self.journal.setdefault(key_of(deployment, session.only([first]), attempt, is_probe, is_fresh), alone)
        if is_probe:
            self.log.append(LogEntry(self._steps[-1], tuple(deployment.graph.nodes), time.monotonic() - started))
        if is_fresh:
            deployment.runner.restart()
        return outcome

    def _session(self, deployment: Deployment, session: Session) -> Outcome:
        runner, graph = deployment.runner, deployment.as_run
        load_failure = self._load(deployment)
        results: dict[int, Feed | Failure] = {}
        times = []
        # An output that does not come back is a wrong one. A trace asks without a type, and may go without.
        owed = dict.fromkeys(name for name in graph.outputs if graph.declared[name].HasField("type"))
        for run, feed in () if load_failure else session.feeds.items():
            started = time.perf_counter()
            result = _through_stages(deployment, feed, self.store) if deployment.stages else runner.run(feed)
            times.append(time.perf_counter() - started)
            results[run] = result if isinstance(result, Failure) else {**owed, **result}
            if isinstance(result, Failure) and result.ends_session:
                break
        return Outcome(load_failure, results, runner.unload(), min(times, default=0.0))

    def _load(self, deployment: Deployment) -> Failure | None:
        runner, settings = deployment.runner, deployment.settings
        if not deployment.stages:
            return runner.load(self.file_of(deployment.as_run), settings)
        loaded = (runner.load_stage(self.file_of(stage.graph), settings, stage.on_cpu) for stage in deployment.stages)
        return next(filter(None, loaded), None)

    def _report(self, first: int, answer: Answer | None) -> None:
        for entry in self.log[first:]:
            entry.answer = answer
            self.progress(Probed(len(entry.nodes), answer, entry.seconds))

    def _check_time(self) -> None:
        if self.expired.is_set():
            raise OutOfTime


def _through_stages(deployment: Deployment, feed: Feed, store: Store) -> Feed | Failure:
    values = dict(feed)
    for number, stage in enumerate(deployment.stages):
        condition = values[stage.only_if[0]] if stage.only_if else None
        if stage.only_if and isinstance(condition, Tensor) and store.get(condition).item() != stage.only_if[1]:
            continue
        result = deployment.runner.run_stage(number, stage.graph.feed_from(values))
        if isinstance(result, Failure):
            return result
        values |= result
    return {name: values.get(name) for name in deployment.graph.outputs}
