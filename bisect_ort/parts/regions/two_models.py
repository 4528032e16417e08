"""A job with two models: its problem, and the parts to search."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.parts.regions.conversions import Conversions
from bisect_ort.parts.regions.region_parts import RegionParts
from bisect_ort.probe import (
    Criterion,
    LoadedModel,
    Observation,
    Oracle,
    Ports,
    Problem,
    TracedModel,
)
from bisect_ort.probe.metric import held_back
from bisect_ort.targets.target import Target, coarsest


@dataclass
class TwoModels:
    """The second model of a job, and what was found out about it. `on_cpu` starts a CPU, if neither side is one."""

    rewritten: LoadedModel
    on_cpu: Callable[[], Target]
    parts: RegionParts | None = None

    def problem(self, one_model: Problem) -> Problem:
        """The suspect runs the rewritten model."""
        graph, original = self.rewritten.graph, one_model.graph
        precision = coarsest([one_model.precision, "float16" if Conversions(graph, original).formats else "float32"])
        criterion = Criterion.of_model(original, one_model.criterion.tolerance, precision, rewritten=True)
        ports = Ports.of(graph, original)
        criterion = replace(criterion, judged=frozenset(ports.outputs.values()))
        return replace(one_model.with_suspect(graph=graph, ports=ports), criterion=criterion)

    def make_parts(self, oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult) -> RegionParts:
        partial.loaded, self.rewritten = partial.loaded.inlined(), self.rewritten.inlined()
        original, graph = partial.loaded.graph, self.rewritten.graph
        problem = problem.of(original).with_suspect(graph=graph, ports=Ports.of(graph, original))
        samples = len(partial.confirmed.inputs.samples) if partial.confirmed else 0
        runs = (each.run for each in seen.symptoms if each.run in problem.runs and each.run not in held_back(samples))
        run = next(runs, None) or min(seen.reference.outputs.keys() & problem.runs.keys())
        one_run = unrolled(oracle, problem.of(original), [run])
        self.parts = RegionParts(problem, TracedModel(oracle, one_run), partial, self.rewritten.labels, self.on_cpu)
        return self.parts
