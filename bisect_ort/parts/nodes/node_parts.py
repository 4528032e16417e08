"""The nodes of one model, as the parts that the search and the proof work on."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.locate_all import locate_all
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Candidate, Change, Healed, Parts, nodes_of
from bisect_ort.method.prove import Proof
from bisect_ort.method.rounding import only_inherits
from bisect_ort.method.run_history import focus, runs_needed
from bisect_ort.notes import Note
from bisect_ort.parts.nodes.cut_artifacts import is_cut_artifact
from bisect_ort.parts.nodes.heal import heal_nodes
from bisect_ort.parts.nodes.locate_one import Locator, group_key_of
from bisect_ort.probe import CutSpec, Observation, Oracle, Problem, RunValues, Symptom, TracedModel
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal

# A fusion reaches a few nodes beyond its part. With enough of the model, any set would explain its outputs.
_REACH_OF_A_FUSION = 3


@dataclass
class NodeParts(Parts):
    """`untouched` is how the model was first seen. With `only_loading`, nothing that it computes counts."""

    untouched: Observation
    partial: PartialResult
    only_loading: bool = False
    # The runs that have finished on the suspect, and None once the model has loaded there.
    _finished: set[int | None] = field(default_factory=set)

    @classmethod
    def of(cls, oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult) -> "NodeParts":
        return cls(problem, TracedModel(oracle, problem), seen, partial)

    def on_few_runs(self) -> Parts:
        return self.on_runs(focus(self.oracle, self.problem, self.untouched))

    def on_runs(self, problem: Problem, only_to_heal: Sequence[Candidate] | None = None) -> Parts:
        graph, needed = self.traced.graph, None
        if only_to_heal is not None:
            edges = (value for node in nodes_of(only_to_heal) for value in graph.reads[node] + graph.writes[node])
            needed = {*edges, *self.traced.known.folded}
        return replace(self, problem=problem, traced=TracedModel(self.oracle, problem, self.traced.placement, needed))

    def locate_one(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], cleared: Collection[str]
    ) -> list[Candidate] | None:
        traced, taken = self.traced, nodes_of(healed)
        rest = frozenset(traced.graph.nodes) - taken
        if not rest:
            return None
        if self.only_loading and symptom.failure:
            # A branch that is not taken was traced on values that were never meant for it.
            misfed = rest.intersection(symptom.failure.mentioned(traced.trace.failures)).difference(cleared)
            if misfed and not self.oracle.alone:
                misfed |= rest.intersection(traced.graph.descendants(misfed))
                return [Candidate(misfed, "cut artifact", misfed)]
        remaining = self.problem
        if taken:
            remaining = traced.problem_of(CutSpec(rest, traced.runs))
        if not symptom.failure:
            random = random_nodes(traced, rest)
            if random:
                # Their values may differ, but not their shapes, nor where they have NaN.
                alone = traced.attempt(CutSpec(random, traced.runs), symptom).seen.differences.values()
                is_sound = all(difference.mismatch in (None, "exact") for difference in alone)
                return [Candidate(random, "random" if is_sound else "unexamined", "random")]
            remaining = replace(remaining, criterion=seen.criterion)
        spec = CutSpec(rest, runs_needed(self.oracle, remaining, symptom))
        found = Locator(traced, spec, symptom, self.partial, cleared, self.search_body).locate_one(seen, healed)
        if not found:
            return found
        candidates = []
        for candidate in found:
            if candidate.nodes.issubset(cleared):
                continue
            is_artifact = is_cut_artifact(traced, candidate, taken, self._finished)
            candidates.append(replace(candidate, role="cut artifact") if is_artifact else candidate)
        return candidates or None

    def heal(
        self, candidates: Sequence[Candidate], values: RunValues | None = None, change: Change | None = None
    ) -> Healed:
        healed = heal_nodes(self.traced, candidates, values or {}, change or (lambda problem: problem))
        suspect = healed.seen.suspect
        if values or change or suspect.load_failure:
            return healed
        self._finished |= {None, *suspect.outputs}
        if suspect.placement is not None:
            self.traced.placement = {**suspect.placement, **(self.traced.placement or {})}
            self.partial.placement = {**self.traced.placement, **self.partial.placement}
        return healed

    def values_in_place(self, candidates: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        traced, graph = self.traced, self.traced.graph
        results = {value for candidate in candidates for value in graph.results(candidate.nodes)}
        # The audit has shown its nodes to be wrong in place. Others might only pass on an error that they are given.
        upstream = graph.nodes.keys() - graph.descendants(nodes_of(candidates))
        cuts = (candidate.cut for candidate in candidates if candidate.bisected and candidate.cut)
        needed = (value for cut in cuts for value in graph.needs(cut.spec.nodes))
        inputs = {value for value in needed if graph.producer.get(value) in upstream}
        computed = heal_nodes(traced, healed, {}, lambda problem: problem, exposed=results | inputs).computed
        for run, values in computed.items():
            expected = traced.trace.values[run]
            given = {name: values[name] for name in inputs if name in values and name in expected}
            differences = self.problem.criterion.at("whole").compare(traced.store, expected, given)
            if not all(difference.agrees for difference in differences.values()):
                return {}
        return {run: {name: values[name] for name in results if name in values} for run, values in computed.items()}

    def widened(
        self, refuted: Candidate, explains: Callable[[Candidate], bool], taken: Collection[str]
    ) -> Candidate | None:
        graph, cut = self.traced.graph, refuted.cut
        if not (cut and refuted.bisected and refuted.values and refuted.role == "fault") or refuted.inner:
            return None
        rings = [refuted.nodes]
        for _ in range(_REACH_OF_A_FUSION):
            neighbours = (other for node in rings[-1] for other in graph.sources(node) + graph.sinks(node))
            rings.append(rings[-1].union(neighbours).difference(taken))

        def candidate_of(nodes: list[str]) -> Candidate | None:
            wider = self.traced.attempt(cut.spec.of(nodes), cut.symptom)
            key, values = group_key_of(graph, None, nodes), wider.seen.suspect.outputs
            found = replace(refuted, nodes=wider.spec.nodes, group_key=key, values=values, cut=wider)
            return found if wider.answer == "same" else None

        def ask(nodes: list[str]) -> Answer:
            found = candidate_of(nodes)
            return "same" if found and explains(found) else "gone"

        *nearer, farthest = map(graph.ordered, rings[1:])
        return candidate_of(minimal(farthest, ask, nearer)) if ask(farthest) == "same" else None

    def merely_inheriting(self, amplifiers: Sequence[Candidate], computed: RunValues) -> list[Candidate]:
        return only_inherits(self.traced, amplifiers, computed)

    def doubts(self, candidate: Candidate) -> Iterator[Note]:
        """A node also stays in a set if the cut without it goes wrong in another way, which shows nothing about it."""
        cut = candidate.cut
        if not (cut and candidate.bisected and len(candidate.nodes) > 1):
            return
        for node in self.traced.graph.ordered(candidate.nodes):
            if self.traced.attempt(cut.spec.of(candidate.nodes - {node}), cut.symptom).answer == "other":
                sentence = "{node} was not shown to be needed: without it, the other nodes go wrong in another way."
                yield Note(sentence, node=node)

    def search_body(self, body: Problem, seen: Observation, only_loading: bool) -> Proof:
        only_loading |= self.only_loading
        parts = NodeParts(body, TracedModel(self.oracle, body), seen, self.partial, only_loading)
        return locate_all(parts, self.partial, only_loading)
