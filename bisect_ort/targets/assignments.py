"""Where a session's record of assignments does not tell all, so that its profile is needed too."""

from onnx import ModelProto, TensorProto

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph

# These have a record, which lacks the float16 nodes that the CPU will compute in float32.
_WITHOUT_WIDENED_NODES = range(24, 27)


def record_may_lack_nodes(minor: int, graph: Graph) -> bool:
    return minor in _WITHOUT_WIDENED_NODES and _holds_float16(graph.proto)


def _holds_float16(model: ModelProto) -> bool:
    contents = Contents(model)
    types = [value.type.tensor_type.elem_type for value in model.graph.input]
    types += [tensor.data_type for tensor in contents.tensors]
    types += [each.i for node in contents.nodes() for each in node.attribute if each.name in ("to", "dtype")]
    return TensorProto.FLOAT16 in types
