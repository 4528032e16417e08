"""The nodes whose result for one sample depends on the others, or on the padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from bisect_ort.graph.feeding import as_given, computing
from bisect_ort.graph.operators import STEPPING
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes, shape_of
from bisect_ort.kinds.unbatched.traced_batch import Region, TracedBatch, mixes
from bisect_ort.method.candidates import Blamed, Candidate, Cleared, apart_from, blamed_among, values_given_by
from bisect_ort.method.effects import symptoms_in
from bisect_ort.method.proof import Change, Healed, Healer, Proof, unchanged
from bisect_ort.method.prove import prove
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, Observation, Outcome, RunValues, TracedModel
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.store import Feed, Value

# A node is worth a cut if the error of its result is so many times that of its inputs.
_JUMP = 8


@dataclass
class MixingHealer(Healer):
    """Feeds in the results that the samples have alone. Runs without a `batches` entry stay as they were `seen`."""

    batches: dict[int, TracedBatch]
    seen: Observation
    regions: dict[frozenset[str], Region] = field(default_factory=dict)

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        return self._run(candidates, {}, change)

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> Observation | None:
        wrong = values_given_by(tested)
        if in_place:
            names = [name for each in tested for name in self.regions[each.nodes].results]
            computed = self.heal(apart_from(kept, tested)).computed
            wrong = {run: {name: values[name] for name in names} for run, values in computed.items()}
        return self._run(kept, wrong, unchanged).seen

    def given(self, candidates: Sequence[Candidate], batch: TracedBatch) -> Feed:
        given: dict[str, Value] = {}
        for candidate in candidates:
            region = self.regions[candidate.nodes]
            # A Softmax over the real positions leaves no share for the padding.
            keeps_padding = self.problem.graph.nodes[region.node].op_type != "Softmax"
            given |= {name: batch.right(name, keeps_padding=keeps_padding) for name in region.results}
        return given

    def cause(self, cut: CutResult) -> Note | None:
        """Each is tried without the other: the batch against its padded rows, and a padded row by itself."""
        batch, region = self.batches[cut.spec.runs[0]], self.regions[cut.spec.nodes]
        padded = [row for row in batch.split.rows if not batch.split.real[row].all()]

        def shows(sizes: OpenSizes, feed: Feed) -> bool:
            return mixes(TracedBatch(self.oracle, self.problem, sizes, 0, feed).cut(region))

        causes = []
        if len(batch.split.real) > 1 and shows(replace(batch.sizes, mask=None), batch.feed):
            causes.append("the other samples")
        if any(shows(batch.sizes, batch.sizes.sample(self.oracle.store, batch.feed, row)) for row in padded):
            causes.append("the padding")
        return Note("A sample's result there depends on {causes}.", causes=" and on ".join(causes)) if causes else None

    def _run(self, candidates: Sequence[Candidate], forced: RunValues, change: Change) -> Healed:
        """A healed node would hide a fault before it, so what it reads is compared like an output."""
        graph, given = self.problem.graph, dict[int, Feed]()
        for run, batch in self.batches.items():
            given[run] = {**self.given(candidates, batch), **forced.get(run, {})}
        compared = [*graph.outputs, *(name for each in candidates for name in self.regions[each.nodes].reads)]
        # The same values are exposed in each probe, so that the same nodes fuse.
        exposed = [name for region in self.regions.values() for name in (*region.reads, *region.results)]
        computed = [name for name in dict.fromkeys([*compared, *exposed]) if name not in given[min(given)]]
        outcome = Outcome(None, {run: {} for run in given})
        if computed:
            model = computing(graph, computed, list(given.values()))
            feeds = {run: {**self.problem.runs[run], **as_given(values)} for run, values in given.items()}
            problem = change(self.problem.of(model, feeds))
            outcome = self.oracle.run(problem.suspect, problem.session)
        expected, results = dict(self.seen.reference.results), {**self.seen.suspect.results, **outcome.results}
        for run, outputs in outcome.outputs.items():
            values = {**outputs, **given[run]}
            expected[run] = {name: self.batches[run].right(name, values) for name in compared}
            results[run] = {name: values[name] for name in compared}
        seen = self.oracle.compare(Outcome(None, expected), replace(outcome, results=results), self.problem.criterion)
        return Healed(seen, outcome.outputs)


@dataclass
class MixingSearch:
    healer: MixingHealer
    found: list[Candidate] = field(default_factory=list)

    def proof(self) -> Proof | None:
        """Finds and heals, until the model agrees or nothing more is found."""
        for run, batch in self.healer.batches.items():
            while self._is_wrong(run):
                before = len(self.found)
                self._look_through(batch)
                if len(self.found) == before:
                    break
        return prove(self.healer, self._needed(), "slices") if self.found else None

    def _is_wrong(self, run: int) -> bool:
        seen = self.healer.heal(self.found).seen if self.found else self.healer.seen
        return bool(self.healer.oracle.compare_at(seen, "slices").wrong(run))

    def _look_through(self, batch: TracedBatch) -> None:
        """What follows a node that is found waits for the next trace, unless it has the same operator."""
        graph, values = self.healer.problem.graph, self._trace(batch)
        errors = {name: batch.error(name, values) for name in self._data if name in graph.producer}
        waiting: set[str] = set()
        operators: dict[str, Candidate] = {}
        for name, node in graph.nodes.items():
            error = max((errors.get(value, 0) for value in graph.writes[name]), default=0)
            if not error or error <= batch.limit(graph.writes[name][0]).rtol:
                continue
            inherited = max(errors.get(value, 0) for value in graph.reads[name])
            is_first = name not in waiting and error > _JUMP * inherited
            if not (is_first or node.op_type in operators) or any(name in each.nodes for each in self.found):
                continue
            rounding = self.healer.problem.criterion.rounding(graph.writes[name][0])
            may_amplify = inherited <= rounding.sums * rounding.unit if is_first else node.op_type in STEPPING
            candidate = self._candidate(name, batch, values, may_amplify)
            if candidate:
                self.found.append(candidate)
                operators[node.op_type] = candidate
                waiting |= graph.descendants([name])

    def _trace(self, batch: TracedBatch) -> Feed:
        """Of the batch, with all healed that was found so far."""
        if not self.found:
            return batch.together
        problem, given = self.healer.problem, self.healer.given(self.found, batch)
        graph = computing(problem.graph, problem.graph.outputs, [given])
        traced = TracedModel(batch.oracle, problem.of(graph, {0: {**batch.feed, **as_given(given)}}))
        return {**traced.trace.values[0], **given}

    def _candidate(self, node: str, batch: TracedBatch, values: Feed, may_amplify: bool) -> Candidate | None:
        region, nodes = self._region(node, batch), frozenset([node])
        if region is None or not values.keys() >= {*region.reads, *region.results}:
            return None
        cut = batch.cut(region, values)
        candidate: Candidate
        if mixes(cut):
            operator = self.healer.problem.graph.nodes[node].op_type
            candidate = Blamed(nodes, "mixes-samples", cut, operator, cut.seen.suspect.outputs)
        elif may_amplify and cut.answer == "gone" and any(batch.error(name, values) for name in region.results):
            candidate = Cleared(nodes, "amplifier", {batch.run: {name: values[name] for name in region.results}})
        else:
            return None
        self.healer.regions[nodes] = region
        return candidate

    def _region(self, node: str, batch: TracedBatch) -> Region | None:
        """None where the samples can't be followed, such as through a size that depends on the data."""
        graph, nodes = self.healer.problem.graph, {node}
        for name in filter(self._has_no_place, graph.writes[node]):
            if shape_of(batch.together, name) != shape_of(batch.alone[0], name):
                return None
        while True:
            readers = {reader for name in self._without_place(graph.results(nodes)) for reader in graph.readers[name]}
            between = graph.ancestors(graph.needs(nodes), graph.descendants(nodes))
            if nodes >= readers | between:
                break
            nodes |= readers | between
        reads = [name for name in graph.needs(nodes) if name in self._data and name in graph.producer]
        results = [name for name in graph.results(nodes) if name in self._data]
        if not results or any(map(self._has_no_place, [*reads, *results])):
            return None
        return Region(node, tuple(reads), tuple(results))

    def _without_place(self, names: list[str]) -> Iterator[str]:
        return (name for name in names if name in self.healer.problem.graph.readers and self._has_no_place(name))

    def _has_no_place(self, name: str) -> bool:
        return name in self._data and any(isinstance(each.right(name), tuple) for each in self.healer.batches.values())

    def _needed(self) -> list[Candidate]:
        """A node may mix samples in a way that a later one undoes."""
        blamed, remaining = blamed_among(self.found), symptoms_in(self.healer.heal(self.found).seen)
        rounding = apart_from(self.found, blamed)

        def suffices(some: list[Blamed]) -> Answer:
            return "same" if symptoms_in(self.healer.heal([*some, *rounding]).seen) <= remaining else "gone"

        return [*(minimal(blamed, suffices) if len(blamed) > 1 else blamed), *rounding]

    @property
    def _data(self) -> frozenset[str]:
        return self.healer.problem.graph.data_values
