"""The whole model on the suspect, with some nodes computed by the reference."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.method.parts import Candidate, Change, Healed, nodes_of
from bisect_ort.probe import CutSpec, Outcome, RunValues, Session, TracedModel
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.store import Feed, Value, describe


def heal_nodes(
    traced: TracedModel,
    candidates: Collection[Candidate],
    forced: RunValues,
    change: Change,
    exposed: Collection[str] = (),
) -> Healed:
    """Takes the nodes of the `candidates` out, and feeds their results in: the `forced` ones, or else the reference's.

    The reference's trace serves while a node gets the inputs that it had there, up to rounding. Otherwise the
    reference computes it from the suspect's inputs and the model runs again, so a fault upstream is not hidden.
    The suspect returns the `exposed` values too.
    """
    graph, oracle, whole = traced.graph, traced.oracle, traced.problem
    if not candidates and not exposed:
        seen = oracle.observe(change(whole), expected=oracle.expected(whole), by=whole.criterion)
        return Healed(seen, seen.suspect.outputs)
    healed, trace = nodes_of(candidates), traced.trace.values
    rest = frozenset(graph.nodes) - healed
    made = [value for value in graph.outputs if value in graph.producer]
    expected = Outcome(None, {run: trace[run] for run in traced.runs if all(value in trace[run] for value in made)})
    stand_in = _StandIn(traced, candidates, forced)
    outcome = Outcome(None, {run: {} for run in traced.runs})
    for _ in range(len(healed) + 1):
        if rest:
            problem = traced.problem_of(CutSpec(rest, traced.runs, stand_in.given, exposed=frozenset(exposed)))
            outcome = oracle.observe(change(problem), expected=expected, by=whole.criterion).suspect
        changed = stand_in.follow(outcome.outputs)
        if changed.isdisjoint(graph.needs(rest)):
            break
    results = dict(outcome.results)
    for run, computed in outcome.outputs.items():
        merged = {**trace[run], **stand_in.given[run], **computed}
        compared = [*graph.outputs, *_inputs_of_random(traced, candidates, trace[run], merged)]
        results[run] = {value: merged[value] for value in compared if value in merged}
    seen = oracle.compare(expected, replace(outcome, results=results), whole.criterion)
    return Healed(seen, outcome.outputs, frozenset(stand_in.recomputed))


def _inputs_of_random(traced: TracedModel, candidates: Iterable[Candidate], want: Feed, got: Feed) -> Iterator[str]:
    """A random node can't be computed again to pass a fault on, so what it reads is compared like an output."""
    graph = traced.graph
    for node in graph.ordered(nodes_of(candidate for candidate in candidates if candidate.is_random)):
        reads_only_the_shape = graph.nodes[node].op_type.endswith("Like")
        for value in filter(graph.producer.__contains__, graph.reads[node]):
            if not reads_only_the_shape or describe(want.get(value)) != describe(got.get(value)):
                yield value


class _StandIn:
    """The reference standing in for some nodes. `given` holds, for each run, the results that are not the trace's."""

    def __init__(self, traced: TracedModel, candidates: Collection[Candidate], forced: RunValues) -> None:
        self.given: dict[int, dict[str, Value]] = {run: dict(forced.get(run, {})) for run in traced.runs}
        self.recomputed: set[str] = set()
        self._traced, self._graph, self._forced = traced, traced.graph, forced
        self._healed = nodes_of(candidates)
        self._candidate_of = {
            node: candidate for candidate in candidates if not candidate.is_random for node in candidate.nodes
        }
        # The inputs from which a node's results were computed, where those are not the trace's.
        self._basis: dict[tuple[int, str], Feed] = {}

    def follow(self, computed: RunValues) -> set[str]:
        """Brings the results in line with what the suspect `computed`, and returns the values that changed."""
        runs_by_stale: dict[frozenset[str], dict[int, Feed]] = defaultdict(dict)
        for run, values in computed.items():
            known = self._known(run, values)
            stale = [node for node in self._free(run) if self._is_stale(run, node, known)]
            first = frozenset(stale) - self._graph.descendants(stale)
            if first:
                runs_by_stale[first][run] = known
        changed: set[str] = set()
        for first, runs in runs_by_stale.items():
            changed |= self._recompute(first, runs)
        return changed

    def _known(self, run: int, computed: Feed) -> Feed:
        """The values at the edges of the nodes, as they stand. Other traced values may no longer hold."""
        traced, graph = self._traced, self._graph
        everything = traced.trace.values[run].items()
        kept = {
            name: value
            for name, value in everything
            if name not in graph.producer or name in traced.known.folded or graph.producer[name] in self._healed
        }
        return {**kept, **self.given[run], **computed}

    def _free(self, run: int) -> list[str]:
        forced = self._forced.get(run, {})
        free = (
            node
            for node, candidate in self._candidate_of.items()
            if forced.keys().isdisjoint(self._results_of(candidate))
        )
        return self._graph.ordered(free)

    def _results_of(self, candidate: Candidate) -> list[str]:
        return [value for node in candidate.nodes for value in self._graph.writes[node]]

    def _is_stale(self, run: int, node: str, values: Feed) -> bool:
        traced = self._traced
        before = self._basis.get((run, node), traced.trace.values[run])
        # An amplifier is healed by ignoring the rounding that it is given.
        criterion = traced.problem.criterion.at("whole" if self._candidate_of[node].is_rounding else "audit")
        inputs = (name for name in self._graph.reads[node] if name in values and name in before)
        return not all(
            compare(traced.store, before[name], values[name], criterion.limit(name)).agrees for name in inputs
        )

    def _recompute(self, first: frozenset[str], runs: RunValues) -> set[str]:
        """The `first` stale nodes, and in the same go a forecast for those downstream, which saves a probe each."""
        graph = self._graph
        # The reference may keep more precision between the nodes of one candidate than their tensors hold.
        due = frozenset(node for name in first for node in self._candidate_of[name].nodes)
        downstream = graph.descendants(due)
        results = self._on_reference(due, downstream, runs)
        if downstream & self._healed:
            results |= self._on_reference(due, set(), {run: runs[run] for run in runs if run not in results})
        changed: set[str] = set()
        for run, known in runs.items():
            made = results.get(run, {})
            values = {**known, **made}
            later = (node for node in self._free(run) if node in downstream and self._is_stale(run, node, values))
            for node in {*due, *(node for node in later if made.keys() >= set(graph.writes[node]))}:
                self._basis[run, node] = values
                self.recomputed.add(node)
                # Inputs that the reference refuses are as wrong as can be, and must not pass for healed.
                self.given[run] |= {value: made.get(value) for value in graph.writes[node]}
                changed.update(graph.writes[node])
        return changed

    def _on_reference(self, due: frozenset[str], downstream: set[str], runs: RunValues) -> dict[int, Feed]:
        """The results of `due`, and the inputs and results of the free nodes `downstream`."""
        if not runs:
            return {}
        traced, graph = self._traced, self._graph
        free = set.intersection(*(set(self._free(run)) for run in runs))
        wanted = graph.ordered(due | (downstream & free))
        anew = {node for node in downstream if node in free or node not in self._healed} | due
        settled = set.intersection(*(set(known) for known in runs.values()))
        unsettled = {node for node in graph.nodes if node in anew or not settled.issuperset(graph.writes[node])}
        unsettled -= self._healed - anew
        nodes = graph.ancestors((value for node in wanted for value in graph.writes[node]), unsettled)
        touched = dict.fromkeys(value for node in wanted for value in (*graph.reads[node], *graph.writes[node]))
        outputs = [ValueInfoProto(name=value) for value in touched if graph.producer.get(value) in nodes]
        model = cut_out(graph, nodes, outputs, traced.known, runs.values(), traced.store, "dynamic")
        feeds = {run: model.feed_from(known) for run, known in runs.items()}
        return traced.oracle.run(traced.problem.reference.of(model), Session(feeds)).outputs
