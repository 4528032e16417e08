"""What a runtime knows of a model before it runs it: types, shapes, and the values that it can fold."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnx import TensorProto, TypeProto, ValueInfoProto, helper, shape_inference
from onnx.checker import ValidationError

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies
from bisect_ort.tensors.store import Tensor, Value, tensors_in, type_name

# The dimensions that a cut declares: those the whole model knew, all of them, or none.
Shapes: TypeAlias = Literal["known", "static", "dynamic"]

_MOST_ROUNDS = 30


@dataclass(frozen=True)
class Knowledge:
    types: Mapping[str, TypeProto]
    folded: frozenset[str] = frozenset()


def infer_types(graph: Graph) -> dict[str, TypeProto]:
    try:
        body = shape_inference.infer_shapes(graph.serialized, data_prop=True).graph
    except (shape_inference.InferenceError, ValidationError):
        body = graph.proto.graph
    types = {value.name: value.type for value in (*body.value_info, *body.output, *body.input)}
    # Inference makes up names for sizes, which no runtime would know, and which differ from one call to the next.
    own = {size.dim_param for value in graph.declared.values() for size in value.type.tensor_type.shape.dim}
    for known in types.values():
        for size in known.tensor_type.shape.dim:
            if size.dim_param.startswith("unk__") and size.dim_param not in own:
                size.Clear()
    for value in graph.constants:
        if (tensor := graph.constant(value)) is not None:
            types[value] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return types


def fold(graph: Graph, fixed_value: Callable[[str], TensorProto | None]) -> Knowledge:
    """Fold and infer in turn, as runtimes do. `fixed_value` gives a value that was the same in every run."""
    types = infer_types(graph)
    folded: dict[str, TensorProto] = {}
    rest = dict(graph.nodes)
    fixed = graph.constants.difference(graph.overridable)
    for _ in range(_MOST_ROUNDS):
        before = len(rest)
        for name, node in list(rest.items()):
            given = all(value in fixed or value in folded for value in graph.reads[name])
            measured = node.op_type == "Shape" and static_shape(types.get(node.input[0])) is not None
            # Runtimes keep the DequantizeLinear of a weight, to fuse it with its reader.
            if (given or measured) and not (bodies(node) or may_be_random(node) or node.op_type == "DequantizeLinear"):
                values = {value: tensor for value in graph.writes[name] if (tensor := fixed_value(value)) is not None}
                if len(values) == len(graph.writes[name]):
                    folded |= values
                    del rest[name]
        if len(rest) == before:
            break
        outputs = [graph.declared[value] for value in graph.outputs if value not in folded]
        types |= infer_types(graph.rebuilt(list(rest.values()), graph.declared_inputs, outputs, list(folded.values())))
    return Knowledge(types, frozenset(folded))


def static_shape(known: TypeProto | None) -> tuple[int, ...] | None:
    if known is None or not known.tensor_type.HasField("shape"):
        return None
    dims = known.tensor_type.shape.dim
    return tuple(dim.dim_value for dim in dims) if all(dim.HasField("dim_value") for dim in dims) else None


def declare(name: str, known: TypeProto | None, values: Sequence[Value], shapes: Shapes = "known") -> ValueInfoProto:
    """A declaration that admits all of `values`."""
    if known is not None and known.WhichOneof("value") not in ("tensor_type", None):
        return ValueInfoProto(name=name, type=known)
    tensors = [tensor for value in values for tensor in tensors_in(value)]
    if not tensors:
        return ValueInfoProto(name=name, type=known)
    if not isinstance(values[0], Tensor):
        return helper.make_tensor_sequence_value_info(name, tensors[0].type, None)
    if len({len(tensor.shape) for tensor in tensors}) > 1:
        return helper.make_tensor_value_info(name, tensors[0].type, None)
    sizes = [set(axis) for axis in zip(*(tensor.shape for tensor in tensors), strict=True)]
    dims = dimensions(known) if shapes == "known" else None
    if dims is None or len(dims) != len(sizes):
        dims = [min(seen) if shapes == "static" else None for seen in sizes]
    fitting = [None if isinstance(dim, int) and seen != {dim} else dim for dim, seen in zip(dims, sizes, strict=True)]
    return helper.make_tensor_value_info(name, tensors[0].type, fitting)


def dimensions(known: TypeProto | None) -> list[int | str | None] | None:
    if known is None or not known.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in known.tensor_type.shape.dim
    ]


def with_named_sizes(value: ValueInfoProto) -> ValueInfoProto:
    """Where TensorRT takes only a part of a graph, it refuses a size that has neither a value nor a name."""
    for axis, size in enumerate(value.type.tensor_type.shape.dim):
        if not size.WhichOneof("value"):
            size.dim_param = f"size_{zlib.crc32(value.name.encode())}_{axis}"
    return value


def describe_type(known: TypeProto | None) -> str:
    """As in `float32[batch, 3, ?]`."""
    if known is None or not known.tensor_type.elem_type:
        return (known.WhichOneof("value") or "").removesuffix("_type") if known else ""
    dims = dimensions(known)
    shape = "" if dims is None else f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"
    return type_name(known.tensor_type.elem_type) + shape
