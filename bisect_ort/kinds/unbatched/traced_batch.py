"""The traces of a batch and of its samples, and a node's results in both on equal inputs."""

from dataclasses import dataclass, replace
from functools import cached_property

from bisect_ort.graph.feeding import as_given, computing
from bisect_ort.kinds.unbatched.apart import Apart, Split
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes
from bisect_ort.probe import CutResult, CutSpec, Oracle, Problem, Symptom, TracedModel
from bisect_ort.probe.limits import BEYOND_ANOTHER_KERNEL, WIDE
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.pair import Limit
from bisect_ort.tensors.store import Feed, Value


@dataclass(frozen=True)
class Region:
    """A node, and those after it up to where each sample has a place again: a quantizer's scale has none."""

    node: str
    reads: tuple[str, ...]
    results: tuple[str, ...]


class TracedBatch:
    """The `feed` is that of the problem's `run`, or is made from it."""

    def __init__(self, oracle: Oracle, problem: Problem, sizes: OpenSizes, run: int, feed: Feed) -> None:
        self.oracle, self.problem, self.sizes, self.run, self.feed = oracle, problem, sizes, run, feed
        self.split = Split.of(oracle.store, sizes, feed)
        self._samples = dict(enumerate(self.split.feeds, run + 1))
        self.traced = TracedModel(oracle, problem.of(problem.graph, {run: feed, **self._samples}))
        self._joined: dict[tuple[str, Value, bool], Value] = {}

    @cached_property
    def together(self) -> Feed:
        return self.traced.trace.values[self.run]

    @cached_property
    def alone(self) -> list[Feed]:
        return [self.traced.trace.values[number] for number in self._samples]

    def right(self, name: str, values: Feed | None = None, keeps_padding: bool = True) -> Value:
        """The value from the samples alone. Its padding is that of the `values`, by default the batch's."""
        key = name, (values or self.together).get(name), keeps_padding
        if key not in self._joined:
            samples = [each.get(name) for each in self.alone]
            self._joined[key] = self.split.joined(self.oracle.store, key[1], samples, keeps_padding)
        return self._joined[key]

    def error(self, name: str, values: Feed) -> float:
        if name not in values:
            return 0
        return compare(self.oracle.store, self.right(name, values), values[name], self.limit(name)).severity

    def limit(self, name: str) -> Limit:
        """More than the kernel for another batch size does to one node's result."""
        rounding = self.problem.criterion.rounding(name)
        return BEYOND_ANOTHER_KERNEL if rounding is WIDE else Limit(rounding.audit, least_scale=rounding.smallest)

    def cut(self, region: Region, values: Feed | None = None) -> CutResult:
        """The region in the batch against each sample alone, with the very same inputs at the real positions."""
        given = {name: self.right(name, values) for name in region.reads}
        inner = [as_given({name: each[name] for name in given}) for each in self.alone]
        graph = computing(self.problem.graph, region.results, [given])
        problem = self.problem.of(graph, {self.run: graph.feed_from({**self.feed, **as_given(given)})})
        coarsest = max(region.results, key=lambda name: self.limit(name).rtol)
        criterion = problem.criterion.of_nodes(self.limit(coarsest), problem.criterion.rounding(coarsest))
        reference = replace(problem.reference, view=Apart(self.sizes, inner=inner))
        problem, symptom = replace(problem, reference=reference, criterion=criterion), Symptom(self.run)
        spec = CutSpec(frozenset([region.node]), (self.run,))
        return CutResult(self.traced, spec, problem, self.oracle.observe(problem, symptom), symptom)


def mixes(cut: CutResult) -> bool:
    """Whether values differ. A result in which the samples have no place shows nothing."""
    return cut.answer == "same" and all(each.mismatch != "shape" for each in cut.seen.differences.values())
