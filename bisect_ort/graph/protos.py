"""Small operations on nodes that see through their bodies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto, defs, helper


def bodies(node: NodeProto) -> dict[str, GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH}


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Each node, followed by those in its bodies."""
    for node in nodes:
        yield node
        for body in bodies(node).values():
            yield from walk(body.node)


def count_nodes(nodes: Iterable[NodeProto]) -> int:
    """With those in their bodies, and without constants."""
    return sum(node.op_type != "Constant" for node in walk(nodes))


def defined_in(graph: GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    names.update(sparse.values.name for sparse in graph.sparse_initializer)
    return names.union(*(node.output for node in graph.node))


def captured_by(body: GraphProto) -> list[str]:
    used = [*(name for node in body.node for name in reads(node)), *(value.name for value in body.output)]
    own = defined_in(body)
    return [name for name in dict.fromkeys(used) if name not in own]


def reads(node: NodeProto) -> tuple[str, ...]:
    """The values that a node needs: its inputs, and what its bodies capture."""
    captured = (name for body in bodies(node).values() for name in captured_by(body))
    return tuple(dict.fromkeys(filter(None, (*node.input, *captured))))


def writes(node: NodeProto) -> tuple[str, ...]:
    return tuple(filter(None, node.output))


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def renamed(node: NodeProto, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> NodeProto:
    """A copy that reads and writes other values."""
    copy = deepcopy(node)
    _redirect(copy, inputs)
    copy.output[:] = [outputs.get(name, name) for name in node.output]
    return copy


def _redirect(node: NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for body in bodies(node).values():
        outer = {name: names[name] for name in captured_by(body) if name in names}
        for inner in body.node:
            _redirect(inner, outer)
        for value in body.output:
            value.name = outer.get(value.name, value.name)


def schema_of(node: NodeProto, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(node.op_type, opset, node.domain)
    except defs.SchemaError:
        return None


def keep_only(field: Any, kept: Sequence[Message]) -> None:
    """For a repeated field, which can't be assigned to."""
    del field[:]
    field.extend(kept)
