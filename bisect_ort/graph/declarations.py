"""Patches that change what a model declares or stores, and none of its arithmetic."""

from collections.abc import Collection, Mapping
from copy import deepcopy

from onnx import GraphProto, TensorProto, ValueInfoProto

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import walk


def with_declared(graph: Graph, declarations: Mapping[str, ValueInfoProto]) -> Graph:
    """Each is for a value that a node makes, at any depth, and takes the place of one that has no rank."""
    model = deepcopy(graph.proto)
    for body in Contents(model).graphs:
        existing = {value.name: value for value in (*body.value_info, *body.output)}
        for name in (name for node in body.node for name in node.output if name in declarations):
            if name not in existing:
                body.value_info.append(declarations[name])
            elif not existing[name].type.tensor_type.HasField("shape"):
                existing[name].type.CopyFrom(declarations[name].type)
    return Graph(model)


def with_own_constants(graph: Graph, readers: Collection[str]) -> Graph:
    """Each of these nodes, at any depth, gets copies of the constants that it shares with another node."""
    model = deepcopy(graph.proto)
    contents = Contents(model)
    constants = dict(contents.constants())
    for name in graph.overridable:
        constants.pop(name, None)
    read = [name for node in walk(model.graph.node) for name in set(node.input)]
    for body in contents.graphs:
        for node in (node for node in body.node if node.name in readers):
            for index, name in enumerate(node.input):
                if name in constants and read.count(name) > 1:
                    node.input[index] = _copy_into(body, constants[name], f"{node.name}_own_{index}")
    return Graph(model)


def _copy_into(body: GraphProto, tensor: TensorProto, name: str) -> str:
    body.initializer.append(tensor)
    body.initializer[-1].name = name
    return name


def with_distinct_sizes(graph: Graph, sizes: Mapping[str, list[tuple[int, ...]]]) -> Graph:
    """Axes that share a name get different ones if their `sizes`, which are a tensor's shape in each run, differ.

    An axis whose size is not known gets a name of its own.
    """
    model = deepcopy(graph.proto)
    meanings: dict[str, list[object]] = {}
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        dims, shapes = value.type.tensor_type.shape.dim, sizes.get(value.name, [])
        for axis, dim in enumerate(dims):
            if dim.dim_param:
                meaning = [shape[axis] for shape in shapes if len(shape) == len(dims)] or (value.name, axis)
                known = meanings.setdefault(dim.dim_param, [])
                known += [meaning] * (meaning not in known)
                dim.dim_param += f"_{known.index(meaning)}" * (meaning != known[0])
    return Graph(model)
