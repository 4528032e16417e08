"""Pair the tensors of two graphs: by name, by value, and past a change by trying which partner mends what follows."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod

from bisect_ort.graph.graph import Graph
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.conversions import Conversions
from bisect_ort.parts.regions.forced_trace import ForcedTrace
from bisect_ort.parts.regions.likeness import Likeness
from bisect_ort.parts.regions.pairing import Pairing, Region, data_values
from bisect_ort.probe.ports import Counterpart
from bisect_ort.probe.traced_model import TracedModel
from bisect_ort.tensors.store import Feed, Tensor, is_float

_NEAR, _NEAR_IF_NARROW, _FAR = 1e-3, 0.05, 0.25
_MOST_ROUNDS = 100
# Where to look for the end of a change: the first values of a wrong region, and the nodes that follow each.
_FIRST_VALUES, _MOST_GUESSES, _NODES_AHEAD = 16, 40, 16


class Aligner:
    """`traced` has the original and the one run to trace."""

    def __init__(self, traced: TracedModel, other: Counterpart) -> None:
        self._original, self._graph = traced.graph, other.graph
        self._conversions = Conversions(other.graph, traced.graph)
        self._likeness = Likeness(traced.store, _NEAR_IF_NARROW if self._conversions.formats else _NEAR)
        self._forced_trace = ForcedTrace(traced, other, self._conversions)
        self._expected = self._forced_trace.expected
        self._data, self._original_data = data_values(other.graph), data_values(traced.graph)
        outputs = {self._conversions.root(own): name for own, name in other.outputs.items()}
        self._edges = {**outputs, **other.inputs}
        self._pairs = dict(self._edges)
        self._refused: set[tuple[str, str]] = set()
        self._guessed: set[tuple[str, str]] = set()

    def align(self) -> Alignment:
        plain = self._forced_trace.plain
        self._by_name(plain)
        self._by_value(plain)
        self._drop_passing(plain)
        for _ in range(_MOST_ROUNDS):
            alignment = self._forced_trace.alignment(self._pairing())
            steps = self._slide, self._drop_rearranged, self._drop_unconfirmed, self._by_guess
            if not (self._by_value(alignment.in_step) or any(step(alignment) for step in steps)):
                break
        return alignment

    def _by_name(self, plain: Feed) -> None:
        """Unless the names were given out anew, and most of those that both graphs have mean something else."""
        graph, original = self._graph, self._original
        named = {
            self._conversions.root(name): name
            for name in graph.producer
            if name in original.producer and isinstance(self._expected.get(name), Tensor)
        }
        named = {r: name for r, name in named.items() if r in graph.producer and self._is_free(r, name)}
        if 2 * sum(self._same_operator(*pair) or self._is_near(*pair, plain) for pair in named.items()) <= len(named):
            return
        self._pairs |= {root: name for root, name in named.items() if self._can_stand_for(root, name)}

    def _by_value(self, trace: Feed) -> bool:
        """A pair that differs gives way to one that doesn't. In a narrow format, any pair may differ."""
        pairs, conversions = self._pairs, self._conversions
        firm = {r for r in pairs if r in self._edges or conversions.formats or self._is_near(r, pairs[r], trace)}
        taken = {pairs[root] for root in firm}
        roots = (value for value in self._graph.producer if value in self._data and conversions.root(value) == value)
        ones = {root: trace.get(conversions.family(root)[-1]) for root in roots if root not in firm}
        free = self._original_data - taken
        others = {value: self._expected.get(value) for value in self._original.producer if value in free}
        candidates: dict[str, dict[str, float]] = {}
        nearest: dict[str, float] = {}
        for root, value, distance in self._likeness.near_pairs(ones, others):
            candidates.setdefault(root, {})[value] = distance
            nearest[value] = min(distance, nearest.get(value, distance))
        before = dict(pairs)
        for root, found in candidates.items():
            able = [
                (distance, value != root, not self._same_operator(root, value), position, value)
                for position, (value, distance) in enumerate(found.items())
                if distance == nearest[value] and value not in taken and (root, value) not in self._refused
                if self._likeness.is_telling(others[value]) or self._same_place(root, value)
            ]
            if able:
                taken.add(value := min(able)[-1])
                pairs.pop(next((other for other, paired in pairs.items() if paired == value), root), None)
                pairs[root] = value
        return pairs != before

    def _slide(self, alignment: Alignment) -> bool:
        """A narrow format hides that a pair is a little off, as where a Conv took in a norm and kept its own name."""
        pairing, before = alignment.pairing, dict(self._pairs)
        for root, after in pairing.following.items() if self._conversions.formats else ():
            nodes = _after(self._original, [node for region in after for node in region.original], [before[root]])
            made = (value for node in nodes for value in self._original.writes[node])
            free = [value for value in made if value not in self._pairs.values() and (root, value) not in self._refused]
            distances = {value: self._distance(root, value, alignment.in_step) for value in (before[root], *free)}
            nearest = min(distances, key=distances.__getitem__)
            if root not in self._edges and distances[nearest] <= _FAR:
                self._pairs[root] = nearest
        return self._pairs != before

    def _by_guess(self, alignment: Alignment) -> bool:
        for region in alignment.pairing.regions:
            if len(region.original) > 1 < len(region.rewritten) and alignment.is_wrong(region):
                for root, value in islice(self._guesses(region, alignment.in_step), _MOST_GUESSES):
                    if (root, value) not in self._guessed and self._mends(alignment, region, root, value):
                        self._pairs[root] = value
                        return True
        return False

    def _guesses(self, region: Region, trace: Feed) -> Iterator[tuple[str, str]]:
        """The nearest to the start of the region first, since they make the smallest change."""
        made = (value for node in region.rewritten for value in self._graph.writes[node] if value in self._data)
        roots = [value for value in made if value not in self._pairs and self._conversions.root(value) == value]
        made = (v for node in region.original for v in self._original.writes[node] if v in self._original_data)
        values = [value for value in made if value not in self._pairs.values()]
        ranked = []
        for one, root in enumerate(roots[:_FIRST_VALUES]):
            for other, value in enumerate(values[:_FIRST_VALUES]):
                want, got, same = self._expected.get(value), trace.get(root), self._same_operator(root, value)
                fits = isinstance(want, Tensor) and isinstance(got, Tensor) and got.shape == want.shape
                if (same or fits) and self._can_stand_for(root, value):
                    ranked.append((one + other, not same, root, value))
        return ((root, value) for *_, root, value in sorted(ranked))

    def _mends(self, alignment: Alignment, region: Region, root: str, value: str) -> bool:
        """With the original's `value` in place of `root`, does a value after it become one of the original's?"""
        self._guessed.add((root, value))
        graph, conversions = self._graph, self._conversions
        given = self._forced_trace.given({**self._pairs, root: value})
        following = _after(graph, region.rewritten, conversions.family(root))
        nodes = [
            node for node in following if given.keys().isdisjoint(graph.writes[node]) or _makes(graph, node, region)
        ]
        nodes = nodes[:_NODES_AHEAD]
        made = {value for node in nodes for value in graph.writes[node]}
        known = {name: found for name, found in {**alignment.in_step, **given}.items() if name not in made}
        got = self._forced_trace.trace(nodes, known)
        later = (v for node in _after(self._original, region.original, [value]) for v in self._original.writes[node])
        wanted = {name: self._expected.get(name) for name in later}
        return any(
            self._likeness.distance(alignment.in_step.get(one), wanted[other]) > self._likeness.near
            for one, other, _ in self._likeness.near_pairs({name: got.get(name) for name in made}, wanted)
            if self._likeness.is_telling(wanted[other]) or self._pairs.get(one) == other
        )

    def _drop_passing(self, plain: Feed) -> None:
        """A value that is far from its namesake while all that follows is right was only arranged in another way."""
        pairing = self._pairing()
        following = pairing.following
        for root in (root for region in reversed(pairing.regions) for root in region.made if root not in self._edges):
            after = [later for region in following.get(root, ()) for later in region.made if later in self._pairs]
            far = self._distance(root, self._pairs[root], plain) > _FAR
            if far and root in following and all(self._is_near(later, self._pairs[later], plain) for later in after):
                self._refused.add((root, self._pairs.pop(root)))

    def _drop_rearranged(self, alignment: Alignment) -> bool:
        """A region that is made for a flattened value, or puts a shape right, can't be tried on the original's."""
        for region in filter(alignment.is_wrong, alignment.pairing.regions):
            puts_right = all(root in alignment.plain and not alignment.other_shape(root) for root in region.made)
            for root in (root for root in region.reads if root not in self._edges):
                if shapes := alignment.other_shape(root):
                    want, got = shapes
                    if puts_right or (len(got) < len(want) and prod(got) == prod(want)):
                        self._refused.add((root, self._pairs.pop(root)))
                        return True
        return False

    def _drop_unconfirmed(self, alignment: Alignment) -> bool:
        """Where the region before a pair is wrong and those after it are too, nodes may have moved across it."""
        pairing = alignment.pairing

        def is_wrong(region: Region) -> bool:
            gaps = (self._distance(root, pairing.pairs[root], alignment.in_step) for root in region.made)
            return alignment.is_wrong(region) and (not pairing.formats(region) or max(gaps) > _FAR)

        for region in filter(is_wrong, pairing.regions):
            for root in set(region.made).difference(self._edges):
                readers = {n for value in self._conversions.family(root) for n in self._graph.readers.get(value, ())}
                after = [each for each in pairing.following.get(root, ()) if readers.intersection(each.rewritten)]
                after = [each for each in after if not self._data.isdisjoint(each.made)]
                if after and all(map(is_wrong, after)) and not all(map(pairing.is_alike, (region, *after))):
                    self._refused.add((root, self._pairs.pop(root)))
                    return True
        return False

    def _pairing(self) -> Pairing:
        while True:
            pairing = Pairing(self._original, self._conversions, dict(self._pairs))
            if not (inner := [root for root in pairing.cycle() if root not in self._edges]):
                return pairing
            self._refused.add((inner[0], self._pairs.pop(inner[0])))

    def _distance(self, root: str, value: str, trace: Feed) -> float:
        return self._likeness.distance(trace.get(self._conversions.family(root)[-1]), self._expected.get(value))

    def _is_near(self, root: str, value: str, trace: Feed) -> bool:
        return self._distance(root, value, trace) <= self._likeness.near

    def _can_stand_for(self, root: str, value: str) -> bool:
        """Quantized integers can't stand for floats. Past a contrib operator, only the trace knows the type."""
        want, got = self._expected.get(value), self._forced_trace.plain.get(root)
        own = got.type if isinstance(got, Tensor) else self._conversions.types.get(root)
        return isinstance(want, Tensor) and is_float(want.type) == is_float(own or want.type)

    def _is_free(self, root: str, value: str) -> bool:
        return root not in self._edges and value not in self._edges.values()

    def _same_operator(self, root: str, value: str) -> bool:
        graph, original = self._graph, self._original
        return graph.nodes[graph.producer[root]].op_type == original.nodes[original.producer[value]].op_type

    def _same_place(self, root: str, value: str) -> bool:
        own = self._data.intersection(self._graph.reads[self._graph.producer[root]])
        theirs = self._original_data.intersection(self._original.reads[self._original.producer[value]])
        return self._same_operator(root, value) and {self._pairs.get(self._conversions.root(v)) for v in own} == theirs


def _after(graph: Graph, nodes: Sequence[str], values: Sequence[str]) -> list[str]:
    """Those of `nodes`, which are in order, that depend on `values`."""
    reached, found = set(values), []
    for node in nodes:
        if not reached.isdisjoint(graph.reads[node]):
            reached.update(graph.writes[node])
            found.append(node)
    return found


def _makes(graph: Graph, node: str, region: Region) -> bool:
    return not set(region.made).isdisjoint(graph.writes[node])
