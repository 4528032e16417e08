"""From the user's model to one that can be cut: sorted, each node named uniquely, local functions written out."""

from collections.abc import Sequence
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels, Node, Scope
from bisect_ort.graph.ort_format import is_outline
from bisect_ort.graph.protos import bodies, keep_only, reads, walk

_DEEPEST = 200


def prepare(model: ModelProto, file: Path | None, inline: bool) -> tuple[Graph, Labels]:
    """`file` holds `model`, and stays the graph's file if nothing had to change."""
    copy = deepcopy(model)
    namer = _Namer(copy, inline)
    namer.visit(copy.graph, ())
    if inline:
        imported = {entry.domain for entry in copy.opset_import}
        needed = {entry.domain: entry for function in model.functions for entry in function.opset_import}
        copy.opset_import.extend(entry for domain, entry in needed.items() if domain not in imported)
        del copy.functions[:]
    return Graph(copy, None if namer.changed and not is_outline(model) else file), namer.labels


class _Namer:
    def __init__(self, model: ModelProto, inline: bool) -> None:
        self.labels: dict[str, Node] = {}
        self.changed = False
        self._model, self._inline = model, inline
        self._reserved = {node.name for node in walk(model.graph.node)}
        self._given: set[str] = set()
        self._calls = 0

    def visit(self, graph: GraphProto, scope: tuple[Scope, ...]) -> None:
        nodes = self._expand(graph.node, scope)
        if self.changed:
            keep_only(graph.node, nodes)

    def _expand(self, nodes: Sequence[NodeProto], scope: tuple[Scope, ...]) -> list[NodeProto]:
        if len(scope) > _DEEPEST:
            raise BisectError("The model's functions call one another without end. Export it again.")
        expanded, order = [], sorted_order(nodes)
        self.changed |= order != sorted(order)
        for index in order:
            node = nodes[index]
            name = node.name
            if self._inline and (function := function_of(self._model, node)):
                self.changed = True
                self._calls += 1
                inner = instantiate(function, node, f"call{self._calls}/")
                expanded += self._expand(inner, (*scope, Scope(name, node.op_type, index, function.name)))
                continue
            if node.op_type != "Constant" or name:
                self._name(node)
            if node.op_type != "Constant":
                self.labels[node.name] = Node(name, node.op_type, scope, index, len(self.labels))
            for role, body in bodies(node).items():
                self.visit(body, (*scope, Scope(name, node.op_type, index, role)))
            expanded.append(node)
        return expanded

    def _name(self, node: NodeProto) -> None:
        if not node.name or node.name in self._given:
            self.changed = True
            node.name = f"{node.op_type}_{len(self._given)}"
            while node.name in self._reserved:
                node.name += "_"
            self._reserved.add(node.name)
        self._given.add(node.name)


def sorted_order(nodes: Sequence[NodeProto]) -> list[int]:
    """The indices of the nodes, each after those that it reads."""
    producer = {value: index for index, node in enumerate(nodes) for value in node.output}
    sources = [[producer[value] for value in reads(node) if value in producer] for node in nodes]
    if all(source < index for index, found in enumerate(sources) for source in found):
        return list(range(len(nodes)))
    try:
        return list(TopologicalSorter(dict(enumerate(sources))).static_order())
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise BisectError(f"The graph has a cycle through {node.name or node.op_type}. Export it again.") from None


def function_of(model: ModelProto, call: NodeProto) -> FunctionProto | None:
    wanted = (call.domain, call.op_type, call.overload)
    return next((found for found in model.functions if (found.domain, found.name, found.overload) == wanted), None)


def instantiate(function: FunctionProto, call: NodeProto, prefix: str) -> list[NodeProto]:
    """Nodes that do what `call` does, in the function's order. Their own values get the `prefix`."""
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.input, strict=False))
    passed_through = []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and formal in names:
            passed_through.append(helper.make_node("Identity", [names[formal]], [actual]))
        elif actual:
            names[formal] = actual

    def actual_name(name: str) -> str:
        return names.get(name, prefix + name)

    copy = FunctionProto(node=function.node)
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in list(walk(copy.node)):
        node.input[:] = map(actual_name, list(node.input))
        node.output[:] = map(actual_name, list(node.output))
        for body in bodies(node).values():
            for values in (body.input, body.output, body.value_info, body.initializer):
                for value in values:
                    value.name = actual_name(value.name)
        for attribute in [found for found in node.attribute if found.ref_attr_name]:
            if attribute.ref_attr_name in arguments:
                name = attribute.name
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return [*copy.node, *passed_through]
