"""The model of each side, which nodes of one stand for which of the other, and cuts of both."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from bisect_ort.costs.bench import Pair, Subject
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.kinds.rewrite.search import aligned
from bisect_ort.probe import CutSpec, Deployment, LoadedModel, Oracle, Problem, TracedModel
from bisect_ort.targets.stopwatch import NotMeasured

REFERENCE, SUSPECT = 0, 1
# A side, and the name of a node in its model.
Place = tuple[int, str]


@dataclass(frozen=True)
class Part:
    """Nodes of the reference's model, and those that do their work in the suspect's."""

    original: frozenset[str]
    suspect: frozenset[str]

    def on(self, side: int) -> frozenset[str]:
        return self.suspect if side == SUSPECT else self.original


def together(parts: Collection[Part]) -> Part:
    return Part(
        frozenset(node for part in parts for node in part.original),
        frozenset(node for part in parts for node in part.suspect),
    )


class Sides:
    """`problem` has plain runs. `models` are the user's, on the reference and on the suspect."""

    def __init__(self, oracle: Oracle, problem: Problem, models: tuple[LoadedModel, LoadedModel]) -> None:
        self.oracle, self.problem, self.models = oracle, problem, models
        self.graphs = problem.reference.graph, problem.suspect.graph
        self.can_be_cut = all(graph.can_be_cut for graph in self.graphs)

    @cached_property
    def whole(self) -> Pair:
        """From the user's own files."""
        reference = replace(self.problem.reference, file=self.models[REFERENCE].file)
        suspect = replace(self.problem.suspect, file=self.models[SUSPECT].file)
        return self.subject(reference, self.problem), self.subject(suspect, self.problem)

    @cached_property
    def alignment(self) -> Alignment:
        """Only for two models."""
        return aligned(self.oracle, self.problem, min(self.problem.runs))

    @cached_property
    def traced(self) -> tuple[TracedModel, TracedModel]:
        original = TracedModel(self.oracle, self.problem.of(self.problem.graph))
        if not self.problem.has_two_models:
            return original, original
        feeds = dict(zip(self.problem.runs, self.whole[SUSPECT].feeds, strict=True))
        rewritten = replace(self.problem, reference=self.problem.suspect).of(self.graphs[SUSPECT], feeds)
        return original, TracedModel(self.oracle, rewritten)

    def subject(self, deployment: Deployment, problem: Problem) -> Subject:
        feeds = list(problem.runs.values())
        if deployment.ports:
            feeds = [deployment.ports.feed(self.oracle.store, feed) for feed in feeds]
        file = deployment.file or self.oracle.file_of(deployment.graph)
        return Subject(deployment, file, feeds, len(deployment.graph.nodes))

    def pair_of(self, problem: Problem) -> Pair:
        return self.subject(problem.reference, problem), self.subject(problem.suspect, problem)

    def cut_problem(self, side: int, nodes: frozenset[str]) -> Problem:
        problem = self.traced[side].problem_of(CutSpec(nodes, tuple(self.problem.runs)))
        if len(problem.runs) < len(self.problem.runs):
            raise NotMeasured("What some nodes read could not be traced.")
        return problem

    def cut(self, part: Part) -> Pair:
        """On each side its own nodes, which read what they read in the model."""
        original, suspect = self.cut_problem(REFERENCE, part.original), self.cut_problem(SUSPECT, part.suspect)
        return self.subject(original.reference, original), self.subject(suspect.suspect, suspect)

    def all_but(self, part: Part) -> Part:
        original, suspect = (frozenset(graph.nodes) for graph in self.graphs)
        return Part(original - part.original, suspect - part.suspect)

    def with_neighbours(self, part: Part) -> Part:
        near = set(part.original)
        for node in part.original:
            near.update(self.graphs[REFERENCE].sources(node), self.graphs[REFERENCE].sinks(node))
        return together([each for each in self.parts() if each.original & near])

    def parts(self, fused: Iterable[tuple[Place, Place]] = ()) -> list[Part]:
        """The finest that keep counterparts together, and nodes that are `fused`. In the order of the original."""
        groups = {(side, node): {(side, node)} for side in (REFERENCE, SUSPECT) for node in self.graphs[side].nodes}

        def join(one: Place, other: Place) -> None:
            small, large = sorted((groups[one], groups[other]), key=len)
            large |= small
            groups.update(dict.fromkeys(small, large))

        for one, other in (*self._counterparts(), *fused):
            join(one, other)
        # What only one model has, such as a conversion, goes with a neighbour.
        for side, graph in enumerate(self.graphs):
            for node in graph.nodes:
                neighbours = graph.sources(node) or graph.sinks(node)
                if neighbours and all(other == side for other, _ in groups[side, node]):
                    join((side, node), (side, neighbours[0]))
        parts = []
        for group in {id(group): group for group in groups.values()}.values():
            original, suspect = (frozenset(n for at, n in group if at == side) for side in (REFERENCE, SUSPECT))
            if original and suspect:
                parts.append(Part(original, suspect))
        return parts

    def _counterparts(self) -> list[tuple[Place, Place]]:
        if not self.problem.has_two_models:
            return [((REFERENCE, node), (SUSPECT, node)) for node in self.problem.graph.nodes]
        # A node that several regions share belongs to the first, or else a model of any size could become one part.
        leaders: dict[Place, Place] = {}
        for region in self.alignment.pairing.regions:
            for side in (REFERENCE, SUSPECT):
                for node, leader in self._leaders_in(region, side).items():
                    leaders.setdefault((side, node), (REFERENCE, leader))
        return list(leaders.items())

    def _leaders_in(self, region: Region, side: int) -> dict[str, str]:
        """For each node, the original's that it leads up to. A tensor with one name in both parts the region."""
        graph, original = self.graphs[side], self.graphs[REFERENCE]
        kept = {value for node in region.rewritten for value in self.graphs[SUSPECT].writes[node]}
        shared = {value: node for node in region.original for value in original.writes[node] if value in kept}
        leaders: dict[str, str] = {}
        for node in reversed(region.rewritten if side == SUSPECT else region.original):
            own = [shared[value] for value in graph.writes[node] if value in shared]
            later = [leaders[sink] for sink in graph.sinks(node) if sink in leaders]
            leaders[node] = [*own, *later, region.original[-1]][0]
        return leaders
