"""Putting some nodes of a graph into an If, a Loop or a Scan that changes none of their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.prepare import instantiate
from bisect_ort.graph.protos import walk
from bisect_ort.graph.shapes import infer_types

# A fault may need what the first iteration leaves behind.
_TRIPS = 2
# It ends the names of the copies that never run.
IN_OTHER_BRANCH = "_again_0"


@dataclass(frozen=True)
class Enclosure:
    """The `nodes` stand at the top of a graph, and must run inside a node of this `name` and `op_type`."""

    name: str
    nodes: frozenset[str]
    op_type: str = "If"


class _Around(NamedTuple):
    """The nodes that stand for the members, and the input that keeps a runtime from folding them."""

    nodes: list[NodeProto]
    switch: TensorProto


@dataclass(frozen=True)
class _Members:
    graph: Graph
    names: Sequence[str]
    results: Sequence[str]
    types: Mapping[str, TypeProto]

    def copied(self, prefix: str) -> list[NodeProto]:
        """As a call's values do, each body's get names of their own."""
        needs = self.graph.needs(self.names)
        inside = FunctionProto(node=[self.graph.nodes[name] for name in self.names], input=needs)
        return instantiate(inside, NodeProto(input=needs), prefix)

    def declared(self, prefix: str, values: Sequence[str]) -> list[ValueInfoProto]:
        return [ValueInfoProto(name=prefix + value, type=self.types.get(value)) for value in values]

    def declared_inside(self, prefix: str) -> list[ValueInfoProto]:
        """A runtime plans its buffers by the shapes that the user's body declares."""
        made = {value for name in self.names for value in self.graph.writes[name]}.difference(self.results)
        stated = [value for value in self.graph.proto.graph.value_info if value.name in made]
        return [ValueInfoProto(name=prefix + value.name, type=value.type) for value in stated]


def enclosed(graph: Graph, enclosure: Enclosure) -> Graph:
    names = enclosure.nodes.intersection(graph.nodes)
    if not names:
        return graph
    later = graph.descendants(names)
    # A patch may have put nodes of its own between them.
    names |= later & graph.ancestors([value for name in names for value in graph.writes[name]], graph.nodes)
    results = graph.results(names) or list(graph.writes[graph.ordered(names)[-1]])
    members = _Members(graph, graph.ordered(names), results, infer_types(graph))
    around = _in_an_if(members, enclosure) if enclosure.op_type == "If" else _iterated(members, enclosure)
    before = [node for name, node in graph.nodes.items() if name not in names and name not in later]
    after = [graph.nodes[name] for name in graph.ordered(later - names)]
    nodes, switch = [*before, *around.nodes, *after], around.switch
    model = graph.rebuilt(nodes, graph.declared_inputs, list(graph.proto.graph.output), [switch]).proto
    # An initializer that is also an input needs no feed, and no runtime may fold it.
    if all(value.name != switch.name for value in model.graph.input):
        model.graph.input.append(helper.make_tensor_value_info(switch.name, switch.data_type, switch.dims))
    return Graph(model)


def _in_an_if(members: _Members, enclosure: Enclosure) -> _Around:
    """Both branches hold the nodes, so that they agree in every type and shape."""
    branches: dict[str, Any] = {}
    for role in ("then_branch", "else_branch"):
        nodes = members.copied(f"{role}_0/")
        for node in walk(nodes) if role == "else_branch" else ():
            node.name += IN_OTHER_BRANCH
        branches[role] = helper.make_graph(nodes, role, [], members.declared(f"{role}_0/", members.results))
    condition = f"{enclosure.name}_condition_0"
    node = helper.make_node("If", [condition], members.results, enclosure.name, **branches)
    return _Around([node], numpy_helper.from_array(np.array(True), condition))


def _iterated(members: _Members, enclosure: Enclosure) -> _Around:
    """Each iteration computes the same from the same values, and the results of the last are taken."""
    name, prefix = enclosure.name, f"{enclosure.name}_body_0/"
    nodes, outputs = members.copied(prefix), members.declared(prefix, members.results)
    count = helper.make_tensor_value_info(f"{prefix}count_0", TensorProto.INT64, [])
    inputs, stacked = [count], [f"{value}_stacked_0" for value in members.results]
    if enclosure.op_type == "Loop":
        going, goes_on = (helper.make_tensor_value_info(f"{prefix}go_{n}", TensorProto.BOOL, []) for n in range(2))
        nodes.append(helper.make_node("Identity", [going.name], [goes_on.name], goes_on.name))
        inputs, outputs = [count, going], [goes_on, *outputs]
    body = helper.make_graph(nodes, "body", inputs, outputs, value_info=members.declared_inside(prefix))
    trips, last, yes = f"{name}_trips_0", f"{name}_last_0", f"{name}_yes_0"
    around = [_constant(last, np.array(_TRIPS - 1))]
    if enclosure.op_type == "Loop":
        around += [_constant(yes, np.array(True)), helper.make_node("Loop", [trips, yes], stacked, name, body=body)]
        switch = np.array(_TRIPS)
    else:
        around.append(helper.make_node("Scan", [trips], stacked, name, body=body, num_scan_inputs=1))
        switch = np.arange(_TRIPS)
    for value, every in zip(members.results, stacked, strict=True):
        around.append(helper.make_node("Gather", [every, last], [value], f"{every}_last"))
    return _Around(around, numpy_helper.from_array(switch.astype(np.int64), trips))


def _constant(name: str, value: np.ndarray) -> NodeProto:
    return helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(value))
