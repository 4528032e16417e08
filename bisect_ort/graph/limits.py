"""Refuses a model that is damaged or beyond any real use, before time or memory is spent on it."""

import graphlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

from bisect_ort.errors import BisectError

MOST_NODES = 1_000_000
MOST_NESTING = 24
MOST_ELEMENTS = 1 << 36


def nodes_in(nodes: Iterable[NodeProto], depth: int = 0) -> Iterator[tuple[NodeProto, int]]:
    """Each node, those in bodies too, with how deep it lies."""
    for node in nodes:
        yield node, depth
        for body in _bodies(node):
            yield from nodes_in(body.node, depth + 1)


def stored_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    attributes = [attribute for node in _all_nodes(model) for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    for graph in _all_graphs(model):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def check_limits(model: onnx.ModelProto, path: Path) -> None:
    count, depth = _expanded_size(model, path)
    if count > MOST_NODES:
        raise BisectError(f"{path} has over {MOST_NODES:,} nodes, which is the limit. Pass a part of the model.")
    if depth > MOST_NESTING:
        raise BisectError(f"{path} nests graphs more than {MOST_NESTING} deep, which is the limit.")

    values = [value for graph in _all_graphs(model) for value in (*graph.input, *graph.output, *graph.value_info)]
    declared = [(tensor.name, tensor.data_type, list(tensor.dims)) for tensor in stored_tensors(model)]
    for value in values:
        tensor_type = value.type.tensor_type
        declared.append((value.name, tensor_type.elem_type, [dim.dim_value for dim in tensor_type.shape.dim]))
    names = [name for node in _all_nodes(model) for name in (node.name, node.op_type, *node.input, *node.output)]
    # protobuf hands over bytes where a name is not UTF-8.
    if not all(isinstance(name, str) for name in (*names, *(name for name, _, _ in declared))):
        raise BisectError(f"{path} is damaged: a name in it is not UTF-8. Export or download the model again.")
    known_types = {TensorProto.UNDEFINED, *helper.get_all_tensor_dtypes()}
    for name, element_type, dims in declared:
        if element_type not in known_types:
            raise BisectError(
                f"{path} gives {name} the type {element_type}, which onnx {onnx.__version__} does not know. "
                "Upgrade onnx; if that doesn't help, the file is damaged."
            )
        if math.prod(max(1, size) for size in dims) > MOST_ELEMENTS:
            raise BisectError(
                f"{path} declares {name} as {dims}, beyond the limit of {MOST_ELEMENTS:,} values a tensor."
            )


def _expanded_size(model: onnx.ModelProto, path: Path) -> tuple[int, int]:
    """The count of nodes and the depth, with each call of a local function standing for its body."""
    bodies = {(f.domain, f.name, f.overload): list(nodes_in(f.node)) for f in model.functions}
    sizes: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Iterable[tuple[NodeProto, int]]) -> tuple[int, int]:
        count = deepest = 0
        for node, depth in nodes:
            inner_count, inner_depth = sizes.get(_callee(node), (0, -1))
            count, deepest = count + 1 + inner_count, max(deepest, depth + 1 + inner_depth)
        return count, deepest

    calls = {key: {_callee(node) for node, _ in nodes} & bodies.keys() for key, nodes in bodies.items()}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = measure(bodies[key])
    except graphlib.CycleError as error:
        raise BisectError(
            f"{path} has a function that calls itself, which ONNX forbids: {error.args[1][0][1]}."
        ) from error
    return measure(nodes_in(model.graph.node))


def _callee(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _bodies(node: NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _all_nodes(model: onnx.ModelProto) -> Iterator[NodeProto]:
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from (node for node, _ in nodes_in(nodes))


def _all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(body for node in _all_nodes(model) for body in _bodies(node))]
