"""Whether a cost is higher, from rounds in which the two sides took turns."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev
from typing import Self

from bisect_ort.result import CostKind
from bisect_ort.targets.stopwatch import Sample

HIGHER_FROM = 1.2
FEWEST_ROUNDS = 3
_LEAST_EXTRA: dict[CostKind, float] = {"slow-run": 0, "slow-load": 5e-3, "memory": 16e6}
# Student's t for 99% on each side, from so many rounds on.
_T = {3: 6.97, 4: 4.55, 5: 3.75, 6: 3.37, 7: 3.15, 9: 2.9, 12: 2.72, 20: 2.54}

Round = tuple[Sample, Sample]


def cost_in(sample: Sample, kind: CostKind) -> float:
    costs = {"slow-run": sample.run_seconds, "slow-load": sample.load_seconds, "memory": sample.peak_bytes}
    return max(costs[kind], 1e-9)


@dataclass(frozen=True)
class Estimate:
    """The suspect's cost over the `reference`'s is `ratio`, and lies between `low` and `high`."""

    kind: CostKind
    reference: float
    ratio: float
    low: float
    high: float
    rounds: int
    is_crowded: bool

    @classmethod
    def of(cls, kind: CostKind, rounds: Sequence[Round], are_alike: bool = False) -> Self:
        """Sides that `are_alike` in runtime, settings and model suffer alike from a lack of cores."""
        is_crowded = False
        if kind != "memory" and not are_alike:
            calm = [pair for pair in rounds if not any(sample.is_crowded for sample in pair)]
            is_crowded = len(calm) < min(len(rounds), FEWEST_ROUNDS)
            rounds = rounds if is_crowded else calm
        logs = [math.log(cost_in(suspect, kind) / cost_in(reference, kind)) for reference, suspect in rounds]
        ratio, doubt = math.exp(fmean(logs)), math.exp(_margin(logs))
        if is_crowded:
            # Either side may have lost all that its threads gain, and some more in waiting for them.
            doubt *= 1 + (os.cpu_count() or 1)
        reference = median(cost_in(reference, kind) for reference, _ in rounds)
        return cls(kind, reference, ratio, ratio / doubt, ratio * doubt, len(rounds), is_crowded)

    @property
    def suspect(self) -> float:
        return self.reference * self.ratio

    @property
    def extra(self) -> float:
        return self.suspect - self.reference

    @property
    def least_extra(self) -> float:
        return self.reference * (self.low - 1)

    @property
    def most_extra(self) -> float:
        return self.reference * (self.high - 1)

    @property
    def is_higher(self) -> bool | None:
        """None while the noise leaves it open."""
        limit = max(HIGHER_FROM, 1 + _LEAST_EXTRA[self.kind] / self.reference)
        if self.low >= limit:
            return True
        if self.high < limit:
            return False
        return None

    def is_within(self, extra: float) -> bool | None:
        """Does the suspect cost at most so much more?"""
        if self.most_extra <= extra:
            return True
        if self.least_extra > extra:
            return False
        return None


def _margin(logs: Sequence[float]) -> float:
    if len(logs) < FEWEST_ROUNDS:
        return math.inf
    t = min(t for rounds, t in _T.items() if rounds <= len(logs))
    return t * stdev(logs) / math.sqrt(len(logs))
