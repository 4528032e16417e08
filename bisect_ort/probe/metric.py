"""The user's own score over a data set, which decides in place of the limits."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

from bisect_ort.errors import BisectError
from bisect_ort.probe.judge import as_numpy, users_code
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Feed, Store

# One side's outputs, by the sample's name and then by their own.
MetricFunction: TypeAlias = Callable[[dict[str, dict[str, Any]]], object]
_HELD_BACK_FROM = 20


def held_back(samples: int) -> range:
    """The samples that a search does not look at, so that they can tell what its result is worth."""
    return range(1, samples, 2) if samples >= _HELD_BACK_FROM else range(0)


@dataclass(frozen=True)
class Metric:
    """`samples` are the names of the runs."""

    function: MetricFunction
    max_drop: float
    samples: tuple[str, ...] = ()
    _scores: dict[object, float] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "function")

    def rules_on(self, runs: Collection[int]) -> bool:
        """A score means something for all samples, or all that are searched, and nothing for a few."""
        everything = set(range(len(self.samples)))
        return everything.intersection(runs) in (everything, everything.difference(held_back(len(everything))))

    def score(self, store: Store, outputs: Mapping[int, Feed]) -> float:
        given = {self.samples[run]: feed for run, feed in outputs.items() if run < len(self.samples)}
        key = tuple((sample, *sorted(feed.items())) for sample, feed in given.items())
        if key not in self._scores:
            arrays = {}
            for sample, feed in given.items():
                arrays[sample] = {name: as_numpy(store, value) for name, value in feed.items()}
            with users_code(f"The metric {self.name}"):
                score = self.function(arrays)
            if not isinstance(score, Real):
                raise BisectError(f"The metric {self.name} returned {type(score).__name__}. It must return a number.")
            self._scores[key] = float(score)
        return self._scores[key]

    def overrule(
        self,
        store: Store,
        want: Mapping[int, Feed],
        got: Mapping[int, Feed],
        found: Mapping[tuple[int, str], Difference],
    ) -> dict[tuple[int, str], Difference]:
        """The outputs that differ the most plainly bear a drop that is too large."""
        reference = self.score(store, {run: {name: want[run][name] for name in got[run]} for run in got})
        if not math.isfinite(reference):
            raise BisectError(f"The metric {self.name} gives {reference} for the reference. It must give a number.")
        # A drop of just the allowed size must not fail through the rounding of the subtraction.
        is_allowed = round(reference - self.score(store, got) - self.max_drop, 12) <= 0
        wrong: set[tuple[int, str]] = set()
        if not is_allowed:
            beyond_limit = {key for key in found if not found[key].agrees}
            wrong = beyond_limit or {key for key in found if found[key].error}
        return {key: replace(difference, agrees=key not in wrong) for key, difference in found.items()}
