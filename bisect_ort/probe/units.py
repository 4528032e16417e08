"""Rounding units: how far rounding can move each value, measured by running the reference on moved inputs."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.probe.allowance import Allowance
from bisect_ort.probe.criterion import Criterion
from bisect_ort.probe.jitter import Jitter, Reach
from bisect_ort.probe.journal import key_of
from bisect_ort.probe.loaded import Loaded
from bisect_ort.probe.problem import Deployment, Outcome, Problem, Session
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.compare import compare, pair_of
from bisect_ort.tensors.pair import Limit, Measured, is_numeric
from bisect_ort.tensors.store import Array, Feed, Store, Tensor, Value, describe, is_float, tensors_in

# Most sound nodes need one or two. A wrong one gets them all, so that no value is short of its reach by chance.
_MOST_RUNS = 16
_REMEMBERED = 8
_LARGE, _FAR_OFF = 1 << 20, 100


@dataclass(frozen=True)
class Gauge:
    """Its runs are no probes, and leave nothing in the store. Nothing else may write there meanwhile."""

    store: Store
    file_of: Callable[[Graph], Path]
    check_time: Callable[[], None]
    _in_full: dict[tuple[str, Allowance], dict[str, Reach]] = field(default_factory=dict)

    def criterion_for(self, problem: Problem, reference: Outcome, suspect: Outcome) -> Criterion:
        """That of the problem. If it has an allowance, with the gaps that rounding explains in these results."""
        criterion, allowance = problem.criterion, problem.criterion.allowance
        if allowance is None:
            return criterion
        gaps: dict[Tensor, Array] = {}
        for run, expected in reference.outputs.items():
            actual = self._to_be_measured(expected, suspect.outputs.get(run, {}), criterion)
            with np.errstate(all="ignore"):
                reaches = self._reaches(problem, run, expected, actual, allowance, {}) if actual else {}
                for name, reach in reaches.items():
                    want = expected[name]
                    assert isinstance(want, Tensor)
                    gaps[want] = np.maximum(gaps[want], reach.gaps()) if want in gaps else reach.gaps()
        return criterion.with_measured(Measured(gaps, allowance.result, allowance.units))

    def explains(self, problem: Problem, run: int, expected: Feed, actual: Feed, allowance: Allowance) -> bool:
        """Can this much rounding give each of the values that are wrong by the problem's criterion?"""
        places = {}
        for name, got in actual.items():
            pair = pair_of(self.store, expected[name], got, problem.criterion.limit(name))
            if pair is None or pair.biased or not is_numeric(pair.want):
                return False
            places[name] = pair.wrong_places()
        wrong = {name: got for name, got in actual.items() if isinstance(got, Tensor) and places[name].size}
        with np.errstate(all="ignore"):
            reaches = self._reaches(problem, run, expected, wrong, allowance, places)
            return reaches.keys() == wrong.keys() and self._are_within(reaches, wrong, places)

    def _to_be_measured(self, expected: Feed, actual: Feed, criterion: Criterion) -> dict[str, Tensor]:
        """The floats that differ, in a like shape, and by more than the user allows."""
        found, allowed = {}, criterion.tolerance.everywhere
        for name, got in actual.items():
            want = expected.get(name)
            if not (isinstance(got, Tensor) and is_float(got.type) and _is_like(want, got)) or want == got:
                continue
            if not (allowed and compare(self.store, want, got, Limit(allowed, slice_leeway=1)).agrees):
                found[name] = got
        return found

    def _reaches(
        self,
        problem: Problem,
        run: int,
        expected: Feed,
        actual: Mapping[str, Tensor],
        allowance: Allowance,
        places: Mapping[str, Array],
    ) -> dict[str, Reach]:
        """Of the `actual` values, with no more runs than it takes to reach them. Empty if it can't be measured."""
        wanted = {name: want for name, want in expected.items() if name in actual and isinstance(want, Tensor)}
        key = key_of(problem.reference, Session({0: problem.runs[run]}), wanted), allowance
        if key in self._in_full:
            return self._in_full[key]
        self.store.need([*problem.runs[run].values(), *actual.values()])
        reaches = {name: Reach(self.store.get(want), is_float(want.type), allowance) for name, want in wanted.items()}
        if not allowance.inputs or self._are_within(reaches, actual, places):
            return reaches
        with self._leaving_nothing(problem.reference) as discard:
            jitter = Jitter(problem.graph, problem.runs[run], allowance, self.store)
            if not jitter.moving:
                return reaches
            with self._session(problem.reference.of(jitter.graph)) as results_of:
                has_moved = is_within = False
                for runs, feed in enumerate(islice(jitter.feeds(), _MOST_RUNS), 1):
                    results = results_of(feed)
                    has_moved |= self._widen(reaches, wanted, results)
                    discard({*feed.values(), *results.values()}.difference(jitter.feed.values()))
                    is_within = self._are_within(reaches, actual, places)
                    if is_within:
                        break
                    if runs == 2 and has_moved and self._is_large_and_far_off(reaches, actual):
                        return {}
                # A reference that moves without being disturbed shows nothing.
                if not (has_moved and self._repeats(wanted, results_of(jitter.feed), problem.criterion)):
                    return {}
        if not is_within:
            self._remember(key, reaches)
        return reaches

    def _widen(self, reaches: Mapping[str, Reach], expected: Feed, results: Feed) -> bool:
        """False if the run failed, or gave another shape."""
        usable = {name: got for name, got in results.items() if name in reaches and _is_like(expected[name], got)}
        for name, got in usable.items():
            assert isinstance(got, Tensor)
            reaches[name].add(self.store.get(got))
        return usable.keys() == reaches.keys()

    def _are_within(
        self, reaches: Mapping[str, Reach], actual: Mapping[str, Tensor], places: Mapping[str, Array]
    ) -> bool:
        """At the `places` of a value, or else at all."""
        for name, reach in reaches.items():
            missed = reach.misses(self.store.get(actual[name])).reshape(-1)
            if (missed[places[name]] if name in places else missed).any():
                return False
        return True

    def _is_large_and_far_off(self, reaches: Mapping[str, Reach], actual: Mapping[str, Tensor]) -> bool:
        """More runs would cost minutes and change nothing: a relative limit tells such a fault as well."""
        large = (name for name, got in actual.items() if got.size >= _LARGE and reaches[name].floats)
        return any(reaches[name].overshoot(self.store.get(actual[name])) > _FAR_OFF for name in large)

    def _repeats(self, expected: Feed, again: Feed, criterion: Criterion) -> bool:
        return all(
            compare(self.store, want, again.get(name), criterion.limit(name)).agrees for name, want in expected.items()
        )

    def _remember(self, key: tuple[str, Allowance], reaches: dict[str, Reach]) -> None:
        self._in_full[key] = reaches
        if len(self._in_full) > _REMEMBERED:
            del self._in_full[next(iter(self._in_full))]

    @contextlib.contextmanager
    def _session(self, deployment: Deployment) -> Iterator[Callable[[Feed], Feed]]:
        """A run that fails has no results."""

        def results_of(feed: Feed) -> Feed:
            result = loaded.failure or loaded.run(feed)
            if isinstance(result, Failure) and result.ends_session:
                loaded.failure = result
            return {} if isinstance(result, Failure) else result

        try:
            loaded = Loaded(deployment, self.store, self.file_of)
            yield results_of
            loaded.unload()
        finally:
            # The budget ends a session by ending its worker, at any moment.
            self.check_time()

    @contextlib.contextmanager
    def _leaving_nothing(self, deployment: Deployment) -> Iterator[Callable[[Iterable[Value]], None]]:
        """The files that were made meanwhile go at the end, and those of discarded values at once."""
        before = self.store.files()

        def remove(files: set[str]) -> None:
            # Another machine sends each file only once.
            for file in () if deployment.runtime.host else files - before:
                self.store.remove(file)

        yield lambda values: remove({tensor.file for tensor in tensors_in(tuple(values))})
        remove(self.store.files())


def _is_like(want: Value, got: Value) -> bool:
    return describe(want) == describe(got)
