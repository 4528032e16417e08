"""Results that vary: faults that come and go, and nodes that are random by design."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies
from bisect_ort.probe import CutResult, Observation, Oracle, Outcome, Problem, TracedModel
from bisect_ort.result import Rate, SideName
from bisect_ort.tensors.compare import pair_of
from bisect_ort.tensors.store import Array

_SLOW_SECONDS = 0.1
_SESSIONS = 12
_SECONDS_OF_DOUBT = 0.5
_CONFIDENCE = 0.999
_MOST_REPEATS = 60
# A race may spoil a few values in every session by chance.
_STEADY_SHARE = 0.1
# Where a fault comes and goes, a search can keep innocent nodes or runs, so a larger finding must repeat more often.
_REPEATS_OF_ONE, _REPEATS_OF_SEVERAL = 1, 4


class NotRepeated(Exception):
    """A cut that showed the symptom did not show it again in a fresh worker."""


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
    if oracle.compare(seen.reference, reference, criterion).symptoms:
        return False
    return not oracle.compare(seen.suspect, suspect, criterion.between_suspects()).symptoms


def repeat_afresh(oracle: Oracle, cut: CutResult) -> tuple[SideName, ...]:
    """Runs the cut again in a fresh process. Returns the sides that then give other values than before."""
    problem = cut.problem
    problem.suspect.runner.restart()
    is_smallest = len(cut.spec.nodes) == len(cut.spec.runs) == 1
    unsteady: set[SideName] = set()
    for number in range(_REPEATS_OF_ONE if is_smallest else _REPEATS_OF_SEVERAL):
        again = oracle.observe(problem, cut.symptom, attempt=f"afresh {number}")
        if again.answer(cut.symptom) != "same":
            raise NotRepeated
        if cut.symptom.failure:
            continue
        references = reference_sessions(oracle, problem, number + oracle.policy.repeats)
        if any(oracle.compare(cut.seen.reference, each, cut.seen.criterion).wrong() for each in references):
            unsteady.add("reference")
        if oracle.compare(cut.seen.suspect, again.suspect, problem.criterion.between_suspects()).wrong():
            unsteady.add("suspect")
    return tuple(sorted(unsteady))


class WrongPlaces(NamedTuple):
    """The flat indices of the suspect's wrong values, by whether the reference gives them alike in every session."""

    steady: Array
    varying: Array


def wrong_places(oracle: Oracle, cut: CutResult) -> dict[str, WrongPlaces]:
    """Of each wrong output. Empty if one has another shape or type in some session."""
    seen, run = cut.seen, cut.symptom.run
    assert run is not None
    sessions, found = list(reference_sessions(oracle, cut.problem, oracle.policy.repeats)), {}
    for name in seen.wrong(run):
        want, limit = seen.reference.outputs[run][name], seen.criterion.limit(name)
        places = []
        for outcome in (seen.suspect, *sessions):
            pair = pair_of(oracle.store, want, outcome.outputs.get(run, {}).get(name), limit)
            if pair is None:
                return {}
            places.append(pair.wrong_places())
        on_suspect, *on_reference = places
        varies = np.isin(on_suspect, np.concatenate(on_reference))
        found[name] = WrongPlaces(on_suspect[~varies], on_suspect[varies])
    return found


def is_steadily_wrong(oracle: Oracle, cut: CutResult) -> bool:
    """Does the suspect differ in values that the reference gives alike in every session?"""
    places = wrong_places(oracle, cut).values()
    return sum(each.steady.size for each in places) > sum(each.varying.size for each in places) * _STEADY_SHARE


def later_symptom(oracle: Oracle, problem: Problem, seen: Observation) -> Observation | None:
    """A session that fails or is beyond the limit, where the one `seen` was not. A slow model gets only one more."""
    if oracle.compare_at(seen, "whole").symptoms:
        return None
    oracle.step("Repeating in new sessions")
    deadline = time.monotonic() + _SECONDS_OF_DOUBT
    for again in _later_sessions(oracle, problem):
        if again.failure or _results_among(oracle.compare_at(again, "whole").wrong(), problem):
            return again
        if time.monotonic() > deadline:
            break
    return None


def _results_among(outputs: Collection[str], problem: Problem) -> set[str]:
    """A cache may have slots that nothing writes or reads, where a later session finds what an earlier one left.

    So the state of a loop counts by the other outputs that it leads to, if there are any.
    """
    state = set(problem.session.loop.state if problem.session.loop else ())
    return set(outputs) if state.issuperset(problem.graph.outputs) else set(outputs) - state


def _later_sessions(oracle: Oracle, problem: Problem) -> Iterator[Observation]:
    return (oracle.observe(problem, attempt=f"rate {number}") for number in range(1, _SESSIONS))


def measure_rate(oracle: Oracle, problem: Problem, seen: Observation) -> Rate | None:
    """None if every session is like the one `seen`, which counts among them."""
    oracle.step("Measuring how often it shows", _SESSIONS)
    sessions = [seen, *_later_sessions(oracle, problem)]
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
    return frozenset(name for name in nodes if _is_random(traced, traced.graph.nodes[name]))


def _is_random(traced: TracedModel, node: NodeProto) -> bool:
    if not may_be_random(node) or bodies(node):
        return False
    if node.op_type != "Dropout":
        return True
    training_mode = node.input[2]
    return any(traced.array_of(training_mode, values).any() for values in traced.trace.values.values())


def with_shared_randomness(
    oracle: Oracle, graph: Graph, random: Collection[str], untouched: Observation, shared: Observation
) -> Observation:
    """The outputs that `random` nodes reach, from the run in which both sides `shared` their values.

    All others come from the `untouched` model, since healing may have hidden a fault in them.
    """
    reached = graph.descendants(random).union(random)
    others = [name for name in graph.outputs if graph.producer.get(name) not in reached]

    def merged(first: Outcome, second: Outcome) -> Outcome:
        results = dict(second.results)
        for run in first.outputs.keys() & second.outputs.keys():
            results[run] = {**second.outputs[run], **{name: first.outputs[run][name] for name in others}}
        return replace(second, results=results)

    reference = merged(untouched.reference, shared.reference)
    suspect = merged(untouched.suspect, shared.suspect)
    return oracle.compare(reference, suspect, shared.criterion)
