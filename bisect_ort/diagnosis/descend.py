"""The bodies of a node at fault, each as a problem of its own whose runs are its iterations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisect_ort.diagnosis.problem import Problem
from bisect_ort.diagnosis.scene import Scene, Trial
from bisect_ort.graph.lift import iterations, lift
from bisect_ort.graph.protos import bodies, captured_by
from bisect_ort.tensors.store import Feed

MOST_ITERATIONS = 2000


@dataclass(frozen=True)
class Body:
    """`iterations` gives the iteration that each run stands for, and is empty for a branch of an If.

    A body that is not `taken` can fail to load, but nothing that it computes counts.
    """

    problem: Problem
    iterations: tuple[int, ...]
    taken: bool


def bodies_of(scene: Scene, trial: Trial) -> Iterator[Body]:
    (name,) = trial.plan.nodes
    outer = scene.problem_of(replace(trial.plan, padded=frozenset()))
    node = outer.graph.nodes[name]
    for role, body in bodies(node).items():
        feeds: list[Feed] = []
        numbers: list[int] = []
        graph = None
        for feed in outer.runs.values():
            if (first := next(iterations(outer.graph, node, role, body, feed, scene.store), None)) is not None:
                graph = graph or lift(outer.graph, body, first)
                steps = iterations(outer.graph, node, role, body, feed, scene.store)
                found = scene.oracle.iterate(outer.reference, graph, steps, MOST_ITERATIONS)
                feeds += found
                numbers += range(len(found))
        taken = bool(feeds)
        if not taken and node.op_type == "If":
            feeds = [{v: feed[v] for v in captured_by(body) if v in feed} for feed in outer.runs.values()]
        problem = replace(outer, graph=graph or lift(outer.graph, body, {}), runs=dict(enumerate(feeds)))
        yield Body(problem, () if node.op_type == "If" else tuple(numbers), taken)
