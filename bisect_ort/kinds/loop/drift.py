"""The nodes whose own error builds up in the state, although no single step is beyond the limit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from bisect_ort.graph.labels import Labels
from bisect_ort.graph.protos import bodies
from bisect_ort.kinds.loop.healer import LoopHealer
from bisect_ort.kinds.nodes.rounds import Located, Searcher
from bisect_ort.kinds.nodes.search import NodeSearcher
from bisect_ort.method.audit import Audit
from bisect_ort.method.candidates import Candidate, Cleared, nodes_of
from bisect_ort.method.proof import NothingToExplain, Unexplained
from bisect_ort.probe import CutSpec, Observation, Symptom

# Each round heals the nodes whose own error is within this factor of the largest that is left.
_HEALED_TOGETHER_WITHIN = 10


@dataclass
class DriftSearcher(LoopHealer, Searcher):
    labels: Labels = field(default_factory=dict)

    def locate(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], refuted: Collection[str]
    ) -> Located:
        """Those beyond their limit in a traced step, or else the largest within it."""
        traced, graph = self.traced, self.traced.graph
        rest = graph.ancestors(graph.outputs, graph.nodes) - nodes_of([*self.always_healed, *healed])
        if symptom.failure or not rest:
            return Unexplained()
        in_steps, audits = NodeSearcher(traced.problem, traced, model_runs=True), []
        for step in traced.runs:
            locator = in_steps.locator(CutSpec(frozenset(rest), (step,)), Symptom(step), refuted)
            audits.append(locator.audit())
            wrong = locator.wrong_nodes(audits[-1], graph.outputs)
            if wrong:
                return wrong
        if not all(audit.is_all_sound(graph.outputs) for audit in audits):
            return Unexplained()
        outputs_are_within_limit = seen.criterion.strictness != "whole"
        if outputs_are_within_limit:
            return NothingToExplain()
        return self._sources(audits, refuted)

    def _sources(self, audits: Sequence[Audit], refuted: Collection[str]) -> Located:
        graph, errors = self.traced.graph, dict[str, float]()
        for audit in audits:
            for node, own in audit.own.items():
                if own and own.severity and node not in refuted:
                    errors[node] = max(errors.get(node, 0), own.severity)
        if not errors:
            return Unexplained()
        least = max(errors.values()) / _HEALED_TOGETHER_WITHIN
        strongest = graph.ordered(node for node, error in errors.items() if error >= least)
        for node in strongest:
            # In an If or a Loop, a node that is a little wrong would pass for rounding.
            if bodies(graph.nodes[node]):
                sentence = "An error builds up in the state, and comes from inside {node}, where it was not followed."
                self.oracle.warn(sentence, node=self.labels[node].title)
                return Unexplained()
        return [Cleared(frozenset([node]), "source") for node in strongest]
