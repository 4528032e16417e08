"""Taking nodes out of an If."""

from collections import Counter
from collections.abc import Mapping

from onnx import NodeProto, helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched
from bisect_ort.graph.protos import bodies, defined_in, renamed, walk, writes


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
