"""Pair the tensors of two graphs: by name, by value, and past a change by trying which partner mends what follows."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from bisect_ort.graph.graph import Graph
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import Conversions
from bisect_ort.kinds.rewrite.forced_trace import ForcedTrace
from bisect_ort.kinds.rewrite.pairing import Pairing, Region
from bisect_ort.probe import Ports, TracedModel
from bisect_ort.tensors.likeness import Likeness
from bisect_ort.tensors.store import Feed, Tensor, is_float

_NEAR, _NEAR_IF_NARROW, _FAR = 1e-3, 0.05, 0.25
_MOST_ROUNDS = 100
# Where to look for the end of a change: the first values of a wrong region, and the nodes that follow each.
_FIRST_VALUES, _MOST_GUESSES, _NODES_AHEAD = 16, 40, 16


class Aligner:
    """`traced` has the original and the one run to trace.

    A pair gives the original's value for a root of the rewritten graph. The pairs at the `edges`, which are the inputs
    and the outputs, never change. A `refused` pair is never made again.
    """

    def __init__(self, traced: TracedModel, ports: Ports) -> None:
        self._original, self._graph = traced.graph, ports.rewritten
        self._conversions = Conversions(ports.rewritten, traced.graph)
        self._likeness = Likeness(traced.store, _NEAR_IF_NARROW if self._conversions.formats else _NEAR)
        self._forced_trace = ForcedTrace(traced, ports, self._conversions)
        self._expected = self._forced_trace.expected
        self._data, self._original_data = ports.rewritten.data_values, traced.graph.data_values
        outputs = {self._conversions.root(own): name for own, name in ports.outputs.items()}
        self._edges = {**outputs, **ports.inputs}
        self._pairs = dict(self._edges)
        self._refused: set[tuple[str, str]] = set()
        self._guessed: set[tuple[str, str]] = set()

    def align(self) -> Alignment:
        """Pairs what is plain to see, and then mends the pairs, one kind of change a round, until nothing changes."""
        plain = self._forced_trace.plain
        self._pair_by_name(plain)
        self._pair_by_value(plain)
        self._unpair_passing(plain)
        for _ in range(_MOST_ROUNDS):
            alignment = self._forced_trace.alignment(self._pairing())
            has_changed = (
                self._pair_by_value(alignment.forced)
                or self._slide(alignment)
                or self._unpair_rearranged(alignment)
                or self._unpair_unconfirmed(alignment)
                or self._pair_by_guess(alignment)
            )
            if not has_changed:
                break
        return alignment

    def _pair_by_name(self, plain: Feed) -> None:
        """Unless the names were given out anew, and most of those that both graphs have mean something else."""
        named = {}
        for name in self._graph.producer:
            root = self._conversions.root(name)
            is_in_both = root in self._graph.producer and name in self._original.producer
            if is_in_both and isinstance(self._expected.get(name), Tensor) and self._is_free(root, name):
                named[root] = name
        plausible = sum(self._same_operator(*pair) or self._is_near(*pair, plain) for pair in named.items())
        if 2 * plausible > len(named) or 2 * self._right_when_forced(named, plain) > len(named):
            self._pairs |= {root: name for root, name in named.items() if self._can_stand_for(root, name)}

    def _right_when_forced(self, named: Mapping[str, str], plain: Feed) -> int:
        """A fused node has another operator, and past a change another value. Given right inputs, it is right again."""
        fitting = {}
        for root, name in named.items():
            want, got = self._expected[name], plain.get(root)
            is_of_one_shape = isinstance(want, Tensor) and isinstance(got, Tensor) and want.shape == got.shape
            if is_of_one_shape and self._can_stand_for(root, name):
                fitting[root] = name
        if 2 * len(fitting) <= len(named):
            return 0
        forced = self._forced_trace.alignment(Pairing(self._original, self._conversions, fitting)).forced
        return sum(self._is_near(root, name, forced) for root, name in fitting.items())

    def _pair_by_value(self, trace: Feed) -> bool:
        """A pair that differs gives way to one that doesn't."""
        before = dict(self._pairs)
        firm = {root for root in before if self._is_firm(root, trace)}
        taken = {before[root] for root in firm}
        near = self._near_values(trace, firm, taken)
        nearest: dict[str, float] = {}
        for distances in near.values():
            for value, distance in distances.items():
                nearest[value] = min(distance, nearest.get(value, distance))
        for root, distances in near.items():
            # A value goes only to the root that is nearest to it.
            free = [value for value in distances if distances[value] == nearest[value] and value not in taken]
            partners = [value for value in free if self._may_pair(root, value)]
            if partners:
                partner = self._best_partner(root, partners, distances)
                taken.add(partner)
                self._pair(root, partner)
        return self._pairs != before

    def _is_firm(self, root: str, trace: Feed) -> bool:
        """In a narrow format, any pair may differ."""
        return root in self._edges or bool(self._conversions.formats) or self._is_near(root, self._pairs[root], trace)

    def _near_values(self, trace: Feed, firm: set[str], taken: set[str]) -> dict[str, dict[str, float]]:
        """For each root that is not `firm`, its distance from the original's values that are like it."""
        roots = [root for root in self._roots(self._graph.nodes) if root not in firm]
        own = {root: trace.get(self._conversions.family(root)[-1]) for root in roots}
        free = self._original_data - taken
        theirs = {value: self._expected.get(value) for value in self._original.producer if value in free}
        near: dict[str, dict[str, float]] = {}
        for root, value, distance in self._likeness.near_pairs(own, theirs):
            near.setdefault(root, {})[value] = distance
        return near

    def _may_pair(self, root: str, value: str) -> bool:
        if (root, value) in self._refused or self._holds_by_name(root, value):
            return False
        # A tensor of zeros is like any other, so it pairs only in the same place of the graph.
        return self._likeness.is_telling(self._expected.get(value)) or self._same_place(root, value)

    def _best_partner(self, root: str, values: list[str], distances: Mapping[str, float]) -> str:
        """The nearest. Of several, the one with its name, or else with its operator."""
        return min(values, key=lambda value: (distances[value], value != root, not self._same_operator(root, value)))

    def _pair(self, root: str, value: str) -> None:
        """In place of any pair that either is in."""
        former = next((other for other, paired in self._pairs.items() if paired == value), root)
        self._pairs.pop(former, None)
        self._pairs[root] = value

    def _holds_by_name(self, root: str, other: str) -> bool:
        """A wrong node may compute what a sibling should. Its readers still show which of the two it is."""
        if other == root or self._pairs.get(root) != root or not self._same_operator(root, root):
            return False
        original = self._original
        if _uses(self._graph, root) != _uses(original, root):
            return False
        one, two = original.producer[root], original.producer[other]
        return two not in original.descendants([one]) and one not in original.descendants([two])

    def _slide(self, alignment: Alignment) -> bool:
        """A narrow format hides that a pair is a little off, as where a Conv took in a norm and kept its own name."""
        if not self._conversions.formats:
            return False
        before = dict(self._pairs)
        for root, regions in alignment.pairing.following.items():
            if root in self._edges:
                continue
            distances = {before[root]: self._distance(root, before[root], alignment.forced)}
            nodes = [node for region in regions for node in region.original]
            for value in _values_after(self._original, nodes, before[root]):
                if value not in self._pairs.values() and (root, value) not in self._refused:
                    distances[value] = self._distance(root, value, alignment.forced)
            nearest = min(distances, key=distances.__getitem__)
            if distances[nearest] <= _FAR:
                self._pairs[root] = nearest
        return self._pairs != before

    def _pair_by_guess(self, alignment: Alignment) -> bool:
        """Splits a wrong region of several nodes at the first pair that mends what follows."""
        for region in alignment.pairing.regions:
            can_be_split = len(region.original) > 1 and len(region.rewritten) > 1
            if not (can_be_split and alignment.is_wrong(region)):
                continue
            for root, value in self._guesses(region, alignment.forced)[:_MOST_GUESSES]:
                if (root, value) not in self._guessed and self._mends(alignment, region, root, value):
                    self._pairs[root] = value
                    return True
        return False

    def _guesses(self, region: Region, trace: Feed) -> list[tuple[str, str]]:
        """The nearest to the start of the region first, since they make the smallest change."""
        roots = [root for root in self._roots(region.rewritten) if root not in self._pairs]
        made = (value for node in region.original for value in self._original.writes[node])
        values = [value for value in made if value in self._original_data and value not in self._pairs.values()]
        ranked = []
        for one, root in enumerate(roots[:_FIRST_VALUES]):
            for other, value in enumerate(values[:_FIRST_VALUES]):
                want, got, same_operator = self._expected.get(value), trace.get(root), self._same_operator(root, value)
                same_shape = isinstance(want, Tensor) and isinstance(got, Tensor) and got.shape == want.shape
                if (same_operator or same_shape) and self._can_stand_for(root, value):
                    ranked.append((one + other, not same_operator, root, value))
        return [(root, value) for *_, root, value in sorted(ranked)]

    def _mends(self, alignment: Alignment, region: Region, root: str, value: str) -> bool:
        """With the original's `value` in place of `root`, does a value after it become one of the original's?"""
        self._guessed.add((root, value))
        likeness = self._likeness
        got = self._computed_after(alignment, region, root, value)
        wanted = {name: self._expected.get(name) for name in _values_after(self._original, region.original, value)}
        for own, original, _ in likeness.near_pairs(got, wanted):
            is_no_accident = likeness.is_telling(wanted[original]) or self._pairs.get(own) == original
            differed_before = likeness.distance(alignment.forced.get(own), wanted[original]) > likeness.near
            if is_no_accident and differed_before:
                return True
        return False

    def _computed_after(self, alignment: Alignment, region: Region, root: str, value: str) -> Feed:
        """The results of the next nodes of the region, with the original's `value` in place of `root`."""
        graph, given = self._graph, self._forced_trace.given({**self._pairs, root: value})
        following = _after(graph, region.rewritten, self._conversions.family(root))
        # What is given is not computed again, except for the region's own results.
        skipped = set(map(graph.producer.get, given)) - set(map(graph.producer.get, region.made))
        nodes = [node for node in following if node not in skipped][:_NODES_AHEAD]
        made = {name for node in nodes for name in graph.writes[node]}
        known = {name: found for name, found in {**alignment.forced, **given}.items() if name not in made}
        trace = self._forced_trace.trace(nodes, known)
        return {name: trace.get(name) for name in made}

    def _unpair_passing(self, plain: Feed) -> None:
        """A value that is far from its namesake while all that follows is right was only arranged in another way."""
        pairing = self._pairing()
        for region in reversed(pairing.regions):
            for root in region.made:
                if root in self._edges or root not in pairing.following:
                    continue
                is_far = self._distance(root, self._pairs[root], plain) > _FAR
                if is_far and all(self._is_right(later, plain) for later in pairing.following[root]):
                    self._unpair(root)

    def _is_right(self, region: Region, trace: Feed) -> bool:
        """In those of its results that are still paired."""
        return all(self._is_near(root, self._pairs[root], trace) for root in region.made if root in self._pairs)

    def _unpair_rearranged(self, alignment: Alignment) -> bool:
        """A region that is made for a flattened value, or puts a shape right, can't be tried on the original's."""
        for region in filter(alignment.is_wrong, alignment.pairing.regions):
            puts_right = all(root in alignment.plain and not alignment.other_shape(root) for root in region.made)
            for root in region.reads:
                shapes = None if root in self._edges else alignment.other_shape(root)
                if shapes is None:
                    continue
                theirs, own = shapes
                is_flattened = len(own) < len(theirs) and prod(own) == prod(theirs)
                if puts_right or is_flattened:
                    return self._unpair(root)
        return False

    def _unpair_unconfirmed(self, alignment: Alignment) -> bool:
        """Where the region before a pair is wrong and those after it are too, nodes may have moved across it."""
        pairing = alignment.pairing
        for region in pairing.regions:
            if not self._is_far_off(alignment, region):
                continue
            for root in set(region.made).difference(self._edges):
                after = self._computing_from(pairing, root)
                has_other_operators = not all(map(pairing.is_alike, (region, *after)))
                if after and has_other_operators and all(self._is_far_off(alignment, each) for each in after):
                    return self._unpair(root)
        return False

    def _is_far_off(self, alignment: Alignment, region: Region) -> bool:
        """It is wrong, and by more than its format explains."""
        if not alignment.is_wrong(region):
            return False
        if not alignment.pairing.formats(region):
            return True
        return any(self._distance(root, alignment.pairing.pairs[root], alignment.forced) > _FAR for root in region.made)

    def _computing_from(self, pairing: Pairing, root: str) -> list[Region]:
        """The regions whose rewritten nodes read it, and make data of it."""
        readers = {node for value in self._conversions.family(root) for node in self._graph.readers.get(value, ())}
        reading = [region for region in pairing.following.get(root, ()) if readers.intersection(region.rewritten)]
        return [region for region in reading if not self._data.isdisjoint(region.made)]

    def _unpair(self, root: str) -> bool:
        """For good. True, since that is a change."""
        self._refused.add((root, self._pairs.pop(root)))
        return True

    def _roots(self, nodes: Iterable[str]) -> list[str]:
        """The data that these nodes of the rewritten graph compute, without its converted copies."""
        made = (value for node in nodes for value in self._graph.writes[node])
        return [value for value in made if value in self._data and self._conversions.root(value) == value]

    def _pairing(self) -> Pairing:
        """Without pairs that the two graphs compute in another order."""
        while True:
            pairing = Pairing(self._original, self._conversions, dict(self._pairs))
            in_a_cycle = [root for root in pairing.cycle() if root not in self._edges]
            if not in_a_cycle:
                return pairing
            self._unpair(in_a_cycle[0])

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
        partners = {self._pairs.get(self._conversions.root(name)) for name in own}
        return self._same_operator(root, value) and partners == theirs


def _uses(graph: Graph, value: str) -> set[tuple[int, tuple[str, ...]]]:
    """Each place where it is read: the position among a node's inputs, and that node's results."""
    uses = set()
    for node in map(graph.nodes.__getitem__, graph.readers.get(value, ())):
        uses |= {(position, tuple(node.output)) for position, name in enumerate(node.input) if name == value}
    return uses


def _after(graph: Graph, nodes: Sequence[str], values: Sequence[str]) -> list[str]:
    """Those of `nodes`, which are in order, that depend on `values`."""
    reached, found = set(values), []
    for node in nodes:
        if not reached.isdisjoint(graph.reads[node]):
            reached.update(graph.writes[node])
            found.append(node)
    return found


def _values_after(graph: Graph, nodes: Sequence[str], value: str) -> list[str]:
    return [made for node in _after(graph, nodes, [value]) for made in graph.writes[node]]
