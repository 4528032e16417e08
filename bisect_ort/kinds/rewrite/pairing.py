"""Tensors that mean the same in both graphs, and the regions between them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from bisect_ort.graph.graph import Graph
from bisect_ort.kinds.rewrite.conversions import Conversions, formats_of


@dataclass(frozen=True)
class Region:
    """The nodes of each graph that compute the paired values `made` from the paired values before them.

    Values go by their roots in the rewritten graph. `reads` are those that the nodes of either graph read.
    Regions overlap where they share a value that has no partner.
    """

    original: tuple[str, ...]
    rewritten: tuple[str, ...]
    made: tuple[str, ...]
    reads: tuple[str, ...]

    def overlaps(self, other: "Region") -> bool:
        return bool(set(self.original) & set(other.original) or set(self.rewritten) & set(other.rewritten))


@dataclass(frozen=True)
class Pairing:
    """`pairs` gives the original's value for a root of the rewritten graph. The inputs are among them."""

    original: Graph
    conversions: Conversions
    pairs: Mapping[str, str]

    @property
    def rewritten(self) -> Graph:
        return self.conversions.graph

    @cached_property
    def partner(self) -> Mapping[str, str]:
        return {value: root for root, value in self.pairs.items()}

    @cached_property
    def regions(self) -> list[Region]:
        """In the order of the original."""
        made: dict[str, list[str]] = {}
        for root, value in self.pairs.items():
            if value in self.original.producer:
                made.setdefault(self.original.producer[value], []).append(root)
        return [self._region(made[node]) for node in self.original.ordered(made)]

    @cached_property
    def following(self) -> Mapping[str, list[Region]]:
        """The regions that read each root."""
        following: dict[str, list[Region]] = {}
        for region in self.regions:
            for root in region.reads:
                following.setdefault(root, []).append(region)
        return following

    def cycle(self) -> list[str]:
        """Roots that the two graphs compute in another order, so that no mixture of them could run."""
        try:
            TopologicalSorter({root: region.reads for region in self.regions for root in region.made}).prepare()
        except CycleError as error:
            return list(error.args[1])
        return []

    def is_alike(self, region: Region) -> bool:
        """Has it the same operators on both sides?"""
        operators = [self.original.nodes[node].op_type for node in region.original]
        return operators == [self.rewritten.nodes[node].op_type for node in region.rewritten]

    def converting(self, region: Region) -> set[str]:
        """The conversions at the edges of the region."""
        return set[str]().union(*map(self.conversions.nodes_after, (*region.reads, *region.made)))

    def formats(self, region: Region) -> set[str]:
        nodes = (self.rewritten.nodes[name] for name in (*region.rewritten, *self.converting(region)))
        return self.conversions.formats & formats_of(nodes, self.conversions.types)

    @cached_property
    def _paired_in_rewritten(self) -> set[str]:
        return {value for root in self.pairs for value in self.conversions.family(root)}

    def _region(self, made: list[str]) -> Region:
        original, their_reads = _back_to(self.original, [self.pairs[root] for root in made], self.partner)
        rewritten, own_reads = _back_to(self.rewritten, made, self._paired_in_rewritten)
        astray = [root for root in own_reads if self._is_astray(root, original)]
        if astray:
            rewritten, own_reads = _back_to(self.rewritten, made, self._paired_in_rewritten.difference(astray))
        reads = dict.fromkeys([*map(self.conversions.root, own_reads), *map(self.partner.__getitem__, their_reads)])
        return Region(original, rewritten, tuple(made), tuple(root for root in reads if root not in made))

    def _is_astray(self, root: str, original: Collection[str]) -> bool:
        """Is it one of these nodes' results by name and operator, and equal to another value of the original?

        It then serves for both, as where a wrong node became a duplicate of its sibling and the two were merged.
        """
        namesake, own = self.original.producer.get(root), self.rewritten.producer.get(root)
        if not (namesake and own) or namesake not in original or self.pairs.get(root, root) == root:
            return False
        return self.original.nodes[namesake].op_type == self.rewritten.nodes[own].op_type


def _back_to(graph: Graph, values: Iterable[str], stops: Collection[str]) -> tuple[tuple[str, ...], list[str]]:
    """The nodes that compute `values` from `stops`, and the stops that they read."""
    nodes: set[str] = set()
    reached: list[str] = []
    pending = [graph.producer[value] for value in values if value in graph.producer]
    while pending:
        node = pending.pop()
        if node in nodes:
            continue
        nodes.add(node)
        for value in graph.reads[node]:
            if value in stops:
                reached.append(value)
            elif value in graph.producer:
                pending.append(graph.producer[value])
    return tuple(graph.ordered(nodes)), reached


def adjoining(regions: Sequence[Region]) -> list[list[Region]]:
    """Regions that share nodes are one change."""
    groups: list[list[Region]] = []
    for region in regions:
        joined, apart = list[Region](), []
        for group in groups:
            if any(map(region.overlaps, group)):
                joined += group
            else:
                apart.append(group)
        groups = [*apart, [*joined, region]]
    return groups
