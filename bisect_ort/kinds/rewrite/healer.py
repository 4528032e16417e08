"""The rewritten model with some regions restored from the original."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bisect_ort.graph.cut import without_idle_nodes
from bisect_ort.graph.feeding import as_given, given_name, reading_given, returning_given
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.kinds.rewrite.splice import Splicer
from bisect_ort.method.candidates import Candidate, apart_from, values_given_by
from bisect_ort.method.proof import Change, Healed, Healer, unchanged
from bisect_ort.probe import Observation, Ports, Problem, RunValues, Session


@dataclass
class RegionHealer(Healer):
    alignment: Alignment
    regions: dict[Candidate, list[Region]] = field(default_factory=dict)

    @property
    def ports(self) -> Ports:
        assert self.problem.suspect.ports
        return self.problem.suspect.ports

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        if not candidates:
            return Healed.of(self.oracle.observe(self.problem))
        restored = self.regions_of(candidates)
        return Healed.of(self.observe(change(self.mixed(restored)), restored))

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> Observation | None:
        """The tested regions are not restored, and their own results are fed in, in place of their nodes."""
        restored = self.regions_of(apart_from(kept, tested))
        values = self.results_of(self.regions_of(tested), restored) if in_place else values_given_by(tested)
        return self.observe(_with_given(self.mixed(restored), values), restored) if values else None

    def regions_of(self, candidates: Iterable[Candidate]) -> list[Region]:
        return [region for candidate in candidates for region in self.regions[candidate]]

    def mixed(self, restored: Collection[Region]) -> Problem:
        """The suspect runs the rewritten model with these regions as in the original."""
        ports = self.splicer.restoring(restored)
        return self.problem.with_suspect(graph=ports.rewritten, ports=ports)

    def with_restored(self, restored: Collection[Region], runs: Collection[int] | None = None) -> Observation:
        mixed = self.mixed(restored)
        return self.observe(mixed if runs is None else mixed.only(runs), restored)

    def observe(self, mixed: Problem, restored: Collection[Region]) -> Observation:
        """A probe is logged with the nodes that were restored, since the others have no place in the original."""
        probes = len(self.oracle.log)
        seen = self.oracle.observe(mixed, expected=self.oracle.expected(self.problem))
        for entry in self.oracle.log[probes:]:
            entry.nodes = [node for region in restored for node in region.original]
        return seen

    def results_of(self, regions: Collection[Region], restored: Collection[Region]) -> RunValues:
        """What these regions hand on to the rest of the mixed model."""
        # The values of a body can be neither returned nor fed in.
        if not set(self.alignment.pairing.regions).issuperset(regions):
            return {}
        ports = self.splicer.restoring(restored)
        graph = ports.rewritten
        results = graph.results(self._own_nodes(regions) & graph.nodes.keys())
        # In a loop, feeding that in would reset the state.
        if not results or self.problem.session.loop:
            return {}
        exposing = graph.exposing(results)
        feeds = {run: ports.feed(self.oracle.store, feed) for run, feed in self.problem.runs.items()}
        found = {}
        for run, values in self.oracle.run(self.problem.suspect.of(exposing), Session(feeds)).outputs.items():
            found[run] = {name: values[name] for name in results if name in values}
        return found

    @cached_property
    def splicer(self) -> Splicer:
        return Splicer(self.alignment, self.ports)

    def _own_nodes(self, regions: Collection[Region]) -> set[str]:
        """Of the rewritten model, with the conversions of their results."""
        nodes: set[str] = set()
        for region in regions:
            nodes.update(region.rewritten, *map(self.alignment.pairing.conversions.nodes_after, region.made))
        return nodes


def _with_given(mixed: Problem, values: RunValues) -> Problem:
    """In the runs that have all `values`, with inputs in place of the nodes that compute them."""
    graph, ports = mixed.suspect.graph, mixed.suspect.ports
    assert ports
    all_names = {name for feed in values.values() for name in feed}
    names = sorted(all_names & graph.producer.keys())
    given = {run: {name: feed[name] for name in names} for run, feed in values.items() if feed.keys() == all_names}
    graph = reading_given(graph, given.values(), list(graph.proto.graph.output), "known")
    graph = without_idle_nodes(returning_given(graph, names))
    new_inputs = {name: name for name in map(given_name, names)}
    ports = replace(ports, rewritten=graph, inputs={**ports.inputs, **new_inputs})
    feeds = {run: {**mixed.runs[run], **as_given(feed)} for run, feed in given.items()}
    return replace(mixed.fed(feeds), criterion=mixed.criterion).with_suspect(graph=graph, ports=ports)
