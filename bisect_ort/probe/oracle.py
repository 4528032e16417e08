"""The one place where models run. It owns the cache, the budget and the log of probes."""

import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import Iterations
from bisect_ort.graph.retype import widen
from bisect_ort.probe.criterion import Criterion, Strictness
from bisect_ort.probe.events import Probed, Progress, Step
from bisect_ort.probe.journal import Journal, key_of
from bisect_ort.probe.problem import Observation, Outcome, Problem, Runs, Symptom
from bisect_ort.search import Answer
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Feed, Store


class OutOfTime(Exception):
    pass


@dataclass
class LogEntry:
    step: str
    nodes: Collection[str]
    seconds: float
    answer: Answer | None = None


class Oracle:
    """`names` are the model's own, which a signature leaves out. `trace_bytes` is the bytes that a trace may hold at once.

    `repeats` is how often a problem is tried before it counts as free of symptoms.
    `widened` are the operators that the reference has no kernel for, and computes in a wider type.
    """

    def __init__(
        self,
        store: Store,
        reference: Target,
        names: Collection[str],
        progress: Progress,
        trace_bytes: int,
        timeout: float,
    ) -> None:
        self.store, self.names, self.progress, self.trace_bytes = store, names, progress, trace_bytes
        self.log: list[LogEntry] = []
        self.repeats = 1
        self.fresh_workers = False
        self.widened: frozenset[str] = frozenset()
        self.expired = threading.Event()
        self._reference = reference.runner
        self._step = ""
        self._outcomes = Journal(store.folder, timeout)
        self._beside = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._beside.shutdown(wait=False, cancel_futures=True)

    def step(self, name: str, probes: int | None = None) -> None:
        if name != self._step:
            self._step = name
            self.progress(Step(name, probes))

    def ask(self, problem: Problem, symptom: Symptom, attempt: int = 0) -> Answer:
        return self.observe(problem, symptom, attempt=attempt).answer(symptom)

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
        for repeat in range(self.repeats):
            probes = len(self.log)
            suspect = self._on_suspect(problem, attempt * self.repeats + repeat)
            reference = beside if isinstance(beside, Outcome) else beside.result()
            seen = self.compare(reference, suspect, by or problem.criterion)
            self._report(probes, seen.answer(symptom) if symptom else "same" if seen.symptoms else "gone")
            if seen.symptoms:
                break
        return seen

    def expected(self, problem: Problem) -> Outcome:
        """The reference is trusted to repeat itself, so a single input that runs twice goes through it once."""
        feeds = list(problem.runs.values())
        if len(feeds) != 2 or feeds[0] != feeds[1]:
            return self.execute(problem.reference, problem.graph, problem.runs)
        outcome = self.execute(problem.reference, problem.graph, problem.only([min(problem.runs)]).runs)
        return replace(outcome, results={run: result for result in outcome.results.values() for run in problem.runs})

    def execute(self, target: Target, graph: Graph, runs: Runs, attempt: int = 0) -> Outcome:
        probes = len(self.log)
        outcome = self._execute(target, graph, runs, attempt)
        if target.runner is not self._reference:
            self._report(probes, None)
        return outcome

    def iterate(self, target: Target, graph: Graph, iterations: Iterations, most: int) -> list[Feed]:
        """The feeds of up to `most` iterations, where each follows from the outputs of the one before."""
        feeds: list[Feed] = []
        result = target.runner.load(self.file_of(self._as_run_by(target, graph)), target.settings)
        feed = next(iterations, None)
        while feed is not None and not isinstance(result, Failure) and len(feeds) < most:
            self._check_time()
            feeds.append(feed)
            outputs = target.runner.run(feed)
            try:
                feed = None if isinstance(outputs, Failure) else iterations.send(outputs)
            except StopIteration:
                break
        target.runner.unload()
        return feeds

    def file_of(self, graph: Graph) -> Path:
        return graph.file or self.store.folder / self.store.put_bytes(graph.serialized, ".onnx")

    def resume(self) -> None:
        self._outcomes.resume(self.names)

    def forget(self) -> None:
        self._outcomes.clear()

    def compare(self, reference: Outcome, suspect: Outcome, by: Criterion) -> Observation:
        differences: dict[tuple[int, str], Difference] = {}
        symptoms = []
        if suspect.load_failure and not reference.load_failure:
            symptoms.append(Symptom(None, suspect.load_failure, suspect.load_failure.signature(self.names)))
        expected = reference.outputs
        for run, result in suspect.results.items():
            if isinstance(result, Failure):
                # Where the reference refuses the run too, an error is right, but a crash never is.
                if run in expected or result.ends_session:
                    symptoms.append(Symptom(run, result, result.signature(self.names)))
            elif run in expected:
                found = by.compare(self.store, expected[run], result)
                differences |= {(run, name): difference for name, difference in found.items()}
                if not all(difference.agrees for difference in found.values()):
                    symptoms.append(Symptom(run))
        return Observation(reference, suspect, differences, tuple(symptoms), by)

    def compare_at(self, seen: Observation, strictness: Strictness) -> Observation:
        criterion = seen.criterion.at(strictness)
        if all(criterion.limit(name) == seen.criterion.limit(name) for _, name in seen.differences):
            return replace(seen, criterion=criterion)
        return self.compare(seen.reference, seen.suspect, criterion)

    def _on_suspect(self, problem: Problem, attempt: int) -> Outcome:
        if not (other := problem.counterpart):
            return self._execute(problem.suspect, problem.graph, problem.runs, attempt)
        runs = {run: other.feed(self.store, feed) for run, feed in problem.runs.items()}
        outcome = self._execute(problem.suspect, other.graph, runs, attempt)
        outputs = {run: other.results(self.store, values) for run, values in outcome.outputs.items()}
        return replace(outcome, results={**outcome.results, **outputs})

    def _execute(self, target: Target, graph: Graph, runs: Runs, attempt: int) -> Outcome:
        graph = self._as_run_by(target, graph)
        is_reference = target.runner is self._reference
        key = key_of(target, graph, runs, attempt, is_reference)
        if key not in self._outcomes:
            self._check_time()
            started = time.monotonic()
            try:
                outcome = self._session(target, graph, runs.items())
            finally:
                # The budget ends a probe by ending its worker, which must not pass for a crash.
                self._check_time()
            self._outcomes.add(key, outcome)
            # The first run of a session is what that run alone would have given.
            if len(runs) > 1:
                first = next(iter(runs))
                alone = replace(outcome, results={run: got for run, got in outcome.results.items() if run == first})
                self._outcomes.setdefault(key_of(target, graph, {first: runs[first]}, attempt, is_reference), alone)
            if not is_reference:
                self.log.append(LogEntry(self._step, tuple(graph.nodes), time.monotonic() - started))
                if self.fresh_workers:
                    target.runner.restart()
        return self._outcomes[key]

    def _session(self, target: Target, graph: Graph, runs: Iterable[tuple[int, Feed]]) -> Outcome:
        load_failure = target.runner.load(self.file_of(graph), target.settings)
        results: dict[int, Feed | Failure] = {}
        times = []
        # An output that does not come back is a wrong one. A trace asks without a type, and may go without.
        owed = dict.fromkeys(name for name in graph.outputs if graph.declared[name].HasField("type"))
        for run, feed in () if load_failure else runs:
            started = time.perf_counter()
            result = target.runner.run(feed)
            times.append(time.perf_counter() - started)
            results[run] = result if isinstance(result, Failure) else {**owed, **result}
            if isinstance(result, Failure) and result.ends_session:
                break
        return Outcome(load_failure, results, target.runner.unload(), min(times, default=0.0))

    def _as_run_by(self, target: Target, graph: Graph) -> Graph:
        if self.widened and target.runner is self._reference:
            return widen(graph, self.widened)
        return graph

    def _report(self, first: int, answer: Answer | None) -> None:
        for entry in self.log[first:]:
            entry.answer = answer
            self.progress(Probed(len(entry.nodes), answer, entry.seconds))

    def _check_time(self) -> None:
        if self.expired.is_set():
            raise OutOfTime
