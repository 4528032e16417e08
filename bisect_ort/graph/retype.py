"""The same computation in a wider type."""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies, renamed, stored_tensors, walk
from bisect_ort.graph.shapes import infer_types

# Their result depends on the type itself, not only on the values.
_TYPE_BOUND = ("BitCast", "BitShift", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear")


def widen(graph: Graph, chosen: Callable[[NodeProto], bool], wider: Mapping[int, int]) -> Graph:
    """Cast the inputs of the chosen nodes to the `wider` types, and their results back."""
    types = {name: known.tensor_type.elem_type for name, known in infer_types(graph).items()}
    nodes = []
    for name, node in graph.nodes.items():
        inputs = {value: f"{name}_wide_{value}" for value in graph.reads[name] if types.get(value) in wider}
        if not (inputs and chosen(node)) or bodies(node) or node.op_type in _TYPE_BOUND:
            nodes.append(node)
            continue
        outputs = {value: f"{name}_wide_{value}" for value in graph.writes[name] if types.get(value) in wider}
        nodes += [helper.make_node("Cast", [old], [new], new, to=wider[types[old]]) for old, new in inputs.items()]
        nodes.append(renamed(node, inputs, outputs))
        nodes += [helper.make_node("Cast", [new], [old], new, to=types[old]) for old, new in outputs.items()]
    return graph.rebuilt(nodes, [graph.declared[value] for value in graph.inputs], list(graph.proto.graph.output))


def in_float64(model: ModelProto) -> ModelProto:
    """For an evaluator that follows the types of its inputs. `model` must hold its weights itself."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for tensor in stored_tensors(copy.graph):
        if tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    for node in walk(copy.graph.node):
        for found in node.attribute:
            if found.name in ("to", "dtype") and found.i in (TensorProto.FLOAT, TensorProto.FLOAT16):
                found.i = TensorProto.DOUBLE
    return copy
