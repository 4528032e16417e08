"""A whole loop, with some nodes computed by the reference in every step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.stages import Stage, in_stages
from bisect_ort.method.candidates import Candidate, nodes_of
from bisect_ort.method.proof import Change, Healed, Healer, unchanged
from bisect_ort.probe import Observation


@dataclass
class LoopHealer(Healer):
    """The model runs in stages, and the reference gets what the suspect gives those nodes.

    Values from its trace would put the state right, and so cure the loop at any node. `traced` has a few steps.
    """

    always_healed: Sequence[Candidate] = ()

    def heal(self, candidates: Sequence[Candidate], change: Change = unchanged) -> Healed:
        nodes = nodes_of([*self.always_healed, *candidates])
        return Healed.of(self._observe(nodes, nodes, change))

    def control(self, tested: Sequence[Candidate], kept: Sequence[Candidate], in_place: bool) -> Observation:
        """The model is split in the same way, and the suspect computes the tested nodes in their stages."""
        nodes = nodes_of([*self.always_healed, *kept])
        return self._observe(nodes, nodes - nodes_of(tested), unchanged)

    def _observe(self, apart: Collection[str], healed: Collection[str], change: Change) -> Observation:
        whole, problem = self.problem, change(self.problem)
        if apart and not problem.suspect.stages:
            stages = self._stages(problem.suspect.graph, apart, healed)
            problem = problem.with_suspect(stages=tuple(stages), stand_in=whole.reference)
        return self.oracle.observe(problem, expected=self.oracle.expected(whole), by=whole.criterion)

    def _stages(self, graph: Graph, apart: Collection[str], healed: Collection[str]) -> list[Stage]:
        known, traces, store = self.traced.known, self.traced.trace.values.values(), self.traced.store
        stages = []
        for stage in in_stages(graph, apart, known, traces, store):
            stages += in_stages(stage.graph, healed, known, traces, store) if stage.on_cpu else [stage]
        return stages
