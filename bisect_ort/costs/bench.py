"""The one place where costs are measured: the sides take turns, until the spread allows an answer or time is up."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import GraphProto

from bisect_ort.costs.gap import FEWEST_ROUNDS, Estimate, Round
from bisect_ort.probe import Oracle, OutOfTime
from bisect_ort.probe.events import Probed
from bisect_ort.result import CostKind
from bisect_ort.targets.stopwatch import Kernel, NotMeasured, Sample, Stopwatch
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import Feed

_PLAIN_PAIRS, _LEAST_SECONDS = 60, 30
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class Subject:
    """A model of so many `nodes`, on a target, with its inputs."""

    target: Target
    file: Path
    feeds: Sequence[Feed]
    nodes: int = 0

    def is_like(self, other: "Subject") -> bool:
        ours, theirs = self.target, other.target
        return (ours.runtime, ours.settings, self.file) == (theirs.runtime, theirs.settings, other.file)


Pair = tuple[Subject, Subject]


class Bench:
    """Its budget is counted in plain pairs: a start, a load and a run on each side."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.samples = oracle, 0
        self._stopwatches: dict[tuple[object, str], Stopwatch] = {}
        self._started, self._budget = time.monotonic(), float(_LEAST_SECONDS)

    @property
    def spent(self) -> float:
        """The share of the budget that is gone."""
        return (time.monotonic() - self._started) / self._budget

    def sample(self, subject: Subject, fresh: bool, keep_outputs: bool = False) -> Sample:
        self._check_time()
        try:
            sample = self._stopwatch(subject.target).sample(subject.file, subject.feeds, fresh, keep_outputs)
        finally:
            # The time limit ends the workers, which must not pass for a failure.
            self._check_time()
        self.samples += 1
        self.oracle.progress(Probed(subject.nodes, None, sample.run_seconds))
        return sample

    def profile(self, subject: Subject) -> tuple[GraphProto, Mapping[str, Kernel]] | None:
        try:
            return self._stopwatch(subject.target).profile(subject.file, subject.feeds)
        except NotMeasured:
            self._check_time()
            return None

    def take_turns(self, pair: Pair, rounds: list[Round], fresh: bool) -> None:
        """One more round. Each side goes first in every other, so that a drift of the machine favours neither."""
        order = (1, 0) if len(rounds) % 2 else (0, 1)
        samples = {side: self.sample(pair[side], fresh) for side in order}
        rounds.append((samples[0], samples[1]))

    def allow_for(self, plain_pair: Round) -> None:
        self._budget = max(self._budget, _PLAIN_PAIRS * sum(sample.plain_seconds for sample in plain_pair))

    def glance(self, kind: CostKind, pair: Pair) -> Estimate:
        """A single round, which guides a search and proves nothing."""
        rounds: list[Round] = []
        self.take_turns(pair, rounds, fresh=kind == "memory")
        return Estimate.of(kind, rounds)

    def compare(
        self, kind: CostKind, pair: Pair, answer: Callable[[Estimate], bool | None], fresh: bool = False
    ) -> Estimate:
        """Until there is an `answer`, as far as the budget goes."""
        rounds: list[Round] = []
        while True:
            self.take_turns(pair, rounds, fresh or kind == "memory")
            estimate = Estimate.of(kind, rounds)
            is_over = len(rounds) >= _MOST_ROUNDS or self.spent >= 1
            if len(rounds) >= FEWEST_ROUNDS and (is_over or answer(estimate) is not None):
                return estimate

    def close(self) -> None:
        for stopwatch in self._stopwatches.values():
            stopwatch.close()
        self._stopwatches.clear()

    def _stopwatch(self, target: Target) -> Stopwatch:
        key = target.runner, repr(target.settings)
        if key not in self._stopwatches:
            self._stopwatches[key] = Stopwatch(target)
        return self._stopwatches[key]

    def _check_time(self) -> None:
        if self.oracle.expired.is_set():
            raise OutOfTime
