"""The real runtime with a fake clock: each operator costs what the test says."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

import onnx

from bisect_ort import TargetSpec, speed
from bisect_ort.costs import bench
from bisect_ort.targets.stopwatch import NotMeasured, Sample, Stopwatch

SLOW = TargetSpec("cpu", config={"planted": "1"})
_UNITS = {"run_seconds": 1e-3, "load_seconds": 1e-2, "peak_bytes": 1e7}


@dataclass
class Clock:
    """A node costs one unit, or what `heavy` says, and on the suspect `extra(node, graph)` more of the `cost`."""

    extra: Callable = lambda node, graph: 0
    cost: str = "run_seconds"
    heavy: str = ""
    overhead: float = 0
    noise: float = 0.02
    is_crowded: bool = False
    has_profile: bool = True
    is_suspect: Callable = lambda target: "planted" in target.settings.config

    def units(self, node, graph, target, cost):
        extra = self.extra(node, graph) if cost == self.cost and self.is_suspect(target) else 0
        return (20 if node.op_type == self.heavy else 1) + extra


@contextlib.contextmanager
def ticking(clock):
    chance = random.Random(0)

    class Planted(Stopwatch):
        def sample(self, model, feeds, fresh, keep_outputs=False):
            graph, costs = onnx.load(model, load_external_data=False).graph, {}
            for cost, unit in _UNITS.items():
                units = sum(clock.units(node, graph, self._target, cost) for node in graph.node)
                units += clock.overhead * (cost == clock.cost and clock.is_suspect(self._target))
                costs[cost] = units * unit * chance.lognormvariate(0, clock.noise)
            outputs = super().sample(model, feeds, False, True).outputs if keep_outputs else ()
            return Sample(**costs, is_crowded=clock.is_crowded, outputs=outputs)

        def profile(self, model, feeds):
            if not clock.has_profile:
                raise NotMeasured("compiled")
            graph, kernels = super().profile(model, feeds)
            seconds = {node.name: clock.units(node, graph, self._target, "run_seconds") / 1000 for node in graph.node}
            return graph, {name: replace(kernel, seconds=seconds[name]) for name, kernel in kernels.items()}

    spent = property(lambda self: self.samples / 1000)
    with mock.patch.object(bench, "Stopwatch", Planted), mock.patch.object(bench.Bench, "spent", spent):
        yield


def speed_with(clock, model, inputs, **options):
    with ticking(clock):
        return speed(model, inputs, **{"suspect": SLOW, "quick": True, **options})


def on(operator, units):
    return lambda node, graph: units * (node.op_type == operator)


def named(diagnosis):
    groups = (group for finding in diagnosis.findings for group in (finding.nodes, *finding.repeats))
    return sorted([node.name for node in group] for group in groups)
