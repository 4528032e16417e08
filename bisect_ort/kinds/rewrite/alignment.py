"""Two paired graphs with their traces: what each region gets wrong."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from bisect_ort.graph.feeding import given_name
from bisect_ort.kinds.rewrite.pairing import Pairing, Region
from bisect_ort.notes import Note
from bisect_ort.probe import TracedModel, converted
from bisect_ort.probe.limits import narrowly_computed, region_limit
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.compare import Difference, compare, worst_of
from bisect_ort.tensors.pair import Limit
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, is_float


@dataclass(frozen=True)
class Alignment:
    """One run. `expected` is the original's trace, `plain` the rewritten model's, and `forced` its forced trace."""

    traced: TracedModel
    pairing: Pairing
    expected: Feed
    plain: Feed
    forced: Feed
    failures: dict[str, Failure]
    # What is wrong with the declaration of some values of the rewritten model.
    miswired: dict[str, Note]
    _own: dict[Region, Difference | None] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return self.traced.store

    def value(self, root: str, trace: Feed) -> Value:
        """As its readers get it, in the original's type."""
        want, got = self.expected.get(self.pairing.pairs[root]), trace.get(self.pairing.conversions.family(root)[-1])
        return converted(self.store, got, want.type) if isinstance(want, Tensor) else got

    def given(self, value: str) -> Value:
        """What the readers of a value of the rewritten graph got in the forced trace."""
        return self.forced.get(given_name(value), self.forced.get(value))

    def differences(self, region: Region, trace: Feed) -> dict[str, Difference]:
        """By root. Empty if the rewritten nodes failed."""
        found = {}
        for root in region.made:
            name, got = self.pairing.pairs[root], self.value(root, trace)
            if got and name in self.expected:
                limit = self.traced.problem.criterion.limit(name) if trace is self.plain else self.limit(region, name)
                found[root] = compare(self.store, self.expected[name], got, limit)
        return found

    def limit(self, region: Region, name: str) -> Limit:
        """For a result of the region, on the original's inputs."""
        problem = self.traced.problem
        is_narrow = self.pairing.formats(region) or problem.precision != "float32" or name in self._narrow_in_original
        return problem.criterion.tolerance.loosen(region_limit(len(region.original), bool(is_narrow)))

    @cached_property
    def _narrow_in_original(self) -> set[str]:
        return narrowly_computed(self.pairing.original)

    def own(self, region: Region) -> Difference | None:
        if region not in self._own:
            found = self.differences(region, self.forced)
            self._own[region] = worst_of(list(found.values())) if found else None
        return self._own[region]

    @property
    def shows_wrong_outputs(self) -> bool:
        """Does the rewritten model still give wrong outputs with every tensor exposed?"""
        for region in self.pairing.regions:
            for root, difference in self.differences(region, self.plain).items():
                if not difference.agrees and self.pairing.pairs[root] in self.pairing.original.outputs:
                    return True
        return False

    def is_wrong(self, region: Region) -> bool:
        own = self.own(region)
        return own is None or not own.agrees or bool(self.miswiring(region))

    def other_shape(self, root: str) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The shape in the original and that in the rewritten model as it is, if they differ."""
        want, got = self.expected.get(self.pairing.pairs[root]), self.plain.get(root)
        if isinstance(want, Tensor) and isinstance(got, Tensor) and want.shape != got.shape:
            return want.shape, got.shape
        return None

    def arithmetic(self, regions: Iterable[Region]) -> list[str]:
        """The original's nodes, without those that only work out shapes, which no format makes less precise."""
        graph, data = self.pairing.original, self.pairing.original.data_values
        floats = {name for name, value in self.expected.items() if isinstance(value, Tensor) and is_float(value.type)}
        nodes, counted = graph.ordered({node for region in regions for node in region.original}), data | floats
        return [node for node in nodes if not counted.isdisjoint(graph.writes[node])] or nodes

    def failure(self, region: Region) -> Failure | None:
        return next((self.failures[node] for node in region.rewritten if node in self.failures), None)

    def miswiring(self, region: Region) -> list[Note]:
        return [self.miswired[root] for root in region.made if root in self.miswired]
