"""Results that vary: faults that come and go, and nodes that are random by design."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from bisect_ort.graph.cut import values_of
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.weights import array_of
from bisect_ort.probe import CutResult, Observation, Oracle, Outcome, Problem, TracedModel
from bisect_ort.result import Rate
from bisect_ort.tensors.compare import pair_of
from bisect_ort.tensors.store import Tensor

_SLOW_SECONDS = 0.1
_SESSIONS = 12
_CONFIDENCE = 0.999
_MOST_REPEATS = 60
# A race may spoil a few values in every session by chance.
_STEADY_SHARE = 0.1


def repeats_itself(oracle: Oracle, problem: Problem, seen: Observation) -> bool:
    """A slow model is not loaded again for a wrong result, since its trace and the proof repeat that anyway."""
    if seen.suspect.seconds > _SLOW_SECONDS and not seen.suspect.failure:
        return True
    return _pattern(oracle.observe(problem, attempt="repeat")) == _pattern(seen)


def reference_sessions(oracle: Oracle, problem: Problem, count: int) -> Iterator[Outcome]:
    """Besides the one that the suspect is compared with."""
    return (oracle.run(problem.reference, problem.session, f"repeat {number}") for number in range(count))


def both_sides_repeat(oracle: Oracle, problem: Problem, seen: Observation) -> bool:
    """Does each side give its own outputs again, in another session?"""
    criterion = problem.criterion.at("whole")
    (reference,) = reference_sessions(oracle, problem, 1)
    suspect = oracle.observe(problem, attempt="repeat").suspect
    return not any(
        oracle.compare(*pair, criterion).symptoms for pair in ((seen.reference, reference), (seen.suspect, suspect))
    )


def is_steadily_wrong(oracle: Oracle, cut: CutResult) -> bool:
    """Does the suspect differ in values that the reference gives alike in every session?"""
    problem, seen, run = cut.problem, cut.seen, cut.symptom.run
    assert run is not None
    sessions = list(reference_sessions(oracle, problem, oracle.policy.repeats))
    steady = varying = 0
    for name in seen.wrong(run):
        sides = (side.outputs.get(run, {}).get(name) for side in (seen.suspect, *sessions))
        want, limit = seen.reference.outputs[run][name], seen.criterion.limit(name)
        pairs = [pair_of(oracle.store, want, got, limit) for got in sides]
        if not all(pairs):
            return False
        wrong, *moved = (pair.wrong_places() for pair in pairs if pair)
        varies = np.isin(wrong, np.concatenate(moved))
        steady, varying = steady + int((~varies).sum()), varying + int(varies.sum())
    return steady > varying * _STEADY_SHARE


def measure_rate(oracle: Oracle, problem: Problem, seen: Observation) -> Rate | None:
    """None if every session is like the one `seen`, which counts among them."""
    oracle.step("Measuring how often it shows", _SESSIONS)
    sessions = [seen, *(oracle.observe(problem, attempt=f"rate {number}") for number in range(1, _SESSIONS))]
    if all(_pattern(session) == _pattern(seen) for session in sessions):
        return None
    shown = sum(bool(session.symptoms) for session in sessions)
    # A probe may hold a single run, and a dozen sessions tell the rate only roughly, so the lower guess is used.
    runs = sum(len(session.symptoms) for session in sessions)
    chance = max(runs - math.sqrt(runs), 0.5) / (_SESSIONS * max(len(problem.runs), 1))
    repeats = min(math.ceil(math.log(1 - _CONFIDENCE) / math.log(1 - chance)), _MOST_REPEATS)
    return Rate(shown, _SESSIONS, repeats, 1 - (1 - chance) ** repeats)


def _pattern(seen: Observation) -> list[tuple[int | None, str | None]]:
    return [(symptom.run, symptom.signature) for symptom in seen.symptoms]


def random_nodes(traced: TracedModel, nodes: Collection[str]) -> frozenset[str]:
    """Not a node that only encloses one, since its other nodes must be examined."""
    graph = traced.graph
    random = (node for node in nodes if may_be_random(graph.nodes[node]) and not bodies(graph.nodes[node]))
    return frozenset(node for node in random if _is_on(traced, node))


def _is_on(traced: TracedModel, name: str) -> bool:
    node = traced.graph.nodes[name]
    if node.op_type != "Dropout":
        return True
    flags = values_of(node.input[2], traced.trace.values.values())
    if not flags and (constant := traced.graph.constant(node.input[2])) is not None:
        return bool(array_of(constant, traced.store).any())
    return any(traced.store.get(value).any() for value in flags if isinstance(value, Tensor))


def with_shared_randomness(
    oracle: Oracle, graph: Graph, random: Collection[str], untouched: Observation, shared: Observation
) -> Observation:
    """The outputs that `random` nodes reach, from the run in which both sides `shared` their values.

    All others come from the `untouched` model, since healing may have hidden a fault in them.
    """
    reached = graph.descendants(random).union(random)
    others = [name for name in graph.outputs if graph.producer.get(name) not in reached]

    def merged(first: Outcome, second: Outcome) -> Outcome:
        kept = {run: {name: outputs[name] for name in others} for run, outputs in first.outputs.items()}
        results = {run: {**outputs, **kept.get(run, {})} for run, outputs in second.outputs.items()}
        return replace(second, results={**second.results, **results})

    sides = merged(untouched.reference, shared.reference), merged(untouched.suspect, shared.suspect)
    return oracle.compare(*sides, shared.criterion)
