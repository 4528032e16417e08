"""The whole model on the suspect, with some nodes computed by the reference."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TypeAlias

from bisect_ort.diagnosis.locating.audit import replay
from bisect_ort.diagnosis.probing.problem import Observation, Outcome, Problem, Runs
from bisect_ort.diagnosis.probing.scene import Plan, Scene
from bisect_ort.graph.operators import may_be_random
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.store import Feed, Value

# Other settings, another target or a patched graph, for the suspect's side alone.
Change: TypeAlias = Callable[[Problem], Problem]


@dataclass(frozen=True)
class Healed:
    """`seen` judges the model's outputs. `recomputed` are the nodes whose inputs differed by more than rounding."""

    seen: Observation
    recomputed: frozenset[str] = frozenset()


def heal(scene: Scene, aside: Collection[str], forced: Runs | None = None, change: Change = lambda p: p) -> Healed:
    """The nodes `aside` are taken out, and their results fed in: the `forced` ones, or else the reference's.

    The reference's trace serves while a node gets the inputs that it had there, up to rounding. Otherwise the
    reference computes it from the suspect's inputs and the model runs again, so a fault upstream is not hidden.
    """
    graph, oracle, whole = scene.graph, scene.oracle, scene.problem
    if not aside:
        return Healed(oracle.observe(change(whole), expected=oracle.expected(whole), by=whole))
    forced, trace = forced or {}, scene.trace.values
    rest = frozenset(graph.nodes).difference(aside)
    judged = [run for run in scene.runs if all(v in trace[run] for v in graph.outputs if v in graph.producer)]
    expected = Outcome(None, {run: trace[run] for run in judged})
    stand_ins = {run: _StandIn(scene, aside, trace[run], forced.get(run, {})) for run in scene.runs}
    outcome = Outcome(None, {run: {} for run in scene.runs})
    for _ in range(len(aside) + 1):
        if rest:
            plan = Plan(rest, scene.runs, {run: stand_in.given for run, stand_in in stand_ins.items()})
            outcome = oracle.observe(change(scene.problem_of(plan)), expected=expected, by=whole).suspect
        changed = {value for run, values in outcome.outputs.items() for value in stand_ins[run].update(values)}
        if changed.isdisjoint(graph.needs(rest)):
            break
    results = dict(outcome.results)
    for run, values in outcome.outputs.items():
        merged = {**trace[run], **stand_ins[run].given, **values}
        results[run] = {value: merged[value] for value in graph.outputs if value in merged}
    recomputed = frozenset(node for stand_in in stand_ins.values() for node in stand_in.basis)
    return Healed(oracle.judge(expected, replace(outcome, results=results), whole), recomputed)


class _StandIn:
    """The reference standing in for some nodes during one run. `basis` holds the inputs of those it recomputed."""

    def __init__(self, scene: Scene, aside: Collection[str], trace: Feed, forced: Feed) -> None:
        self.given: dict[str, Value] = dict(forced)
        self.basis: dict[str, Feed] = {}
        self._scene, self._trace = scene, trace
        graph = scene.graph
        free = (node for node in aside if forced.keys().isdisjoint(graph.writes[node]))
        self._nodes = graph.ordered(node for node in free if not may_be_random(graph.nodes[node]))

    def update(self, computed: Feed) -> list[str]:
        """Follow what the suspect `computed`, and return the values that changed."""
        scene, changed = self._scene, list[str]()
        values = {**self._trace, **self.given, **computed}
        for node in self._nodes:
            inputs = {name: values[name] for name in scene.graph.reads[node] if name in self._trace}
            before = self.basis.get(node, self._trace)
            if not all(compare(scene.store, before[n], v, scene.problem.limit(n)).agrees for n, v in inputs.items()):
                self.basis[node] = inputs
                # Inputs that the reference refuses are as wrong as can be, and must not pass for healed.
                results = replay(scene, [node], inputs) or dict.fromkeys(scene.graph.writes[node])
                self.given |= results
                values |= results
                changed += results
        return changed
