"""The reference standing in for healed nodes, whose inputs on the suspect may not be those of its trace."""

from collections import defaultdict
from collections.abc import Collection

from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.method.candidates import Candidate, nodes_of
from bisect_ort.probe import RunValues, Session, TracedModel
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.store import Feed, Value


class StandIn:
    """`given` holds, for each run, the results that are not the trace's. It starts with the `forced` ones."""

    def __init__(self, traced: TracedModel, candidates: Collection[Candidate], forced: RunValues) -> None:
        self.given: dict[int, dict[str, Value]] = {run: dict(forced.get(run, {})) for run in traced.runs}
        self.recomputed: set[str] = set()
        self._traced, self._graph, self._forced = traced, traced.graph, forced
        self._healed = nodes_of(candidates)
        # A random node would give other values each time.
        self._candidate_of: dict[str, Candidate] = {}
        for candidate in candidates:
            if not candidate.is_random:
                self._candidate_of |= dict.fromkeys(candidate.nodes, candidate)
        # The inputs from which a node's results were computed, where those are not the trace's.
        self._basis: dict[tuple[int, str], Feed] = {}

    def follow(self, computed: RunValues) -> set[str]:
        """Brings the results in line with what the suspect `computed`, and returns the values that changed."""
        runs_by_first_stale: dict[frozenset[str], dict[int, Feed]] = defaultdict(dict)
        for run, values in computed.items():
            known = self._known(run, values)
            stale = self._stale(run, self._free(run), known)
            first = frozenset(stale) - self._graph.descendants(stale)
            if first:
                runs_by_first_stale[first][run] = known
        changed: set[str] = set()
        for first, runs in runs_by_first_stale.items():
            changed |= self._recompute(first, runs)
        return changed

    def _known(self, run: int, computed: Feed) -> Feed:
        """The values at the edges of the nodes, as they stand. Other traced values may no longer hold."""
        producer, folded, holding = self._graph.producer, self._traced.known.folded, {}
        for name, value in self._traced.trace.values[run].items():
            if name not in producer or name in folded or producer[name] in self._healed:
                holding[name] = value
        return {**holding, **self.given[run], **computed}

    def _free(self, run: int) -> set[str]:
        """The nodes that may be computed again, since no result of their candidate is forced."""
        makers_of_forced = set(map(self._graph.producer.get, self._forced.get(run, {})))
        return {node for node, each in self._candidate_of.items() if each.nodes.isdisjoint(makers_of_forced)}

    def _stale(self, run: int, nodes: Collection[str], values: Feed) -> list[str]:
        """Those whose results were computed from other inputs than these `values`."""
        return [node for node in self._graph.ordered(nodes) if not self._has_its_inputs(run, node, values)]

    def _has_its_inputs(self, run: int, node: str, values: Feed) -> bool:
        traced = self._traced
        before = self._basis.get((run, node), traced.trace.values[run])
        # An amplifier is healed by ignoring the rounding that it is given.
        criterion = traced.problem.criterion.at("whole" if self._candidate_of[node].is_rounding else "audit")
        for name in self._graph.reads[node]:
            is_known = name in values and name in before
            if is_known and not compare(traced.store, before[name], values[name], criterion.limit(name)).agrees:
                return False
        return True

    def _recompute(self, first: frozenset[str], runs: RunValues) -> set[str]:
        """The `first` stale nodes, and in the same go a forecast for those downstream, which saves a probe each."""
        graph = self._graph
        # The reference may keep more precision between the nodes of one candidate than their tensors hold.
        due = nodes_of(self._candidate_of[name] for name in first)
        downstream = graph.descendants(due)
        results = self._on_reference(due, downstream, runs)
        failed = {run: known for run, known in runs.items() if run not in results}
        if failed and downstream & self._healed:
            results |= self._on_reference(due, set(), failed)
        changed: set[str] = set()
        for run, known in runs.items():
            made = results.get(run, {})
            values = {**known, **made}
            later = self._stale(run, self._free(run) & downstream, values)
            forecast = [node for node in later if made.keys() >= set(graph.writes[node])]
            for node in due.union(forecast):
                self._basis[run, node] = values
                self.recomputed.add(node)
                # Inputs that the reference refuses are as wrong as can be, and must not pass for healed.
                self.given[run] |= {value: made.get(value) for value in graph.writes[node]}
                changed.update(graph.writes[node])
        return changed

    def _on_reference(self, due: frozenset[str], downstream: set[str], runs: RunValues) -> dict[int, Feed]:
        """The results of `due`, and the inputs and results of the free nodes `downstream`."""
        traced, graph = self._traced, self._graph
        free = set.intersection(*map(self._free, runs))
        wanted = graph.ordered(due | (downstream & free))
        anew = due | (downstream - (self._healed - free))
        # The trace does not serve for the nodes between, so those that lack a known result are computed too.
        known = set.intersection(*map(set, runs.values()))
        unknown = {node for node in graph.nodes.keys() - self._healed if not known.issuperset(graph.writes[node])}
        nodes = graph.ancestors((value for node in wanted for value in graph.writes[node]), anew | unknown)
        touched = dict.fromkeys(value for node in wanted for value in graph.reads[node] + graph.writes[node])
        outputs = [ValueInfoProto(name=value) for value in touched if graph.producer.get(value) in nodes]
        model = cut_out(graph, nodes, outputs, traced.known, runs.values(), traced.store, "dynamic")
        feeds = {run: model.feed_from(values) for run, values in runs.items()}
        return traced.oracle.run(traced.problem.reference.of(model), Session(feeds)).outputs
