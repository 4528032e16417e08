"""Which values of the export are PyTorch's tensors, and where the two first part.

A value that equals a tensor is paired with it. One that is wrong equals none, so its partner is guessed. A guess holds
only if later values become PyTorch's once the tensor takes that value's place.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter

import numpy as np

from bisect_ort.graph.operators import MEASURING
from bisect_ort.kinds.export.quantized import quantized_among
from bisect_ort.kinds.export.scopes import Scopes, is_within
from bisect_ort.probe import TracedModel, Tracer
from bisect_ort.targets.pytorch import Call, Crossing, Forward
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.likeness import Likeness
from bisect_ort.tensors.store import Feed, Tensor, Value, describe, is_float

_NEAR, _NEARER_BY = 0.05, 3
_GUESSES_FOR_A_TENSOR, _MOST_GUESSES, _EXTRA_NODES = 12, 80, 4
# A guess is followed through this many nodes, which is some layers of a transformer.
_REACH = 300


@dataclass(frozen=True)
class Parting:
    """The `nodes` of one `call` compute `results` from `inputs`. Both give the key of PyTorch's tensor for a value.

    `given` is all that the nodes read. The tensors first differ at the `crossing`, and the modules that ran just
    `before` it have no value in the export. `chained` are those of them with a module that got their result.
    """

    call: Call
    nodes: frozenset[str]
    inputs: Mapping[str, str]
    results: Mapping[str, str]
    given: Feed
    crossing: Crossing | None
    before: tuple[str, ...]
    chained: tuple[tuple[str, str], ...] = ()


class ModulePairing:
    """For one run. The reference of `traced` runs the export, from PyTorch's tensors wherever those are paired."""

    def __init__(self, traced: TracedModel, run: int, forward: Forward, outputs: Feed) -> None:
        self._traced, self._graph, self._run = traced, traced.graph, run
        self._crossings, self._outputs = forward.crossings, outputs
        scopes = Scopes(forward.crossings)
        self._scopes = {name: scopes.of(node) for name, node in self._graph.nodes.items()}
        self.quantized = quantized_among(self._graph, self._graph.nodes)
        # A quantizer names a node after the value that it reads, which another module made.
        self._scopes |= dict.fromkeys(self.quantized)
        self._likeness, self._limit = Likeness(traced.store, _NEAR), traced.criterion_of(self._graph.nodes).at("whole")
        # Where each tensor is first seen: the number of the crossing, and its key.
        self._first: dict[Value, tuple[int, str]] = {}
        for number, crossing in enumerate(forward.crossings):
            for key, tensor in crossing.tensors.items():
                self._first.setdefault(tensor, (number, key))
        self._values = dict(traced.trace.values[run])
        self._pairs = {name: self._values[name] for name in self._graph.inputs}

    def next_parting(self) -> Parting | None:
        """None if every output is PyTorch's, given PyTorch's tensors where it parted before."""
        self._pair_all_that_match()
        wrong = {name: value for name, value in self._outputs.items() if name not in self._pairs}
        if not wrong:
            return None
        near = self._first_quantized()
        # A later value can be near in spite of a mistake, as after a Tanh.
        earlier = self._best_guess(before=near[0] if near else len(self._crossings))
        number, guess = earlier or near or (len(self._crossings) - 1, wrong)
        parting = self._parting(number, guess)
        self._pair(guess)
        return parting

    def _pair_all_that_match(self) -> None:
        """Each new pair puts the values after it right, so that more may match."""
        found = self._matches(self._values)
        while found:
            self._pair(found)
            found = self._matches(self._values)

    def _pair(self, pairs: Feed) -> None:
        self._pairs |= pairs
        self._values = dict(self._trace(self._open_nodes(), self._pairs))

    def _trace(self, nodes: Collection[str], given: Feed) -> Feed:
        traced = self._traced
        stale = {value for node in nodes for value in self._graph.writes[node]} - traced.known.folded
        values = {name: value for name, value in self._values.items() if name not in stale}
        tracer = Tracer(traced.oracle, traced.problem.reference, traced.known, bool)
        trace = tracer.trace(self._graph.ordered(nodes), {self._run: {**values, **given}}, traced.sizes)
        return {**trace.values[self._run], **given}

    def _matches(self, values: Feed) -> dict[str, Value]:
        """Each output that is right, and for each tensor that has no partner yet, the nearest value that equals it."""
        found = {}
        for name, want in self._outputs.items():
            if name not in self._pairs and name in values and self._agree(want, values[name], name):
                found[name] = want
        taken = set(self._pairs.values())
        free = {key: tensor for tensor, (_, key) in self._first.items() if tensor not in taken}
        inner = self._graph.producer.keys() - self._pairs.keys() - set(self._graph.outputs)
        near = self._likeness.near_pairs(free, {name: value for name, value in values.items() if name in inner})
        for key, name, _ in sorted(near, key=lambda pair: (pair[2], pair[1])):
            if name not in found and free[key] not in found.values() and self._agree(free[key], values[name]):
                found[name] = free[key]
        return found

    def _near_by_quantization(self, values: Feed) -> list[tuple[int, float, str, Value]]:
        """Values of quantized nodes that are near a tensor with no partner: its crossing, the distance, and the two."""
        if not self.quantized:
            return []
        taken, graph = set(self._pairs.values()), self._graph
        free = {key: tensor for tensor, (_, key) in self._first.items() if tensor not in taken}
        edges = {name: value for name, value in values.items() if name in graph.producer and self._is_at_an_edge(name)}
        found = []
        for key, name, distance in self._likeness.near_pairs(free, edges):
            is_its_own = self._outputs.get(name, free[key]) == free[key]
            if is_its_own and self._is_telling(free[key]) and self.quantized & self._back_to_pairs([name]):
                found.append((self._first[free[key]][0], distance, name, free[key]))
        return found

    def _first_quantized(self) -> tuple[int, Feed] | None:
        near = self._near_by_quantization(self._values)
        if not near:
            return None
        number, _, name, tensor = min(near, key=itemgetter(0, 1))
        return number, {name: tensor}

    def _agree(self, want: Value, got: Value, output: str | None = None) -> bool:
        limit = self._traced.problem.criterion.at("slices").limit(output) if output else self._limit.limit("")
        return compare(self._traced.store, want, got, limit).agrees

    def _is_telling(self, tensor: Value) -> bool:
        """Masks, sizes and indices can be right by chance."""
        if not (isinstance(tensor, Tensor) and is_float(tensor.type)):
            return False
        values = self._traced.store.get(tensor)
        return bool((np.abs(values - np.round(values)) > 0).any())

    def _open_nodes(self) -> set[str]:
        """Those that an unpaired output depends on. A pair clears nothing before it, as a norm can undo an error."""
        return self._back_to_pairs(self._outputs.keys() - self._pairs.keys())

    def _back_to_pairs(self, results: Collection[str], stops: Collection[str] = ()) -> set[str]:
        """The nodes that compute `results` from paired values, or from what the operators `stops` read."""
        graph, nodes = self._graph, set[str]()
        pending = [graph.producer[name] for name in results if name in graph.producer]
        while pending:
            node = pending.pop()
            if node in nodes:
                continue
            nodes.add(node)
            if graph.nodes[node].op_type not in stops:
                unpaired = [name for name in graph.reads[node] if name in graph.producer and name not in self._pairs]
                pending += map(graph.producer.__getitem__, unpaired)
        return nodes

    def _best_guess(self, before: int) -> tuple[int, Feed] | None:
        """Of those for the first crossing at which any gains something."""
        for number, guesses in groupby(islice(self._guesses(before), _MOST_GUESSES), key=itemgetter(0)):
            gains = [(self._gain(guess), guess) for _, guess in guesses]
            gain, guess = max(gains, key=itemgetter(0))
            if gain:
                return number, guess
        return None

    def _guesses(self, before: int) -> Iterator[tuple[int, Feed]]:
        """In the order in which PyTorch computes, so that the innermost module comes first."""
        nodes, taken = self._graph.ordered(self._open_nodes()), set(self._pairs.values())
        earliest = self._earliest_crossings(nodes)
        values = [name for node in nodes for name in self._graph.writes[node] if self._is_at_an_edge(name)]
        for number, crossing in enumerate(self._crossings[:before]):
            possible = [name for name in values if earliest[name] < number]
            new = {tensor for tensor in crossing.tensors.values() if self._first[tensor][0] == number} - taken
            for guess in self._for_new_tensors(sorted(new, key=self._first.__getitem__), crossing, possible):
                yield number, guess
            for guess in self._passed_on(crossing, taken, possible):
                yield number, guess

    def _earliest_crossings(self, nodes: list[str]) -> dict[str, int]:
        """A value can't be a tensor that PyTorch had before those which the value is computed from."""
        earliest = {}
        for name, tensor in self._pairs.items():
            if tensor in self._first and self._is_telling(tensor):
                earliest[name] = self._first[tensor][0]
        for node in nodes:
            latest = max((earliest.get(name, 0) for name in self._graph.reads[node]), default=0)
            earliest |= {name: latest for name in self._graph.writes[node] if name not in self._pairs}
        return earliest

    def _for_new_tensors(self, tensors: list[Tensor], crossing: Crossing, values: list[str]) -> Iterator[Feed]:
        """First all tensors together, each with its likeliest partner. Then each partner of each."""
        partners = {tensor: self._partners(tensor, crossing, values) for tensor in tensors}
        together: dict[str, Value] = {}
        for tensor, names in partners.items():
            free = [name for name in names if name not in together]
            if free:
                together[free[0]] = tensor
        if len(together) > 1:
            yield together
        for tensor, names in partners.items():
            for name in names:
                yield {name: tensor}

    def _passed_on(self, crossing: Crossing, taken: set[Value], values: list[str]) -> Iterator[Feed]:
        """The export may have nodes where PyTorch hands a paired tensor on as it is."""
        if not crossing.makers:
            return
        scopes: list[str | None] = [crossing.makers[-1][0]]
        if crossing.side == "input":
            # Without a scope, such nodes are put down to the caller, which holds all that may have made them.
            scopes.append(None)
        own = [name for name in values if self._scopes[self._graph.producer[name]] in scopes]
        for tensor in filter(taken.__contains__, dict.fromkeys(crossing.tensors.values())):
            alike = [name for name in own if describe(self._values.get(name)) == describe(tensor)]
            for name in alike[:_EXTRA_NODES]:
                yield {name: tensor}

    def _is_at_an_edge(self, value: str) -> bool:
        if value in self._pairs:
            return False
        scope = self._scopes[self._graph.producer[value]]
        of_readers = map(self._scopes.__getitem__, self._graph.readers.get(value, ()))
        return value in self._outputs or any(other is None or other != scope for other in of_readers)

    def _partners(self, tensor: Tensor, crossing: Crossing, values: list[str]) -> list[str]:
        """Those of the maker's scope first. They may have another shape, or none because a node failed."""
        # A fused node has the scope of one of its modules, which are siblings.
        parent = crossing.makers[-2][0] if len(crossing.makers) > 1 else ""
        ranks = {}
        for name in values:
            scope, value = self._scopes[self._graph.producer[name]], self._values.get(name)
            is_own = bool(crossing.makers) and scope == crossing.makers[-1][0]
            is_alike = describe(value) == describe(tensor)
            is_elsewhere = scope is not None and not is_own and not is_within(scope, parent)
            if (is_alike or is_own or name not in self._values) and not is_elsewhere:
                distance = self._likeness.distance(tensor, value) if is_alike else 1
                # Among values that are far off, the distance says nothing.
                ranks[name] = (not is_own, not is_alike, 1 if distance > 4 * _NEAR else distance)
        return sorted(ranks, key=ranks.__getitem__)[:_GUESSES_FOR_A_TENSOR]

    def _gain(self, guess: Feed) -> int:
        """How many later values become PyTorch's with it."""
        if not self._outputs.keys().isdisjoint(guess):
            return all(self._outputs.get(name) == tensor for name, tensor in guess.items())
        graph = self._graph
        after = graph.descendants(graph.producer[name] for name in guess) & self._open_nodes()
        nodes = graph.ordered(after)[:_REACH]
        followed = self._trace(nodes, {**self._pairs, **guess})
        made = {name: followed[name] for node in nodes for name in graph.writes[node] if name in followed}
        # The activation of any layer turns a tensor into the next one. Only weights tell the layers apart.
        weighted = [node for node in nodes if any(map(self._is_weight, graph.reads[node]))]
        telling = {*weighted, *graph.descendants(weighted)}
        gain = 0
        for name, tensor in self._matches(made).items():
            if tensor not in guess.values():
                gain += name in self._outputs or (graph.producer[name] in telling and self._is_telling(tensor))
        # A quantized node never matches, but it can come much nearer.
        for _, distance, name, tensor in self._near_by_quantization(made):
            if tensor not in guess.values():
                gain += _NEARER_BY * distance < self._likeness.distance(tensor, self._values.get(name))
        return gain

    def _is_weight(self, value: str) -> bool:
        typed = self._traced.typed(value)
        is_fixed = value in self._graph.constants or value in self._traced.known.folded
        return is_fixed and typed is not None and is_float(typed[0]) and math.prod(typed[1]) > 1

    def _parting(self, number: int, guess: Feed) -> Parting:
        """The innermost call that had all the tensors which the nodes start from."""
        graph, crossing = self._graph, self._crossings[number]
        # An exporter takes a size from whatever tensor has it, also from one of another module.
        nodes = frozenset(self._back_to_pairs(guess, MEASURING))
        given = {name: self._values[name] for name in graph.needs(nodes) if name in self._values}
        inputs = {name: self._pairs[name] for name in given if self._pairs.get(name) in self._first}
        data = [tensor for name, tensor in inputs.items() if self._is_telling(tensor) and self._is_data(name, nodes)]
        call = next((each for each in reversed(crossing.makers) if self._had(each, data, number)), crossing.stack[0])
        start = max((self._first[tensor][0] for tensor in data), default=number)
        # A tensor that is only handed on has a key here too, and only that one changes with the module.
        here: dict[Value, str] = {tensor: key for key, tensor in crossing.tensors.items()}
        input_keys = {name: self._first[tensor][1] for name, tensor in inputs.items()}
        result_keys = {name: here.get(tensor, self._first[tensor][1]) for name, tensor in guess.items()}
        before = self._unpaired_between(start, number)
        return Parting(call, nodes, input_keys, result_keys, given, crossing, before, self._chained(before, number))

    def _chained(self, modules: Collection[str], end: int) -> tuple[tuple[str, str], ...]:
        """Each of the `modules`, with each module that got its result before that crossing."""
        makers: dict[Value, str] = {}
        chained = []
        for crossing in self._crossings[:end]:
            name = crossing.stack[-1][0]
            for tensor in crossing.tensors.values():
                if crossing.side == "output" and name in modules:
                    makers.setdefault(tensor, name)
                elif crossing.side == "input" and tensor in makers:
                    chained.append((makers[tensor], name))
        return tuple(dict.fromkeys(chained))

    def _had(self, call: Call, tensors: list[Value], before: int) -> bool:
        """Did all these tensors pass through the call before that crossing?"""
        had: set[Value] = set()
        for crossing in self._crossings[:before]:
            if call in crossing.stack:
                had.update(crossing.tensors.values())
        return all(tensor in had or any(self._agree(tensor, other) for other in had) for tensor in tensors)

    def _unpaired_between(self, start: int, end: int) -> tuple[str, ...]:
        """The modules that made a new tensor between these crossings, which no value of the export is."""
        paired, modules = set(self._pairs.values()), []
        for number in range(start + 1, end):
            crossing = self._crossings[number]
            tensors = crossing.tensors.values()
            is_new = any(self._first[tensor][0] == number for tensor in tensors)
            if crossing.side == "output" and is_new and paired.isdisjoint(tensors):
                modules.append(crossing.stack[-1][0])
        return tuple(dict.fromkeys(modules))

    def _is_data(self, value: str, nodes: Collection[str]) -> bool:
        readers = (self._graph.nodes[node] for node in self._graph.readers[value] if node in nodes)
        return any(node.op_type not in MEASURING for node in readers)
