"""The suspect's trace beside the reference's: what each node inherited, and what it got wrong itself."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from onnx import TensorProto

from bisect_ort.method.clearing import Computed, why_cleared
from bisect_ort.probe import Trace, TracedModel, Tracer
from bisect_ort.probe.trace import is_crowded, windows
from bisect_ort.result import Excuse
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.compare import Difference, compare, worst_of
from bisect_ort.tensors.float16 import overflows_float16
from bisect_ort.tensors.store import Value, bytes_in, is_float

# A node whose output is within this share of the limit for several can't be wrong by much itself.
_AUDITED_FROM = 0.02
_WORTH_A_THREAD, _COMPARING_THREADS = 2**20, 2


class Audit:
    """Traces `nodes` on the suspect through `runs`, and audits the last of them.

    Only the `exposed` values are traced, if given.
    """

    def __init__(
        self,
        traced: TracedModel,
        nodes: Collection[str],
        runs: Sequence[int],
        exposed: Collection[str] | None = None,
    ) -> None:
        self.traced, self.graph, self.run = traced, traced.graph, runs[-1]
        self.nodes = traced.graph.ordered(nodes)
        self._inner = {value for node in nodes for value in self.graph.writes[node]} - traced.known.folded
        given = {}
        for run in runs:
            given[run] = {name: value for name, value in traced.trace.values[run].items() if name not in self._inner}
        wanted = bool if exposed is None else exposed.__contains__
        self.trace = Trace(given)
        self.expected, self.actual = traced.trace.values[self.run], self.trace.values[self.run]
        # Of each traced value, by the limit for whole outputs.
        self.differences: dict[str, Difference] = {}
        # The values that hold NaN or Inf where the reference's don't.
        self.newly_nonfinite: set[str] = set()
        self.own: dict[str, Difference | None] = {}
        self.replayed: dict[str, Value] = {}
        self.cleared: dict[str, Excuse | None] = {}
        # The setting with which a node rounds no more than usual.
        self.precise: dict[str, Variant | None] = {}
        self.is_beyond_float16 = cache(self._is_beyond_float16)
        self._go_through(
            Tracer(traced.oracle, traced.problem.suspect, traced.known, wanted, traced.trace, traced.sparing)
        )

    def _go_through(self, tracer: Tracer) -> None:
        """Both sides, window by window. What is needed of a window is taken from it before its tensors go."""
        oracle, store, done = self.traced.oracle, self.traced.store, 0
        store.keep(values.get(name) for values in self.trace.values.values() for name in self.graph.needs(self.nodes))
        for window in tracer.windows(self.nodes, self.trace, self.traced.sizes):
            made = self._made_by(window)
            reference = oracle.meanwhile(partial(self.traced.trace.bring_back, store, self.run, made))
            tracer.extend(self.trace, window)
            reference.result()
            self._compare(list(filter(self._is_on_both_sides, made)))
            done += len(window)
            if is_crowded(oracle):
                self._take_what_is_needed(self.nodes[:done])
                store.let_go(but=map(self.expected.get, self._made_by(self.nodes[done:])))

    def _take_what_is_needed(self, nodes: Sequence[str]) -> None:
        """Later steps ask for these answers, which would bring every window back."""
        diverging = self._to_be_replayed(filter(self._is_worth_auditing, nodes))
        for batch in self._batches(diverging):
            self._replay_batch(batch)
        for value in self._made_by(nodes):
            self.is_beyond_float16(value)

    def _made_by(self, nodes: Iterable[str]) -> list[str]:
        return [value for node in nodes for value in self.graph.writes[node] if value in self._inner]

    def _is_on_both_sides(self, value: str) -> bool:
        return value in self.actual and value in self.expected

    def _compare(self, values: Sequence[str]) -> None:
        store, limit = self.traced.store, self.traced.problem.criterion.at("whole").limit

        def difference(value: str) -> Difference:
            return compare(store, self.expected[value], self.actual[value], limit(value))

        store.need([*map(self.expected.get, values), *map(self.actual.get, values)])
        large = [value for value in values if bytes_in(self.actual[value]) >= _WORTH_A_THREAD]
        with ThreadPoolExecutor(_COMPARING_THREADS) as pool:
            found = dict(zip(large, pool.map(difference, large), strict=True))
        for value in values:
            self.differences[value] = found.get(value) or difference(value)
            if self.differences[value].mismatch == "nonfinite" and self._is_newly_nonfinite(value):
                self.newly_nonfinite.add(value)

    def _is_newly_nonfinite(self, value: str) -> bool:
        want, got = self.traced.array_of(value, self.expected), self.traced.array_of(value, self.actual)
        return bool((np.isfinite(want) & ~np.isfinite(got)).any())

    def accumulated(self, node: str) -> Difference | None:
        return self._worst(self.graph.writes[node])

    def inherited(self, node: str) -> Difference | None:
        return self._worst(self.graph.reads[node])

    def inherits_nonfinite(self, node: str) -> bool:
        """Runtimes treat a NaN in different ways, and the node that made it is to blame."""
        inputs = filter(None, map(self.differences.get, self.graph.reads[node]))
        return any(difference.mismatch == "nonfinite" for difference in inputs)

    def shows(self, values: Iterable[str]) -> bool:
        worst = self._worst(values)
        return worst is not None and not worst.agrees

    def severity(self, values: Iterable[str]) -> float:
        """The largest error of these values, slice by slice."""
        values = {value: self.actual[value] for value in values if value in self.differences}
        found = self.traced.problem.criterion.compare(self.traced.store, self.expected, values)
        return max((difference.severity for difference in found.values()), default=0.0)

    def is_within_its_limit(self, node: str) -> bool:
        """On its own inputs, the node did what the reference does, or what its operator allows."""
        return self.cleared.get(node) not in (None, "surgery")

    def is_sound(self, node: str) -> bool:
        return self.cleared.get(node) is not None

    def found_right_alone(self, node: str) -> None:
        self.cleared[node] = why_cleared(self._computed(node), is_right_alone=True)

    def is_all_sound(self, values: Iterable[str]) -> bool:
        """Was every node that these values come from traced, and found sound?"""
        upstream = self.graph.ancestors(values, set(self.nodes))
        return not self.trace.failures and all(self.is_sound(node) for node in self.differing() if node in upstream)

    def differing(self) -> list[str]:
        """The nodes whose outputs are not the very same as the reference's. They get a replay."""
        found = list(filter(self._differs_at_all, self.nodes))
        self.replay(found)
        return found

    def diverging(self) -> list[str]:
        """The nodes whose outputs differ enough to be worth a replay. They get one."""
        found = list(filter(self._is_worth_auditing, self.nodes))
        self.replay(found)
        return found

    def _is_beyond_float16(self, value: str) -> bool:
        """Is it float16 on the suspect, and out of that range on the reference, which then exposes a copy with Inf?"""
        known = self.traced.typed(value)
        if known is None or not is_float(known[0]):
            return False
        if known[0] == TensorProto.FLOAT16:
            return bool(np.isinf(self.traced.array_of(value, self.expected)).any())
        is_narrowed = self.traced.problem.suspect.precision == "float16"
        return is_narrowed and overflows_float16(self.traced.array_of(value, self.expected))

    def replay(self, nodes: Iterable[str]) -> None:
        """Fill `own`: run each node on the reference, with the inputs that it had on the suspect."""
        able = self._to_be_replayed(nodes)
        for batch in self._batches(able):
            self._replay_batch(batch)
            if is_crowded(self.traced.oracle):
                self.traced.store.let_go(but=self._touched_by(node for node in able if node not in self.own))

    def _to_be_replayed(self, nodes: Iterable[str]) -> list[str]:
        return [node for node in nodes if node not in self.own and self._is_traced(node)]

    def _batches(self, nodes: Sequence[str]) -> Iterator[list[str]]:
        return windows([(node, self._bytes_touched_by(node)) for node in nodes], self.traced.oracle.trace_bytes)

    def _replay_batch(self, batch: Sequence[str]) -> None:
        self.replayed |= self.traced.replay(batch, self.actual)
        for node in batch:
            computed = self._computed(node)
            self.own[node] = computed.difference if computed.actual else None
            self.cleared[node] = why_cleared(computed) if computed.actual else None
            if not self.is_sound(node):
                self.traced.store.keep([*self._touched_by([node]), *map(self.replayed.get, computed.actual)])

    def _touched_by(self, nodes: Iterable[str]) -> list[Value]:
        """On the suspect."""
        return [self.actual.get(value) for node in nodes for value in self.graph.reads[node] + self.graph.writes[node]]

    def _computed(self, node: str) -> Computed:
        return Computed.by_node(self.traced, node, self.actual, self.replayed, self.actual)

    def _is_traced(self, node: str) -> bool:
        given = all(value in self.actual or value in self.graph.constants for value in self.graph.reads[node])
        return given and self.accumulated(node) is not None

    def _worst(self, values: Iterable[str]) -> Difference | None:
        found = [self.differences[value] for value in values if value in self.differences]
        return worst_of(found) if found else None

    def _differs_at_all(self, node: str) -> bool:
        traced = filter(self.differences.__contains__, self.graph.writes[node])
        return any(self.actual[value] != self.expected[value] for value in traced)

    def _is_worth_auditing(self, node: str) -> bool:
        """Its output is wrong, or near enough to the limit that a fault could be hiding in it."""
        difference = self.accumulated(node)
        if difference is None or self.inherits_nonfinite(node):
            return False
        if not difference.agrees:
            return True
        return difference.severity > _AUDITED_FROM * self.traced.criterion_of([node]).limit("").rtol

    def _bytes_touched_by(self, node: str) -> int:
        return sum(self.traced.sizes.get(value, 0) for value in self.graph.reads[node] + self.graph.writes[node])
