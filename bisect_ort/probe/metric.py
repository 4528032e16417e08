"""A score over a data set or the steps of a loop, which decides in place of the limits."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

from onnx import GraphProto

from bisect_ort.errors import BisectError
from bisect_ort.probe.judge import as_numpy, load_function, needs_more_than, users_code
from bisect_ort.probe.scores import BUILT_IN, OfBothSides, share_of_equal
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.padding import real_positions
from bisect_ort.tensors.store import Feed, Store, describe, is_float, tensors_in

# It gets one side's outputs, by the sample's name and then by their own. A second parameter gets the inputs likewise.
MetricFunction: TypeAlias = Callable[..., object]
_HELD_BACK_FROM = 20


def held_back(samples: int) -> range:
    """The samples that a search does not look at, so that they can tell what its result is worth."""
    return range(1, samples, 2) if samples >= _HELD_BACK_FROM else range(0)


def load_metric(place: str) -> MetricFunction:
    if place.lower() in BUILT_IN:
        return BUILT_IN[place.lower()]
    if ":" not in place:
        raise BisectError(f"--metric takes {', '.join(BUILT_IN)} or FILE.py:FUNCTION, and not {place}.")
    return load_function("metric", place, "outputs")


@dataclass(frozen=True)
class Metric:
    """`samples` are the names of the runs, and `feeds` their inputs to the `graph`. A loop's `state` has no score."""

    function: MetricFunction
    max_drop: float
    samples: tuple[str, ...] = ()
    feeds: Mapping[int, Feed] = field(default_factory=dict)
    graph: GraphProto = field(default_factory=GraphProto, compare=False)
    state: frozenset[str] = frozenset()
    _scores: dict[object, float] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "function")

    def rules_on(self, runs: Collection[int]) -> bool:
        """A score means something for all samples, or all that are searched, and nothing for a few."""
        everything = set(range(len(self.samples)))
        return everything.intersection(runs) in (everything, everything.difference(held_back(len(everything))))

    def score(self, store: Store, outputs: Mapping[int, Feed], reference: Mapping[int, Feed]) -> float:
        scored = {}
        for run, feed in outputs.items():
            if run < len(self.samples):
                scored[run] = {name: value for name, value in feed.items() if name not in self.state}
        key = tuple((run, *sorted(feed.items()), *sorted(reference[run].items())) for run, feed in scored.items())
        if key not in self._scores:
            is_built_in = self.function in BUILT_IN.values()
            self._scores[key] = self._against(store, scored, reference) if is_built_in else self._of_user(store, scored)
        return self._scores[key]

    def overrule(
        self,
        store: Store,
        want: Mapping[int, Feed],
        got: Mapping[int, Feed],
        found: Mapping[tuple[int, str], Difference],
    ) -> dict[tuple[int, str], Difference]:
        """The outputs that differ the most plainly bear a drop that is too large."""
        on_both = {run: {name: want[run][name] for name in got[run] if name in want[run]} for run in got}
        reference = self.score(store, on_both, want)
        if not math.isfinite(reference):
            raise BisectError(f"The metric {self.name} gives {reference} for the reference. It must give a number.")
        # A drop of just the allowed size must not fail through the rounding of the subtraction.
        is_allowed = round(reference - self.score(store, got, want) - self.max_drop, 12) <= 0
        wrong: set[tuple[int, str]] = set()
        if not is_allowed:
            beyond_limit = {key for key in found if not found[key].agrees}
            wrong = beyond_limit or {key for key in found if found[key].error}
        return {key: replace(difference, agrees=key not in wrong) for key, difference in found.items()}

    def _of_user(self, store: Store, outputs: Mapping[int, Feed]) -> float:
        def by_sample(values: Mapping[int, Feed]) -> dict[str, dict[str, Any]]:
            arrays = {}
            for run in outputs:
                arrays[self.samples[run]] = {name: as_numpy(store, value) for name, value in values[run].items()}
            return arrays

        arguments = [outputs, self.feeds] if needs_more_than(self.function, 1) else [outputs]
        arrays = [by_sample(values) for values in arguments]
        with users_code(f"The metric {self.name}"):
            score = self.function(*arrays)
        if not isinstance(score, Real):
            raise BisectError(f"The metric {self.name} returned {type(score).__name__}. It must return a number.")
        return float(score)

    def _against(self, store: Store, outputs: Mapping[int, Feed], reference: Mapping[int, Feed]) -> float:
        """Each tensor of a sequence counts as an output. There is no score where one has another shape."""
        floats: dict[int, dict[str, OfBothSides]] = {run: {} for run in outputs}
        labels: dict[int, dict[str, OfBothSides]] = {run: {} for run in outputs}
        for run, values in outputs.items():
            for name in sorted(values.keys() & reference[run].keys()):
                wanted, given = list(tensors_in(reference[run][name])), list(tensors_in(values[name]))
                if list(map(describe, wanted)) != list(map(describe, given)):
                    return math.nan
                for index, (want, got) in enumerate(zip(wanted, given, strict=True)):
                    if want.size:
                        real = real_positions(store, self.graph, self.feeds[run], name, want.shape)
                        pairs = floats[run] if is_float(want.type) else labels[run]
                        pairs[f"{name}[{index}]" if index else name] = store.get(want), store.get(got), real
        score = BUILT_IN[self.name](list(floats.values()))
        if math.isnan(score) or not any(labels.values()):
            return score
        return min(score, share_of_equal(list(labels.values())))
