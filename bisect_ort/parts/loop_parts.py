"""The nodes of a model that runs in a loop.

A node that is wrong within one step is found by the usual search, on a few steps that get the reference's state.
What is left once those are healed in every step has built up in the state.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.graph.stages import Stage, in_stages
from bisect_ort.method.audit import Audit
from bisect_ort.method.locate_all import locate_all
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Candidate, Change, Healed, Parts, nodes_of
from bisect_ort.method.prove import Proof
from bisect_ort.method.run_history import MOST_RUNS
from bisect_ort.parts.nodes.locate_one import Locator
from bisect_ort.parts.nodes.node_parts import NodeParts
from bisect_ort.probe import CutSpec, Deployment, Observation, Oracle, Problem, RunValues, Symptom, TracedModel

# Each round heals the nodes whose own error is within this factor of the largest that is left.
_ALIKE = 10


def search_loop(oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult) -> Proof:
    steps, one_step_shows_it, worst_of_one = _telling_steps(oracle, problem, seen)
    while True:
        alone = unrolled(oracle, problem, steps)
        nodes = NodeParts.of(oracle, alone, oracle.observe(alone), partial)
        in_a_step = locate_all(nodes, partial)
        loop = LoopParts(problem, in_a_step.parts.traced, nodes, in_a_step.kept)
        later = _still_wrong_alone(problem, in_a_step) - steps
        if not later or len(steps) >= MOST_RUNS:
            break
        steps |= later
    if in_a_step.rounding and in_a_step.complete and _worst(oracle, seen) <= _ALIKE * worst_of_one:
        sentence = "Single steps differ by rounding, so the proof covers steps {steps}, with the reference's state."
        partial.warn(sentence, steps=", ".join(str(step + 1) for step in sorted(steps)))
        return replace(in_a_step, loop=replace(loop, always_healed=()))
    # Healing every node that rounds would hide a fault that the steps have left unexplained.
    is_explained = in_a_step.complete and not later and (bool(in_a_step.kept) or not one_step_shows_it)
    built_up = locate_all(replace(loop, may_search=is_explained), partial)
    return Proof(
        replace(loop, always_healed=()),
        [*in_a_step.kept, *built_up.kept],
        built_up.healed,
        built_up.settled,
        [*in_a_step.culprits, *built_up.culprits],
        [*in_a_step.rounding, *built_up.rounding],
        [*in_a_step.harmless, *built_up.harmless],
        builds_up=bool(built_up.kept) and not (in_a_step.kept or one_step_shows_it),
    )


def _telling_steps(oracle: Oracle, problem: Problem, seen: Observation) -> tuple[set[int], bool, float]:
    """The steps to trace. With the reference's state on both sides: is any beyond the limit, and the largest error."""
    if seen.suspect.load_failure:
        # The first step often takes a branch of its own.
        return {step for step in (0, 1, max(seen.reference.outputs)) if step in problem.runs}, True, 0
    oracle.step("Comparing step by step", 1)
    first: dict[str | None, Symptom] = {}
    errors, ranks = {}, {}
    for step, one in oracle.in_lockstep(problem):
        whole = oracle.compare_at(one, "whole")
        errors[step], ranks[step] = _worst(oracle, one), _rank(whole)
        first = {symptom.signature: symptom for symptom in whole.symptoms} | first
    with_own_state = (oracle.compare_at(seen, "whole").symptoms or seen.symptoms)[0]
    steps = {symptom.run or 0 for symptom in (*first.values(), with_own_state)}
    steps.add(max(ranks, key=ranks.__getitem__, default=0))
    for symptom in first.values():
        # The session itself may keep something from one run to the next.
        if symptom.run and oracle.ask(unrolled(oracle, problem, steps), symptom) != "same":
            steps |= {0, symptom.run - 1}
    return steps, bool(first), max(errors.values(), default=0)


def _worst(oracle: Oracle, seen: Observation) -> float:
    return max((each.severity for each in oracle.compare_at(seen, "whole").differences.values()), default=0.0)


def _still_wrong_alone(loop: Problem, in_a_step: Proof) -> set[int]:
    """The worst step that is wrong with the reference's state, and with its results for all that was found."""
    traced, healed = in_a_step.parts.traced, nodes_of(in_a_step.kept)
    oracle, rest = traced.oracle, traced.graph.nodes.keys() - healed
    if not (healed and in_a_step.complete and traced.graph.results(rest)):
        return set()
    oracle.step("Healing in every step", 1)
    ranks = {}
    for step, one in oracle.in_lockstep(_only_on_the_suspect(loop, rest, traced)):
        whole = oracle.compare_at(one, "whole")
        if whole.symptoms:
            ranks[step] = _rank(whole)
    return {max(ranks, key=ranks.__getitem__)} if ranks else set()


def _only_on_the_suspect(loop: Problem, nodes: Collection[str], traced: TracedModel) -> Problem:
    """The suspect runs just these nodes, and the reference returns all that they take and give."""
    graph, traces = traced.graph, traced.trace.values.values()
    results = [ValueInfoProto(name=value) for value in graph.results(nodes)]
    # Sizes that are the same in the traced steps need not be in the others, so nothing is folded.
    cut = cut_out(graph, nodes, results, Knowledge(traced.known.types), traces, traced.store, "dynamic")
    edges = [value for value in (*cut.inputs, *cut.outputs) if value in graph.producer and value not in graph.outputs]
    outputs = [*graph.proto.graph.output, *(ValueInfoProto(name=value) for value in edges)]
    exposing = graph.rebuilt(list(graph.nodes.values()), graph.declared_inputs, outputs)
    return replace(loop, reference=loop.reference.of(exposing), suspect=loop.suspect.of(cut))


def _rank(seen: Observation) -> tuple[bool, float]:
    """An integer that rounding has flipped is off by any measure, and must not outrank a float that is far off."""
    gravest = (each for each in seen.differences.values() if each.mismatch != "exact")
    return bool(seen.suspect.failure), max((each.severity for each in gravest), default=0.0)


@dataclass
class LoopParts(Parts):
    """`traced` and `nodes` hold a few steps that stand alone."""

    nodes: NodeParts
    always_healed: Sequence[Candidate]
    may_search: bool = True

    def locate_one(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], cleared: Collection[str]
    ) -> list[Candidate] | None:
        """The nodes whose own error feeds the state: those beyond their limit, or else the largest within it."""
        graph = self.traced.graph
        rest = graph.ancestors(graph.outputs, graph.nodes) - nodes_of([*self.always_healed, *healed])
        if symptom.failure or not (self.may_search and rest):
            return None
        audits = []
        for step in self.traced.runs:
            spec = CutSpec(frozenset(rest), (step,))
            locator = Locator(self.traced, spec, Symptom(step), self.nodes.partial, cleared, self.nodes.search_body)
            audits.append(locator.audit())
            if wrong := locator.wrong_nodes(audits[-1], graph.outputs):
                return wrong
        if not all(audit.is_all_sound(graph.outputs) for audit in audits):
            return None
        return self._sources(audits, cleared) or None if seen.criterion.strictness == "whole" else []

    def heal(
        self, candidates: Sequence[Candidate], values: RunValues | None = None, change: Change | None = None
    ) -> Healed:
        """The reference computes the nodes in every step, from what the suspect gives them.

        Values from its trace would put the state right, and so cure the loop at any node. For the same reason, the
        control is that the suspect computes the nodes of the `values`, in stages of their own.
        """
        graph, whole = self.traced.graph, self.problem
        given = {graph.producer.get(name) for each in (values or {}).values() for name in each}
        apart = nodes_of([*self.always_healed, *candidates])
        healed = apart - nodes_of(each for each in candidates if not given.isdisjoint(each.nodes))
        problem = change(whole) if change else whole
        if apart and not problem.suspect.stages:
            problem = problem.with_suspect(
                stages=self._stages(problem.suspect, apart, healed), stand_in=whole.reference
            )
        seen = self.oracle.observe(problem, expected=self.oracle.expected(whole), by=whole.criterion)
        return Healed(seen, seen.suspect.outputs)

    def values_in_place(self, candidates: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        results = self.traced.graph.results(nodes_of(candidates))
        return {0: dict.fromkeys(results)}

    def _stages(self, suspect: Deployment, apart: Collection[str], healed: Collection[str]) -> tuple[Stage, ...]:
        traced = self.traced
        facts = traced.known, traced.trace.values.values(), traced.store
        stages = in_stages(suspect.graph, apart, *facts)
        return tuple(
            part for each in stages for part in (in_stages(each.graph, healed, *facts) if each.on_cpu else [each])
        )

    def _sources(self, audits: Sequence[Audit], cleared: Collection[str]) -> list[Candidate]:
        """Not an If or a Loop, in which a node that is a little wrong would pass for rounding."""
        graph, errors = self.traced.graph, dict[str, float]()
        for node, own in (entry for audit in audits for entry in audit.own.items()):
            if own and own.severity and node not in cleared:
                errors[node] = max(errors.get(node, 0), own.severity)
        strongest = graph.ordered(node for node, error in errors.items() if error * _ALIKE >= max(errors.values()))
        for node in strongest:
            if bodies(graph.nodes[node]):
                sentence = "An error builds up in the state, and comes from inside {node}, where it was not followed."
                self.nodes.partial.warn(sentence, node=self.nodes.partial.loaded.labels[node].title)
                return []
        return [
            Candidate(frozenset([node]), "source", "noise", {0: dict.fromkeys(graph.writes[node])})
            for node in strongest
        ]
