"""The whole model on the suspect, with some nodes computed by the reference."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from bisect_ort.kinds.nodes.stand_in import StandIn
from bisect_ort.method.candidates import Candidate, apart_from, blame_of, nodes_of, values_given_by
from bisect_ort.method.proof import Change, Healed, Healer, unchanged
from bisect_ort.probe import CutSpec, Observation, Outcome, RunValues
from bisect_ort.probe.events import Placed
from bisect_ort.tensors.store import Feed, describe


@dataclass
class NodeHealer(Healer):
    # The runs that have finished on the suspect, and None once the model has loaded there.
    finished: set[int | None] = field(default_factory=set)

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        healed = self._run(candidates, change=change)
        outcome = healed.seen.suspect
        if change is unchanged and not outcome.load_failure:
            self._learn_from(outcome)
        return healed

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> Observation | None:
        values = self._values_in_place(tested, apart_from(kept, tested)) if in_place else values_given_by(tested)
        return self._run(kept, forced=values).seen if values else None

    def is_wrong_in_place(self, tested: Candidate, kept: Sequence[Candidate]) -> bool:
        """Inside the model, with all others healed and their inputs right, are the results of these nodes wrong?"""
        criterion = self.problem.criterion.at("whole")
        for run, values in self._values_in_place([tested], apart_from(kept, [tested])).items():
            differences = criterion.compare(self.traced.store, self.traced.trace.values[run], values)
            if not all(each.agrees for each in differences.values()):
                return True
        return False

    def rest(self, healed: frozenset[str]) -> frozenset[str]:
        """What the suspect computes. Behind a node that no side can compute, nodes can only be loaded."""
        traced, rest = self.traced, frozenset(self.traced.graph.nodes) - healed
        failing = traced.trace.failures.keys() & healed if healed and self.oracle.alone else set()
        if not failing or self.heal([]).seen.suspect.load_failure:
            return rest
        computed = {value for values in traced.trace.values.values() for value in values}
        uncomputed = [node for node in failing if computed.isdisjoint(traced.graph.writes[node])]
        return rest - traced.graph.descendants(uncomputed)

    def _learn_from(self, outcome: Outcome) -> None:
        self.finished |= {None, *outcome.outputs}
        if outcome.placement is not None:
            self.traced.placement = {**outcome.placement, **(self.traced.placement or {})}
            self.oracle.progress(Placed(self.traced.placement))

    def _run(
        self,
        candidates: Sequence[Candidate],
        forced: RunValues | None = None,
        change: Change = unchanged,
        exposed: Collection[str] = (),
    ) -> Healed:
        """Takes the candidates out, and feeds their results in: the `forced` ones, or else the reference's.

        The reference's trace serves while a node gets the inputs that it had there, up to rounding. Otherwise the
        reference computes it from the suspect's inputs and the model runs again, so a fault upstream is not hidden.
        The suspect returns the `exposed` values too.
        """
        traced, oracle, whole = self.traced, self.oracle, self.traced.problem
        if not candidates and not exposed:
            return Healed.of(oracle.observe(change(whole), expected=oracle.expected(whole), by=whole.criterion))
        healed = nodes_of(candidates)
        rest, expected = self.rest(healed), self._expected()
        stand_in = StandIn(traced, candidates, forced or {})
        outcome = Outcome(None, {run: {} for run in traced.runs})
        for _ in range(len(healed) + 1):
            if rest:
                problem = traced.problem_of(CutSpec(rest, traced.runs, stand_in.given, exposed=frozenset(exposed)))
                outcome = oracle.observe(change(problem), expected=expected, by=whole.criterion).suspect
            changed = stand_in.follow(outcome.outputs)
            if changed.isdisjoint(traced.graph.needs(rest)):
                break
        results = dict(outcome.results)
        for run, computed in outcome.outputs.items():
            results[run] = self._to_compare(candidates, run, {**stand_in.given[run], **computed})
        seen = oracle.compare(expected, replace(outcome, results=results), whole.criterion)
        return Healed(seen, outcome.outputs, frozenset(stand_in.recomputed))

    def _expected(self) -> Outcome:
        """The reference's trace, in the runs in which it reached every output."""
        graph = self.traced.graph
        made = graph.producer.keys() & graph.outputs
        return Outcome(None, {run: trace for run, trace in self.traced.trace.values.items() if made <= trace.keys()})

    def _to_compare(self, candidates: Sequence[Candidate], run: int, computed: Feed) -> Feed:
        trace = self.traced.trace.values[run]
        values = {**trace, **computed}
        names = [*self.traced.graph.outputs, *self._inputs_of_random(candidates, trace, values)]
        return {name: values[name] for name in names if name in values}

    def _inputs_of_random(self, candidates: Sequence[Candidate], want: Feed, got: Feed) -> Iterator[str]:
        """A random node can't be computed again to pass a fault on, so what it reads is compared like an output."""
        graph = self.traced.graph
        random = nodes_of(candidate for candidate in candidates if candidate.is_random)
        for node in graph.ordered(random):
            reads_only_the_shape = graph.nodes[node].op_type.endswith("Like")
            for value in filter(graph.producer.__contains__, graph.reads[node]):
                if not reads_only_the_shape or describe(want.get(value)) != describe(got.get(value)):
                    yield value

    def _values_in_place(self, tested: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        """The suspect's results of the nodes inside the model. Empty if they may only pass on an error."""
        traced = self.traced
        results = {value for candidate in tested for value in traced.graph.results(candidate.nodes)}
        inputs = self._inputs_to_check(tested)
        criterion, found = self.problem.criterion.at("whole"), {}
        for run, values in self._run(healed, exposed=results | inputs).computed.items():
            expected = traced.trace.values[run]
            given = {name: values[name] for name in inputs & values.keys() & expected.keys()}
            if not all(each.agrees for each in criterion.compare(traced.store, expected, given, run).values()):
                return {}
            found[run] = {name: values[name] for name in results & values.keys()}
        return found

    def _inputs_to_check(self, tested: Sequence[Candidate]) -> set[str]:
        """What bisected nodes read from upstream. The audit has shown its own nodes to be wrong in place."""
        graph, inputs = self.traced.graph, set[str]()
        for blame in map(blame_of, tested):
            if blame and blame.is_bisected:
                inputs.update(graph.needs(blame.cut.spec.nodes))
        upstream = graph.nodes.keys() - graph.descendants(nodes_of(tested))
        return {value for value in inputs if graph.producer.get(value) in upstream}
