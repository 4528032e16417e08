"""Refuses a model that is damaged or beyond any real use, before time or memory is spent on it."""

import graphlib
import math
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.contents import Contents

MOST_NODES = 1_000_000
MOST_NESTING = 24
MOST_ELEMENTS = 1 << 36


def check_limits(contents: Contents, path: Path) -> None:
    count, depth = _expanded_size(contents, path)
    if count > MOST_NODES:
        raise BisectError(f"{path} has over {MOST_NODES:,} nodes, which is the limit. Pass a part of the model.")
    if depth > MOST_NESTING:
        raise BisectError(f"{path} nests graphs more than {MOST_NESTING} deep, which is the limit.")

    values = [value for graph in contents.graphs for value in (*graph.input, *graph.output, *graph.value_info)]
    declared = [(tensor.name, tensor.data_type, list(tensor.dims)) for tensor in contents.tensors]
    for value in values:
        tensor_type = value.type.tensor_type
        declared.append((value.name, tensor_type.elem_type, [dim.dim_value for dim in tensor_type.shape.dim]))
    names = [name for node in contents.nodes() for name in (node.name, node.op_type, *node.input, *node.output)]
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


def _expanded_size(contents: Contents, path: Path) -> tuple[int, int]:
    """The count of nodes and the depth, with each call of a local function standing for its body."""
    bodies = contents.functions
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
    return measure(contents.main)


def _callee(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload
