"""The search among the nodes of one model: the rounds, with what only nodes need around the proof."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bisect_ort.kinds.nodes.bystanders import without_bystanders
from bisect_ort.kinds.nodes.cut_artifacts import is_cut_artifact
from bisect_ort.kinds.nodes.healer import NodeHealer
from bisect_ort.kinds.nodes.locate import Locator
from bisect_ort.kinds.nodes.rounding import only_inheriting
from bisect_ort.kinds.nodes.rounds import Located, Rounds, Searcher
from bisect_ort.kinds.nodes.second_chance import second_chance
from bisect_ort.method.candidates import (
    Blamed,
    Candidate,
    Cleared,
    nodes_of,
    rounding_among,
)
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.mattering import matters
from bisect_ort.method.proof import Proof, Unexplained
from bisect_ort.method.prove import evidence_of_noise, prove
from bisect_ort.method.run_history import runs_needed
from bisect_ort.probe import CutSpec, Observation, Oracle, Problem, Strictness, Symptom, TracedModel


def search_nodes(
    oracle: Oracle, problem: Problem, seen: Observation, model_runs: bool, only_loading: bool = False
) -> Proof:
    """`problem` is the user's model or a part of it, as it was `seen`. The flags are those of `NodeSearcher`."""
    traced = TracedModel(oracle, problem, sparing=True)
    searcher = NodeSearcher(problem, traced, model_runs=model_runs, only_loading=only_loading)
    return _NodeRounds(only_loading).in_few_runs_first(searcher, seen)


@dataclass(kw_only=True)
class NodeSearcher(NodeHealer, Searcher):
    # The user's whole model finishes every run on the suspect.
    model_runs: bool
    # This is a branch that no run takes, so nothing that it computes counts.
    only_loading: bool = False

    def on_runs(self, problem: Problem, only_to_heal: Sequence[Candidate] | None = None) -> Self:
        graph, exposed = self.traced.graph, None
        if only_to_heal is not None:
            exposed = set(self.traced.known.folded)
            for node in nodes_of(only_to_heal):
                exposed.update(graph.reads[node], graph.writes[node])
        traced = TracedModel(self.oracle, problem, self.traced.placement, exposed, self.traced.sparing)
        return replace(self, problem=problem, traced=traced)

    def locate(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], refuted: Collection[str]
    ) -> Located:
        traced, taken = self.traced, nodes_of(healed)
        rest = self.rest(taken)
        if not rest:
            return Unexplained()
        set_aside = self._misfed(symptom, rest, refuted) if symptom.failure else self._random(symptom, rest)
        if set_aside:
            return [set_aside]
        remaining = traced.problem_of(CutSpec(rest, traced.runs)) if taken else self.problem
        if not symptom.failure:
            remaining = replace(remaining, criterion=seen.criterion)
        spec = CutSpec(rest, runs_needed(self.oracle, remaining, symptom))
        found = self.locator(spec, symptom, refuted).locate(seen, healed, self.model_runs)
        if not isinstance(found, list):
            return found
        candidates = [self._unless_artifact(each, taken) for each in found if not each.nodes.issubset(refuted)]
        return candidates or Unexplained()

    def locator(self, spec: CutSpec, symptom: Symptom, refuted: Collection[str]) -> Locator:
        return Locator(self.traced, spec, symptom, refuted, self._search_body)

    def _search_body(self, body: Problem, seen: Observation, only_loading: bool) -> Proof:
        return search_nodes(self.oracle, body, seen, self.model_runs, only_loading or self.only_loading)

    def _misfed(self, symptom: Symptom, rest: frozenset[str], refuted: Collection[str]) -> Cleared | None:
        """A branch that is not taken was traced on values that were never meant for it."""
        if not (self.only_loading and symptom.failure) or self.oracle.alone:
            return None
        nodes = rest.intersection(symptom.failure.mentioned(self.traced.trace.failures)).difference(refuted)
        if not nodes:
            return None
        return Cleared(nodes | rest.intersection(self.traced.graph.descendants(nodes)), "cut artifact")

    def _random(self, symptom: Symptom, rest: frozenset[str]) -> Cleared | None:
        """Their values may differ, but not their shapes, nor where they have NaN."""
        nodes = random_nodes(self.traced, rest)
        if not nodes:
            return None
        alone = self.traced.attempt(CutSpec(nodes, self.traced.runs), symptom).seen
        is_sound = all(difference.mismatch in (None, "exact") for difference in alone.differences.values())
        return Cleared(nodes, "random" if is_sound else "unexamined")

    def _unless_artifact(self, candidate: Candidate, healed: frozenset[str]) -> Candidate:
        if isinstance(candidate, Blamed) and is_cut_artifact(self.traced, candidate, healed, self.finished):
            return Cleared(candidate.nodes, "cut artifact", was=candidate)
        return candidate


class _NodeRounds(Rounds):
    def prove(self, searcher: Searcher, candidates: Sequence[Candidate], settled: Strictness) -> Proof:
        proof = prove(searcher, candidates, settled)
        if proof.rounding:
            proof = _without_later_amplifiers(proof)
        return replace(proof, culprits=tuple(without_bystanders(proof, culprit) for culprit in proof.culprits))

    def second_chance(self, proof: Proof, refuted: list[Blamed]) -> list[Blamed]:
        return second_chance(proof, refuted)


def _without_later_amplifiers(proof: Proof) -> Proof:
    """An amplifier that is right once the earlier ones are healed only passes their step on, and needs no healing."""
    rounding = rounding_among(proof.kept)
    amplifiers = [each for each in rounding if each.why == "amplifier" and not each.inside]
    inheriting = only_inheriting(proof.healer.traced, amplifiers, proof.healed.computed)
    if not 0 < len(inheriting) < len(rounding) or matters(proof, inheriting) != "gone":
        return proof
    proof = proof.keeping(proof.without(inheriting))
    return replace(proof, rounding=evidence_of_noise(proof))
