"""Which steps of a loop are wrong by themselves, when both sides get the reference's state."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.method.candidates import nodes_of
from bisect_ort.method.loops import unrolled
from bisect_ort.method.proof import Proof
from bisect_ort.probe import Observation, Oracle, Problem, Symptom, TracedModel
from bisect_ort.probe.stepwise import in_lockstep


@dataclass(frozen=True)
class Telling:
    """The `steps` to search. The rest is of all steps, each by itself."""

    steps: set[int]
    is_any_wrong: bool
    worst_error: float


def telling_steps(oracle: Oracle, loop: Problem, seen: Observation) -> Telling:
    """The first that is wrong in the loop, the first with each kind of symptom by itself, and the worst."""
    if seen.suspect.load_failure:
        # The first step often takes a branch of its own.
        return Telling({0, 1, max(seen.reference.outputs)} & loop.runs.keys(), True, 0)
    oracle.step("Comparing step by step", 1)
    first_of_each_kind: dict[str | None, Symptom] = {}
    ranks, worst = {}, 0.0
    for step, alone in in_lockstep(oracle, loop):
        whole = oracle.compare_at(alone, "whole")
        ranks[step], worst = _rank(whole), max(worst, worst_error(oracle, alone))
        for symptom in whole.symptoms:
            first_of_each_kind.setdefault(symptom.signature, symptom)
    with_own_state = (oracle.compare_at(seen, "whole").symptoms or seen.symptoms)[0]
    steps = {symptom.run or 0 for symptom in (*first_of_each_kind.values(), with_own_state)}
    steps.add(max(ranks, key=ranks.__getitem__, default=0))
    for symptom in first_of_each_kind.values():
        # The session itself may keep something from one run to the next.
        if symptom.run and oracle.ask(unrolled(oracle, loop, steps), symptom) != "same":
            steps |= {0, symptom.run - 1}
    return Telling(steps, bool(first_of_each_kind), worst)


def still_wrong_alone(loop: Problem, in_steps: Proof) -> int | None:
    """The worst step that is wrong with the reference's state, and with its results for all that was found."""
    traced, healed = in_steps.healer.traced, nodes_of(in_steps.kept)
    oracle, rest = traced.oracle, traced.graph.nodes.keys() - healed
    if not (healed and traced.graph.results(rest)):
        return None
    oracle.step("Healing in every step", 1)
    ranks = {}
    for step, alone in in_lockstep(oracle, _only_on_the_suspect(loop, rest, traced)):
        whole = oracle.compare_at(alone, "whole")
        if whole.symptoms:
            ranks[step] = _rank(whole)
    return max(ranks, key=ranks.__getitem__, default=None)


def worst_error(oracle: Oracle, seen: Observation) -> float:
    return max((each.severity for each in oracle.compare_at(seen, "whole").differences.values()), default=0.0)


def _only_on_the_suspect(loop: Problem, nodes: Collection[str], traced: TracedModel) -> Problem:
    """The suspect runs just these nodes, and the reference returns all that they take and give."""
    graph, traces = traced.graph, traced.trace.values.values()
    results = [ValueInfoProto(name=value) for value in graph.results(nodes)]
    # Sizes that are the same in the traced steps need not be in the others, so nothing is folded.
    cut = cut_out(graph, nodes, results, Knowledge(traced.known.types), traces, traced.store, "dynamic")
    exposing = graph.exposing(value for value in (*cut.inputs, *cut.outputs) if value in graph.producer)
    return replace(loop, reference=loop.reference.of(exposing), suspect=loop.suspect.of(cut))


def _rank(seen: Observation) -> tuple[bool, float]:
    """An integer that rounding has flipped is off by any measure, and must not outrank a float that is far off."""
    errors = [each.severity for each in seen.differences.values() if each.mismatch != "exact"]
    return bool(seen.suspect.failure), max(errors, default=0.0)
