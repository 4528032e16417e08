"""The same computation in a wider type."""

from collections.abc import Collection

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched, retyped
from bisect_ort.graph.protos import walk
from bisect_ort.graph.shapes import infer_types

# Computing in these and casting back gives what the narrow type would have given, up to rounding.
_WIDER: dict[int, int] = {TensorProto.BFLOAT16: TensorProto.FLOAT} | dict.fromkeys(
    (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16), TensorProto.INT32
)


def widen(graph: Graph, operators: Collection[str]) -> Graph:
    """The nodes of these operators compute bfloat16 and small integers in a wider type."""
    types = infer_types(graph)
    rewritten = {name: retyped(node, types, _WIDER) for name, node in graph.nodes.items() if node.op_type in operators}
    return patched(graph, {name: nodes for name, nodes in rewritten.items() if nodes})


def in_float64(model: ModelProto) -> ModelProto:
    """For an evaluator that follows the types of its inputs. `model` must hold its weights itself."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for tensor in Contents(copy).tensors:
        if tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    for node in walk(copy.graph.node):
        for found in node.attribute:
            if found.name in ("to", "dtype") and found.i in (TensorProto.FLOAT, TensorProto.FLOAT16):
                found.i = TensorProto.DOUBLE
    return copy
