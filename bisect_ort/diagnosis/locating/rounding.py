"""Telling amplified rounding from a fault."""

from collections.abc import Collection

import numpy as np

from bisect_ort.diagnosis.locating.audit import Audit
from bisect_ort.diagnosis.locating.choices import is_free_choice
from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Observation, Problem
from bisect_ort.diagnosis.probing.scene import Scene, Trial
from bisect_ort.diagnosis.probing.tolerance import NARROW
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import ILL_CONDITIONED, STEPPING
from bisect_ort.graph.protos import bodies
from bisect_ort.tensors.compare import has_nonfinite, is_float
from bisect_ort.tensors.store import Store, Tensor, Value, tensors_in

# An amplifier multiplies the error by this much at least, and brings it within this factor of the limit.
_GAIN = 8
_JITTER, _NARROW_JITTER = 1e-6, 2e-3
_JITTER_TRIALS = 3
_JITTER_MARGIN = 2


def stepping_nodes(graph: Graph, nodes: Collection[str]) -> list[str]:
    return [name for name in graph.ordered(nodes) if graph.nodes[name].op_type in STEPPING]


def is_sound(audit: Audit, node: str) -> bool:
    """On its own inputs, the node did what the reference does, or what its operator allows."""
    own = audit.own.get(node)
    store, values = audit.scene.store, audit.actual
    return own is not None and (own.agrees or is_free_choice(store, audit.graph, node, values, audit.replayed, values))


def amplifiers_in(audit: Audit, wrong: Collection[str]) -> list[str]:
    """Sound nodes that turn rounding into a visible difference, and the stepping nodes that differ after them."""
    upstream = audit.graph.ancestors(wrong, set(audit.nodes))
    sound = [node for node in audit.diverging() if node in upstream and is_sound(audit, node)]
    origins = [node for node in sound if _amplifies(audit, node)]
    later = [node for node in stepping_nodes(audit.graph, sound) if audit.shows(audit.graph.writes[node])]
    return audit.graph.ordered({*origins, *later}) if origins else []


def amplifiers_of(scene: Scene, trial: Trial) -> list[str]:
    """The nodes of a cut with wrong outputs that only amplify rounding. None, if the cut is at fault."""
    graph, run, nodes = scene.graph, trial.symptom.run, trial.plan.nodes
    assert run is not None
    wrong = trial.seen.wrong(run)
    last = graph.ordered({graph.producer[value] for value in wrong})
    expected, actual = trial.seen.reference.outputs[run], trial.seen.suspect.outputs[run]
    if all(is_free_choice(scene.store, graph, node, scene.trace.values[run], expected, actual) for node in last):
        return last
    if len(nodes) > 1:
        audit = Audit(scene, nodes, trial.plan.runs, {value for node in last for value in graph.reads[node]})
        if set(last) <= set(amplifiers_in(audit, wrong)) and all(_amplifies(audit, node) for node in last):
            return last
    # Any other single node is held to the limit: disturbed inputs would excuse a weak algorithm too.
    elif not (graph.nodes[last[0]].op_type in ILL_CONDITIONED or bodies(graph.nodes[last[0]])):
        return []
    return last if rounding_moves_as_far(scene.oracle, trial.problem, trial.seen, run) else []


def rounding_moves_as_far(oracle: Oracle, problem: Problem, seen: Observation, run: int) -> bool:
    """Do inputs that are disturbed by rounding move the reference's own outputs as far as the suspect's are off?"""
    store, random = oracle.store, np.random.default_rng(0)

    def disturbed(value: Value) -> Value:
        if not (isinstance(value, Tensor) and is_float(value.type)):
            return value
        size = _NARROW_JITTER if problem.narrow_target or value.type in NARROW else _JITTER
        array = store.get(value)
        return store.put(np.asarray(array * (1 + size * random.uniform(-1, 1, array.shape))).astype(array.dtype))

    feeds = {n: {name: disturbed(value) for name, value in problem.runs[run].items()} for n in range(_JITTER_TRIALS)}
    moved = oracle.execute(problem.reference, problem.graph, feeds).outputs.values()
    expected, actual = seen.reference.outputs[run], seen.suspect.outputs[run]
    for name in seen.wrong(run):
        distances = [_distance(store, expected[name], outputs[name]) for outputs in moved]
        off = _distance(store, expected[name], actual[name])
        if not off <= _JITTER_MARGIN * max((found for found in distances if np.isfinite(found)), default=0):
            return False
    return True


def _amplifies(audit: Audit, node: str) -> bool:
    made, inherited = audit.accumulated(node), audit.inherited(node)
    assert made is not None
    if (inherited and not inherited.agrees) or made.severity < made.limit / _GAIN:
        return False
    # An Inf that both sides hold is an overflow, not rounding.
    inputs = (tensor for value in audit.graph.reads[node] for tensor in tensors_in(audit.actual.get(value)))
    if not (inherited and inherited.error) and any(has_nonfinite(audit.scene.store, tensor) for tensor in inputs):
        return False
    return made.severity >= _GAIN * (inherited.error if inherited else 0)


def _distance(store: Store, expected: Value, actual: Value) -> float:
    if not (isinstance(expected, Tensor) and isinstance(actual, Tensor) and expected.shape == actual.shape):
        return np.inf
    want, got = store.get(expected), store.get(actual)
    if not is_float(expected.type):
        return float(np.sqrt(np.count_nonzero(want != got)))
    want, got = want.astype(np.float64), got.astype(np.float64)
    same = (want == got) | (np.isnan(want) & np.isnan(got))
    return float(np.linalg.norm(got[~same] - want[~same]))
