"""The search for the list: a usable one early, and a small one later. Each is tried on the converter's output."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from onnx import TensorProto, helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.flaws import flaws_in
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies, walk
from bisect_ort.kinds.conversion.converting import Converting
from bisect_ort.kinds.conversion.misfits import misfits
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.bodies import Place, paired_bodies
from bisect_ort.kinds.rewrite.conversions import element_types
from bisect_ort.kinds.rewrite.fewest import Trials
from bisect_ort.kinds.rewrite.ranking import Ranking
from bisect_ort.kinds.rewrite.search import aligned
from bisect_ort.method.candidates import Candidate, nodes_of
from bisect_ort.method.events import Confirmed
from bisect_ort.method.proof import Change, Healed, Healer, unchanged
from bisect_ort.method.run_history import worst_runs
from bisect_ort.notes import Note
from bisect_ort.probe import Observation, Oracle, Ports, Problem
from bisect_ort.probe.events import Notice
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.target import Target

_MOST_LISTS, _MOST_IF_QUICK = 30, 10
# A node with less than this share of the weights saves next to nothing by being converted.
_LIGHT = 1e-3


class _Enough(Exception):
    pass


class ListSearch:
    """`trials.best` is kept at all times, and its model with it. `confirmed` is the plain conversion."""

    def __init__(
        self, oracle: Oracle, confirmed: Confirmed, converting: Converting, on_cpu: Callable[[], Target], quick: bool
    ) -> None:
        self._oracle, self._confirmed, self._converting, self._on_cpu = oracle, confirmed, converting, on_cpu
        self._lists_left = self._most_lists = _MOST_IF_QUICK if quick else _MOST_LISTS
        # Only the dynamic quantizer can be told to leave a node inside a body.
        self._is_dynamic, graph = converting.conversion == "int8-dynamic", converting.original.graph
        self._bytes = _bytes_at_any_depth(graph) if self._is_dynamic else _bytes_of_weights(graph)
        self.trials = Trials[str](oracle, confirmed, self._observe, self._cost)
        # The nodes whose values don't fit float16, which are on every list, and why.
        self.causes: dict[str, Note] = {}
        # That of the model, and those of its bodies.
        self.rankings: list[Ranking] = []
        # The other nodes, the most harmful first.
        self.ranked: list[str] = []
        # No node of the search's own choice can be left out of the list.
        self.is_finished = False

    def run(self) -> None:
        if self._converting.conversion == "float16":
            self._oracle.step("Measuring ranges")
            found = misfits(self._oracle, self._confirmed.problem.only(self.trials.searched))
            self.causes = {node: why for node, why in found.items() if node in self._bytes}
        with contextlib.suppress(_Enough):
            chosen = self._choose()
            best = self.trials.best
            self.is_finished = best is not None and set(best.units) == self.causes.keys() | chosen

    def with_kept(self, nodes: Collection[str]) -> Problem:
        """The converter's own result is what runs, and not our mended copy of it."""
        made, problem = self._converting.without(nodes), self._confirmed.problem
        file = self._oracle.file_of(Graph(made.source)) if flaws_in(made.source) else None
        return problem.with_suspect(graph=made.graph, ports=Ports.of(made.graph, problem.graph), file=file)

    def _choose(self) -> list[str]:
        """The nodes to keep besides the `causes`."""
        self._oracle.step("Converting", 2)
        if self._holds([]) == "same":
            return []
        light = [node for node, size in self._bytes.items() if size < _LIGHT * sum(self._bytes.values())]
        are_light_enough = self._converting.conversion == "float16" and self._holds(light) == "same"
        self._rank()
        self._oracle.step("Converting", self._most_lists)
        others = [node for node in reversed(self.ranked) if node not in self.causes]
        if are_light_enough:
            others = [node for node in others if node in light]
        elif self._holds(others) != "same":
            return []
        chosen = minimal(others, self._holds)
        self._holds(chosen)
        return chosen

    def _holds(self, nodes: Sequence[str]) -> Answer:
        before = self.trials.best
        self._lists_left -= 1
        if before and self._lists_left < 0:
            raise _Enough
        try:
            return self.trials.heals(list(dict.fromkeys([*self.causes, *nodes])))
        finally:
            best = self.trials.best
            if best and best is not before:
                self._converting.keep_as_best(best.units)
                text = f"With {len(best.units)} nodes in float32, the conversion holds in every run."
                self._oracle.progress(Notice(text))

    def _observe(self, nodes: Sequence[str], runs: Collection[int] | None) -> Observation:
        problem = self.with_kept(nodes)
        expected = self._oracle.expected(self._confirmed.problem)
        return self._oracle.observe(problem if runs is None else problem.only(runs), expected=expected)

    def _cost(self, nodes: Collection[str]) -> tuple[int, int]:
        return sum(self._bytes[node] for node in nodes), len(nodes)

    def _rank(self) -> None:
        """By the error that a node causes for each byte that it saves. The reference measures that, on both sides."""
        problem, reference = self._confirmed.problem, self._confirmed.problem.reference
        run = min(worst_runs(problem.only(self.trials.searched), self._confirmed.seen))
        on_reference = problem.with_suspect(runner=reference.runner, settings=reference.settings)
        alignment = aligned(self._oracle, on_reference, run)
        for each in _with_bodies(alignment) if self._is_dynamic else [alignment]:
            self.rankings.append(Ranking.of(each, self._on_cpu))
        # The dynamic quantizer leaves most operators as they are. It replaces others, also in a branch not taken.
        left = {node.name for node in walk(problem.suspect.graph.nodes.values())} if self._is_dynamic else set()
        harm = {node: 0.0 for node in self._bytes if node not in left}
        for ranking in self.rankings:
            for region, error in ranking.harm().items():
                if ranking.alignment.pairing.formats(region):
                    for node in self._bytes.keys() & region.original:
                        harm[node] = max(harm.get(node, 0), error)
        least = _LIGHT * sum(self._bytes.values()) + 1
        self.ranked = sorted(harm, key=lambda node: -harm[node] / math.sqrt(self._bytes[node] + least))


@dataclass
class ListHealer(Healer):
    """To heal some nodes is to convert the model without them."""

    search: ListSearch

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        return Healed.of(self.oracle.observe(change(self.search.with_kept(nodes_of(candidates)))))

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> None:
        """The converter changes the neighbours of a listed node too, so no values can stand for it."""


def _with_bodies(alignment: Alignment) -> Iterator[Alignment]:
    """And after it those of the converted bodies that its run enters, at any depth."""
    yield alignment
    places: set[Place] = set()
    for region in filter(alignment.pairing.formats, alignment.pairing.regions):
        for body in paired_bodies(alignment, region, places):
            places.add(body.place)
            yield from _with_bodies(body.alignment)


def _bytes_at_any_depth(graph: Graph) -> dict[str, int]:
    """With the nodes of the bodies in place of the If, Loop or Scan that holds them."""
    weights = {name: bytes_of(tensor) for name, tensor in Contents(graph.proto).constants()}
    found = {name: size for name, size in _bytes_of_weights(graph).items() if not bodies(graph.nodes[name])}
    for node in walk(graph.nodes.values()):
        if not (node.name in graph.nodes or node.op_type == "Constant" or bodies(node)):
            found[node.name] = sum(weights.get(value, 0) for value in node.input)
    return found


def _bytes_of_weights(graph: Graph) -> dict[str, int]:
    """That each node reads. Only the nodes that may touch a float32 value."""
    types, found = element_types(graph), {}
    for node, values in graph.reads.items():
        touched = {types.get(value, TensorProto.UNDEFINED) for value in values + graph.writes[node]}
        if touched & {TensorProto.UNDEFINED, TensorProto.FLOAT}:
            found[node] = sum(map(bytes_of, filter(None, map(graph.constant, values))))
    return found


def bytes_of(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
