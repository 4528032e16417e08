"""The search for the list: a usable one early, and a small one later. Each is tried on the converter's output."""

import contextlib
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnx import TensorProto, helper

from bisect_ort.graph.flaws import flaws_in
from bisect_ort.graph.graph import Graph
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.run_history import worst_runs
from bisect_ort.notes import Note
from bisect_ort.parts.conversion.converting import CONVERTED, Converting
from bisect_ort.parts.conversion.misfits import misfits
from bisect_ort.parts.regions.conversions import element_types
from bisect_ort.parts.regions.two_models import TwoModels
from bisect_ort.probe import Observation, Oracle, Ports, Problem
from bisect_ort.probe.events import Notice
from bisect_ort.probe.metric import held_back
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal

_MOST_LISTS, _MOST_IF_QUICK = 30, 10
# A node with less than this share of the weights saves next to nothing by being converted.
_LIGHT = 1e-3
_ROOM = 0.75
BEST = f"best-{CONVERTED}"


class _Enough(Exception):
    pass


@dataclass(frozen=True)
class Verified:
    """A list whose model was `seen` to agree on every run."""

    nodes: frozenset[str]
    seen: Observation


@dataclass
class KeepSearch:
    """`best` is kept at all times, with its model in the store's folder. `causes` are those of the nodes out of range.

    `ranked` are the other nodes, the most harmful first. The search `is_finished` if no node of its own choice can be
    left out of the list, and `is_blind` if the samples that were held back had no part in that choice.
    """

    converting: Converting
    models: TwoModels
    quick: bool
    best: Verified | None = None
    causes: dict[str, Note] = field(default_factory=dict)
    ranked: list[str] = field(default_factory=list)
    is_finished: bool = False
    is_blind: bool = True
    has_begun: bool = False
    _tried: int = 0

    def run(self, oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult) -> None:
        """`seen` is the plain conversion."""
        self._oracle, self._problem, self.has_begun = oracle, problem, True
        samples = len(partial.confirmed.inputs.samples) if partial.confirmed else 0
        self._hidden = set(held_back(samples))
        searched = problem.only(problem.runs.keys() - self._hidden)
        if self.converting.conversion == "float16":
            oracle.step("Measuring ranges")
            self.causes = {node: why for node, why in misfits(oracle, searched).items() if node in self._bytes}
        # A score takes all the samples that it is meant for. Else the worst few turn most lists down.
        self._few = set(searched.runs) if problem.criterion.tolerance.metric else worst_runs(searched, seen)
        with contextlib.suppress(_Enough):
            self._search(seen, partial)

    def with_kept(self, nodes: Collection[str]) -> Problem:
        """The converter's own result is what runs, and not our mended copy of it."""
        made = self.converting.without(nodes)
        file = self._oracle.file_of(Graph(made.source)) if flaws_in(made.source) else None
        return self._problem.with_suspect(graph=made.graph, ports=Ports.of(made.graph, self._problem.graph), file=file)

    def _search(self, seen: Observation, partial: PartialResult) -> None:
        self._oracle.step("Converting", 2)
        found: Collection[str] = []
        if self._ask([]) != "same":
            light = [node for node, size in self._bytes.items() if size < _LIGHT * sum(self._bytes.values())]
            is_enough = self.converting.conversion == "float16" and self._ask(light) == "same"
            self.ranked = self._ranking(seen, partial)
            self._oracle.step("Converting", _MOST_IF_QUICK if self.quick else _MOST_LISTS)
            others = [
                node for node in reversed(self.ranked) if node not in self.causes and (node in light or not is_enough)
            ]
            if not is_enough and self._ask(others) != "same":
                return
            found = minimal(others, self._ask)
            self._ask(found)
        self.is_finished = self.best is not None and self.best.nodes == self.causes.keys() | found

    def _ask(self, nodes: Iterable[str]) -> Answer:
        """The answer is "same" if the list holds."""
        kept, oracle = frozenset([*self.causes, *nodes]), self._oracle
        self._tried += 1
        if self.best and self._tried > (_MOST_IF_QUICK if self.quick else _MOST_LISTS):
            raise _Enough
        (oracle.store.folder / CONVERTED).unlink(missing_ok=True)
        problem, expected = self.with_kept(kept), oracle.expected(self._problem)
        if kept and not self._holds_with_room(oracle.observe(problem.only(self._few), expected=expected)):
            return "gone"
        seen = oracle.observe(problem, expected=expected)
        if not seen.symptoms:
            self._keep(Verified(kept, seen))
            return "same"
        searched = problem.runs.keys() - self._hidden
        if kept and not oracle.compare(expected, seen.suspect.only(searched), problem.criterion).symptoms:
            self._hidden, self.is_blind, searched = set(), False, set(problem.runs)
        self._few |= searched if problem.criterion.tolerance.metric else worst_runs(problem.only(searched), seen)
        return "gone"

    def _holds_with_room(self, seen: Observation) -> bool:
        """A list that only just holds on the samples that are searched would not hold on others."""
        tolerance = seen.criterion.tolerance
        needs_room = self._hidden and not (tolerance.metric or tolerance.judge or tolerance.atol)
        differences = self._oracle.compare_at(seen, "whole").differences.values() if needs_room else ()
        return not seen.symptoms and all(each.finite_severity <= _ROOM * each.limit for each in differences)

    def _keep(self, verified: Verified) -> None:
        if self.best is None or self._cost(verified.nodes) < self._cost(self.best.nodes):
            folder = self._oracle.store.folder
            if not (folder / CONVERTED).exists():
                self.converting.convert(verified.nodes, folder / CONVERTED)
            (folder / CONVERTED).replace(folder / BEST)
            self.best = verified
            self._oracle.progress(
                Notice(f"With {len(verified.nodes)} nodes in float32, the conversion holds in every run.")
            )

    def _cost(self, nodes: Collection[str]) -> tuple[int, int]:
        return sum(self._bytes[node] for node in nodes), len(nodes)

    def _ranking(self, seen: Observation, partial: PartialResult) -> list[str]:
        """By the error that a node causes for each byte that it saves. The reference measures that, on both sides."""
        reference = self._problem.reference
        on_reference = self._problem.with_suspect(runner=reference.runner, settings=reference.settings)
        parts = self.models.make_parts(self._oracle, on_reference.only([min(self._few)]), seen, partial)
        harm = dict.fromkeys(self._bytes, 0.0) if self.converting.conversion != "int8-dynamic" else {}
        for region, error in parts.harm().items():
            for node in self._bytes.keys() & region.original if parts.is_narrow(region) else ():
                harm[node] = max(harm.get(node, 0), error)
        least = _LIGHT * sum(self._bytes.values()) + 1
        return sorted(harm, key=lambda node: -harm[node] / math.sqrt(self._bytes[node] + least))

    @cached_property
    def _bytes(self) -> dict[str, int]:
        """Of the weights that each node of the original reads. Only the nodes that may touch a float32 value."""
        graph = self.converting.original.graph
        types = element_types(graph)

        def may_be_converted(node: str) -> bool:
            return any(
                types.get(value, 0) in (0, TensorProto.FLOAT) for value in graph.reads[node] + graph.writes[node]
            )

        def size(values: Sequence[str]) -> int:
            stored = filter(None, map(graph.constant, values))
            return sum(
                math.prod(each.dims) * helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in stored
            )

        return {node: size(values) for node, values in graph.reads.items() if may_be_converted(node)}
