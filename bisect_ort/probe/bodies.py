"""The bodies of an If, Loop or Scan as problems of their own, whose runs are their iterations."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.graph.lift import can_lift, iterations, lift
from bisect_ort.graph.protos import bodies, captured_by
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Problem
from bisect_ort.probe.stepwise import iterate
from bisect_ort.probe.traced_model import CutSpec, TracedModel
from bisect_ort.tensors.store import Feed

_MOST_ITERATIONS = 2000


@dataclass(frozen=True)
class Body:
    """`iterations` gives the iteration that each run stands for, and is empty for a branch of an If.

    A body that is not `taken` can fail to load, but nothing that it computes counts. It is `followed` if the reference
    got through every iteration.
    """

    role: str
    problem: Problem
    iterations: tuple[int, ...]
    taken: bool
    followed: bool


def bodies_of(traced: TracedModel, spec: CutSpec) -> Iterator[Body]:
    """Each body of the one node in `spec`, with the feeds that it gets on the reference."""
    (name,), oracle = spec.nodes, traced.oracle
    outer = traced.problem_of(spec)
    node = outer.graph.nodes[name]
    if can_lift(node, outer.graph.opset):
        for role in bodies(node):
            yield _body(oracle, outer, node, role)


def _body(oracle: Oracle, outer: Problem, node: NodeProto, role: str) -> Body:
    body = bodies(node)[role]
    feeds: list[Feed] = []
    numbers: list[int] = []
    lifted, followed = None, True
    for feed in outer.runs.values():
        first = next(iterations(outer.graph, node, role, body, feed, oracle.store), None)
        if first is None:
            continue
        lifted = lifted or lift(outer.graph, body, first)
        steps = iterations(outer.graph, node, role, body, feed, oracle.store)
        found = iterate(oracle, outer.reference.of(lifted), steps, _MOST_ITERATIONS)
        feeds += found
        numbers += range(len(found))
        followed &= 0 < len(found) < _MOST_ITERATIONS
    taken, is_branch = lifted is not None, node.op_type == "If"
    if is_branch and not taken:
        for feed in outer.runs.values():
            feeds.append({name: feed[name] for name in captured_by(body) if name in feed})
    problem = outer.of(lifted or lift(outer.graph, body, {}), dict(enumerate(feeds)))
    return Body(role, problem, () if is_branch else tuple(numbers), taken, followed)


def traced_bodies(traced: TracedModel, only_taken: bool) -> Iterator[tuple[str, Body, TracedModel]]:
    """The bodies at every depth, each after the name of its node and with a trace of its first runs."""
    for name, node in traced.graph.nodes.items():
        if not bodies(node):
            continue
        for body in bodies_of(traced, CutSpec(frozenset([name]), traced.runs)):
            if body.taken or not only_taken:
                runs = list(body.problem.runs)
                inside = TracedModel(traced.oracle, body.problem.only(runs[:1] if body.iterations else runs))
                yield name, body, inside
                yield from traced_bodies(inside, only_taken)
