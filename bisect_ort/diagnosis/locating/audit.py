"""The suspect's trace beside the reference's: what each node inherited, and what it got wrong itself."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from bisect_ort.diagnosis.probing.scene import Scene
from bisect_ort.diagnosis.probing.tolerance import is_narrow
from bisect_ort.diagnosis.probing.trace import Tracer, windows
from bisect_ort.graph.cut import apart
from bisect_ort.tensors.compare import Difference, Limit, compare, worst_of
from bisect_ort.tensors.store import Feed, Value, tensors_in

# A node whose output is this near the reference's can't be wrong by much itself.
_AUDITED_FROM = 0.2


class Audit:
    """Traces `nodes` on the suspect through `runs`, and judges the last of them.

    Only the `exposed` values are traced, if given. `persist` goes on past nodes that fail.
    """

    def __init__(
        self,
        scene: Scene,
        nodes: Collection[str],
        runs: Sequence[int],
        exposed: Collection[str] | None = None,
        persist: bool = False,
    ) -> None:
        self.scene, self.graph, self.run = scene, scene.graph, runs[-1]
        self.nodes = scene.graph.ordered(nodes)
        self._inner = {value for node in nodes for value in self.graph.writes[node]} - scene.known.folded
        given = {run: {n: v for n, v in scene.trace.values[run].items() if n not in self._inner} for run in runs}
        wanted = bool if exposed is None else exposed.__contains__
        tracer = Tracer(scene.oracle, scene.problem.suspect, self.graph, scene.known, wanted, persist)
        self.trace = tracer.trace(self.nodes, given, scene.sizes)
        self.expected, self.actual = scene.trace.values[self.run], self.trace.values[self.run]
        self.own: dict[str, Difference | None] = {}
        self.replayed: dict[str, Value] = {}

    @cached_property
    def differences(self) -> dict[str, Difference]:
        """Of each traced value, by the limit for outputs."""
        store, limit = self.scene.store, self.scene.problem.limit
        traced = (value for value in self.actual if value in self._inner and value in self.expected)
        return {value: compare(store, self.expected[value], self.actual[value], limit(value)) for value in traced}

    def accumulated(self, node: str) -> Difference | None:
        return self._worst(self.graph.writes[node])

    def inherited(self, node: str) -> Difference | None:
        return self._worst(self.graph.reads[node])

    def shows(self, values: Iterable[str]) -> bool:
        worst = self._worst(values)
        return worst is not None and not worst.agrees

    def diverging(self) -> list[str]:
        """The nodes whose outputs differ enough to be worth a replay. They get one."""
        found = [
            node
            for node in self.nodes
            if (difference := self.accumulated(node))
            and (not difference.agrees or difference.severity > _AUDITED_FROM * self._limit(node).rtol)
        ]
        self.replay(found)
        return found

    def replay(self, nodes: Iterable[str]) -> None:
        """Fill `own`: run each node on the reference, with the inputs that it had on the suspect."""
        graph, sizes = self.graph, self.scene.sizes
        able = [node for node in nodes if node not in self.own and self._is_traced(node)]
        costs = {node: sum(sizes.get(value, 0) for value in (*graph.reads[node], *graph.writes[node])) for node in able}
        for batch in windows(costs.items(), self.scene.oracle.window):
            self.replayed |= replay(self.scene, batch, self.actual)
        for node in able:
            made = [value for value in graph.writes[node] if value in self.replayed and value in self.actual]
            found = [compare(self.scene.store, self.replayed[v], self.actual[v], self._limit(node)) for v in made]
            self.own[node] = worst_of(found) if found else None

    def _is_traced(self, node: str) -> bool:
        given = all(value in self.actual or value in self.graph.constants for value in self.graph.reads[node])
        return given and self.accumulated(node) is not None

    def _worst(self, values: Iterable[str]) -> Difference | None:
        found = [self.differences[value] for value in values if value in self.differences]
        return worst_of(found) if found else None

    def _limit(self, node: str) -> Limit:
        problem, touched = self.scene.problem, (*self.graph.reads[node], *self.graph.writes[node])
        types = [tensor.type for value in touched for tensor in tensors_in(self.expected.get(value))]
        return problem.tolerance.limit("node", problem.narrow_target or is_narrow(self.graph.nodes[node], types))


def replay(scene: Scene, nodes: Sequence[str], values: Feed) -> Feed:
    """What the reference makes of `values` at each node. A node that refuses them has no results."""
    model, results = apart(scene.graph, nodes, scene.known, values)
    outcome = scene.oracle.execute(scene.problem.reference, model, {0: {name: values[name] for name in model.inputs}})
    if not outcome.failure:
        return {value: outcome.outputs[0][name] for value, name in results.items()}
    half = len(nodes) // 2
    return {**replay(scene, nodes[:half], values), **replay(scene, nodes[half:], values)} if half else {}
