"""Shrinking inside an If, Loop or Scan: a node of a body gives way to one of its inputs, or to its traced result."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, helper

from bisect_ort.graph.cut import without_unread
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies, keep_only, reads, renamed, walk, writes
from bisect_ort.graph.shapes import declare
from bisect_ort.probe import Oracle, TracedModel
from bisect_ort.probe.bodies import traced_bodies
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.reducer import Reducer
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.store import Tensor, describe

# This pass has a budget of its own, since a body can be most of a model.
_BUDGET = 400
# A traced result, and an input of its node that has the same type and shape, if there is one.
_Result: TypeAlias = tuple[Tensor, str | None]


def shrink_inside(oracle: Oracle, reducer: Reducer) -> None:
    """A level at a time, from the outermost bodies inwards."""
    level = [node.name for node in reducer.best.problem.graph.nodes.values() if bodies(node)]
    if not level:
        return
    budget, reducer.budget = reducer.budget, _BUDGET
    results = _traced_results(oracle, reducer.best)
    for name in level:
        outputs = range(len(reducer.best.problem.graph.nodes[name].output))
        reducer.first(_with_one_output(reducer.best, name, index) for index in dict.fromkeys([outputs[0], outputs[-1]]))
    while level:
        _drop_nodes(reducer, [node.name for node in _inside(reducer.best, level) if node.name in results], results)
        level = [node.name for node in _inside(reducer.best, level) if bodies(node)]
    reducer.budget = budget


def _drop_nodes(reducer: Reducer, nodes: list[str], results: Mapping[str, list[_Result]]) -> None:
    start, answers = reducer.best, dict[bytes, Answer]()

    def ask(kept: list[str]) -> Answer:
        candidate = _hollowed(start, {name: results[name] for name in nodes if name not in kept})
        # Nodes that nothing reads any more go too, so many sets give the same model.
        key = candidate.problem.graph.serialized
        if key not in answers:
            answers[key] = "same" if key == reducer.best.problem.graph.serialized else reducer.offer(candidate)
        return answers[key]

    if nodes and ask([]) != "same":
        minimal(nodes, ask)


def _inside(case: TestCase, enclosing: Collection[str]) -> list[NodeProto]:
    outer = (node for node in walk(case.problem.graph.proto.graph.node) if node.name in enclosing)
    return [inner for node in outer for body in bodies(node).values() for inner in body.node]


def _traced_results(oracle: Oracle, case: TestCase) -> dict[str, list[_Result]]:
    """Of each node in a body whose results are tensors, from the first time that it runs."""
    found = {}
    for _, _, inside in traced_bodies(TracedModel(oracle, case.problem), only_taken=False):
        for values in list(inside.trace.values.values())[:1]:
            for name, made in inside.graph.writes.items():
                tensors = [tensor for value in made if isinstance(tensor := values.get(value), Tensor)]
                if len(tensors) == len(made):
                    alike = {describe(values[v]): v for v in reversed(inside.graph.nodes[name].input) if v in values}
                    found[name] = [(tensor, alike.get(describe(tensor))) for tensor in tensors]
    return found


def _with_one_output(case: TestCase, name: str, index: int) -> TestCase | None:
    graph = case.problem.graph
    if graph.nodes[name].op_type != "If" or graph.sinks(name) or len(graph.nodes[name].output) == 1:
        return None
    model = case.model()
    node = next(node for node in model.graph.node if node.name == name)
    gone = set(node.output) - {node.output[index]}
    for outputs in (node.output, *(body.output for body in bodies(node).values())):
        del outputs[index + 1 :], outputs[:index]
    for at in reversed([at for at, value in enumerate(model.graph.output) if value.name in gone]):
        del model.graph.output[at]
    return _hollowed(case.with_model(model), {})


def _hollowed(case: TestCase, dropped: Mapping[str, list[_Result]]) -> TestCase:
    """Without the `dropped` nodes, and without all that is then of no use."""
    model, given = case.model(), dict[str, Tensor]()

    def visit(node: NodeProto) -> None:
        for body in bodies(node).values():
            if node.op_type == "Loop" and any(inner.name in dropped for inner in body.node):
                _end_after_one_trip(body, given, case.store.put(np.array(False)))
            for inner in body.node:
                visit(inner)
            _replace_dropped(body, dropped, given)
            _drop_unused(body)

    for node in model.graph.node:
        visit(node)
    model.graph.input.extend(declare(name, None, [tensor], "static") for name, tensor in given.items())
    smaller = without_unread(Graph(model))
    runs = {run: smaller.feed_from({**feed, **given}) for run, feed in case.problem.runs.items()}
    return replace(case, problem=case.problem.of(smaller, runs))


def _replace_dropped(body: GraphProto, dropped: Mapping[str, list[_Result]], given: dict[str, Tensor]) -> None:
    names: dict[str, str] = {}
    nodes = []
    for node in body.node:
        if node.name not in dropped:
            nodes.append(renamed(node, names, {}))
            continue
        for number, (value, (tensor, alike)) in enumerate(zip(writes(node), dropped[node.name], strict=True)):
            if alike and alike in node.input:
                names[value] = names.get(alike, alike)
            else:
                names[value] = f"{node.name}_given_{number}"
                given[names[value]] = tensor
            # A body must make its outputs itself. The other copies go as unused.
            nodes.append(helper.make_node("Identity", [names[value]], [value], f"{node.name}_copy_{number}"))
    keep_only(body.node, nodes)


def _end_after_one_trip(body: GraphProto, given: dict[str, Tensor], no: Tensor) -> None:
    """Unless the condition is only passed on, a Loop whose state no longer changes might never end."""
    condition, copies = body.output[0].name, (node for node in body.node if node.op_type == "Identity")
    if body.input[1].name not in (condition, *(node.input[0] for node in copies if node.output[0] == condition)):
        name = f"{condition}_never_0"
        given[name], body.output[0].name = no, f"{name}_copy"
        body.node.append(helper.make_node("Identity", [name], [f"{name}_copy"], f"{name}_copy"))


def _drop_unused(body: GraphProto) -> None:
    needed, nodes = {value.name for value in body.output}, []
    for node in reversed(body.node):
        if not needed.isdisjoint(node.output):
            needed.update(reads(node))
            nodes.append(node)
    made = {value for node in nodes for value in node.output}
    keep_only(body.node, nodes[::-1])
    keep_only(body.initializer, [tensor for tensor in body.initializer if tensor.name in needed])
    keep_only(body.value_info, [value for value in body.value_info if value.name in made])
