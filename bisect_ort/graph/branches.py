"""Taking nodes out of an If, and putting them into one."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched
from bisect_ort.graph.prepare import instantiate
from bisect_ort.graph.protos import bodies, defined_in, renamed, walk, writes
from bisect_ort.graph.shapes import infer_types


@dataclass(frozen=True)
class Enclosure:
    """The `nodes` stand at the top of a graph, and must run inside an If of this `name`."""

    name: str
    nodes: frozenset[str]


def resolved(graph: Graph, taken: Mapping[str, str]) -> Graph:
    """A copy in which each named If, at any depth, has made way for the nodes of the branch that is `taken`."""
    for name in reversed([node.name for node in walk(graph.proto.graph.node) if node.name in taken]):
        contents = Contents(graph.proto)
        definitions = Counter(value for body in contents.graphs for value in defined_in(body))
        node = next(node for node in contents.nodes() if node.name == name)
        graph = patched(graph, {name: _nodes_of_branch(node, taken[name], definitions)})
    return graph


def _nodes_of_branch(node: NodeProto, role: str, definitions: Mapping[str, int]) -> list[NodeProto]:
    body = bodies(node)[role]
    stored = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in body.initializer]
    # Another body may use the same name for a value of its own.
    names = {value: f"{node.name}_branch_0_{value}" for value in defined_in(body) if definitions[value] > 1}
    unclaimed = {value for inner in body.node for value in writes(inner)}
    copies = []
    for number, (result, output) in enumerate(zip(body.output, node.output, strict=False)):
        if output and result.name in unclaimed:
            names[result.name] = output
            unclaimed.remove(result.name)
        elif output:
            source = names.get(result.name, result.name)
            copies.append(helper.make_node("Identity", [source], [output], f"{node.name}_result_{number}"))
    return [*(renamed(inner, names, names) for inner in (*stored, *body.node)), *copies]


def enclosed(graph: Graph, enclosure: Enclosure) -> Graph:
    """Both branches hold the nodes, so that they agree in every type and shape."""
    members = enclosure.nodes.intersection(graph.nodes)
    if not members:
        return graph
    later = graph.descendants(members)
    # A patch may have put nodes of its own between them.
    members |= later & graph.ancestors([value for name in members for value in graph.writes[name]], graph.nodes)
    results = graph.results(members) or list(graph.writes[graph.ordered(members)[-1]])
    needs, types = graph.needs(members), infer_types(graph)
    branches: dict[str, Any] = {}
    for role in ("then_branch", "else_branch"):
        inside = FunctionProto(node=[graph.nodes[name] for name in graph.ordered(members)], input=needs)
        # As a call's values do, each branch's get names of their own.
        nodes = instantiate(inside, NodeProto(input=needs), f"{role}_0/")
        for node in walk(nodes) if role == "else_branch" else ():
            node.name += "_again_0"
        outputs = [ValueInfoProto(name=f"{role}_0/{value}", type=types.get(value)) for value in results]
        branches[role] = helper.make_graph(nodes, role, [], outputs)
    # An initializer that is also an input needs no feed, and no runtime may fold it.
    condition = f"{enclosure.name}_condition_0"
    before = [node for name, node in graph.nodes.items() if name not in members and name not in later]
    after = [graph.nodes[name] for name in graph.ordered(later - members)]
    model = graph.rebuilt(
        [*before, helper.make_node("If", [condition], results, enclosure.name, **branches), *after],
        graph.declared_inputs,
        list(graph.proto.graph.output),
        [numpy_helper.from_array(np.array(True), condition)],
    ).proto
    if all(value.name != condition for value in model.graph.input):
        model.graph.input.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
    return Graph(model)
