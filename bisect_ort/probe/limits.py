"""How much difference rounding explains. docs/method.md gives the measurements behind the figures."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx import NodeProto, TensorProto

from bisect_ort.graph import operators
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute, bodies, walk
from bisect_ort.targets.target import Precision, coarsest
from bisect_ort.tensors.pair import Limit

NARROW: dict[int, Precision] = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}
FLOAT16_MAX = 65504.0

# The element type and the shape of a value, if it is a tensor.
Typed: TypeAlias = Callable[[str], tuple[int, tuple[int, ...]] | None]


@dataclass(frozen=True)
class Rounding:
    """The errors that a number format explains.

    `step` is what one operation may do to a value. An error of the outputs above `audit` starts the audit, and one
    above `outputs` must be explained. `node` and `group` are for one node and for several, on identical inputs.
    A sum of K terms may be off by `per_root_term` times the root of K, up to `group`.
    Values below `smallest` may be lost, and a curve such as Sigmoid may be off by `curve` whatever its value.
    """

    step: float
    audit: float
    outputs: float
    node: float
    group: float
    per_root_term: float
    bias: float
    smallest: float
    curve: float


WIDE = Rounding(1e-6, 5e-4, 5e-4, 1e-4, 5e-4, per_root_term=0, bias=2e-5, smallest=0, curve=1e-6)
HALF = Rounding(2e-3, 5e-3, 4e-2, 1e-2, 1e-1, per_root_term=2e-3, bias=1e-2, smallest=6.1e-5, curve=2e-3)
_ROUNDING: dict[Precision, Rounding] = {
    "float32": WIDE,
    "tf32": replace(HALF, node=2e-2, per_root_term=0, bias=2e-3, smallest=0),
    "float16": HALF,
    "bfloat16": replace(HALF, node=1e-1, bias=4e-2, smallest=0, curve=2e-2),
}
# A slice of a node's result is small by cancellation more often than one of the model's outputs.
_NODE_SLICE_LEEWAY = 4
# More than weights in float16 do to a region that computes in float32.
BEYOND_ROUNDED_WEIGHTS = Limit(HALF.node)


def rounding_of(precisions: Iterable[Precision]) -> Rounding:
    """That of the coarsest."""
    return _ROUNDING[coarsest(precisions)]


def precision_of(node: NodeProto, values: Iterable[str], typed: Typed, target: Precision) -> Precision:
    """What a node with these inputs and outputs may compute in, on a target that allows `target` for float32."""
    found = [NARROW[known[0]] for known in map(typed, values) if known and known[0] in NARROW]
    found += _types_made(node)
    inside = list(walk([node]))
    if target != "tf32" or any(each.op_type in operators.USING_TF32 for each in inside):
        found.append(target)
    if any(map(is_coarse, inside)):
        found.append("bfloat16")
    return coarsest(found)


def is_approximated(node: NodeProto, typed: Typed, operators: Collection[str]) -> bool:
    """Is it one of the `operators` that a target approximates? A Conv is only where Winograd's method is coarse."""
    if node.op_type not in operators:
        return False
    weights = typed(node.input[1]) if node.op_type == "Conv" else None
    return weights is None or weights[1][2:] == (5, 5)


def is_coarse(node: NodeProto) -> bool:
    """An attribute lets it compute in a narrower type than that of its tensors."""
    return bool(attribute(node, "accuracy_level", 0) > 1)


def node_limit(node: NodeProto, typed: Typed, rounding: Rounding) -> Limit:
    """For one node without bodies, on identical inputs."""
    rtol, bias = rounding.node, rounding.bias
    if rounding is WIDE:
        bias = bias if node.op_type in operators.ELEMENTWISE else rtol
    elif node.op_type not in operators.ELEMENTWISE:
        terms = terms_summed(node, typed)
        rtol = rounding.group if terms is None else min(max(rtol, rounding.per_root_term * terms**0.5), rounding.group)
    negligible_gap = rounding.curve if node.op_type in operators.CURVES else rounding.smallest
    return Limit(rtol, least_scale=negligible_gap / rounding.node, slice_leeway=_NODE_SLICE_LEEWAY, bias=bias)


def group_limit(rounding: Rounding) -> Limit:
    return Limit(rounding.group, least_scale=rounding.smallest / rounding.group, slice_leeway=_NODE_SLICE_LEEWAY)


def region_limit(nodes: int, is_narrow: bool) -> Limit:
    """For some nodes of one model against those that stand for them in another."""
    return Limit(HALF.group) if is_narrow else replace(group_limit(WIDE), rtol=WIDE.node if nodes == 1 else WIDE.group)


def terms_summed(node: NodeProto, typed: Typed) -> int | None:
    """At most how many terms go into one value of the result. None where that is not known."""
    operator = node.op_type
    if operator in operators.MOVING:
        return 1
    first, second, *_ = (*map(typed, node.input), None, None)
    result = typed(node.output[0])
    if not (first and result):
        return None
    shape = first[1]
    if operator in ("Conv", "ConvTranspose") and second:
        return math.prod(second[1]) // max(second[1][operator == "ConvTranspose"], 1)
    if operator in ("MatMul", "Gemm"):
        return shape[0 if attribute(node, "transA", 0) else -1]
    if operator in ("AveragePool", "LpPool"):
        return math.prod(attribute(node, "kernel_shape", ()))
    if operator in operators.REDUCING:
        return math.prod(shape) // max(math.prod(result[1]), 1)
    if operator in operators.NORMALIZING:
        # Without the attribute, the axis depends on the operator and the opset.
        return math.prod(shape[attribute(node, "axis", 1 if len(shape) > 1 else 0) :])
    return None


def narrowly_computed(graph: Graph) -> set[str]:
    """The values that went through arithmetic in a narrow type. A narrow input that is only cast did not."""
    typed = {value for value in graph.inputs if graph.declared[value].type.tensor_type.elem_type in NARROW}
    for value in graph.constants:
        tensor = graph.constant(value)
        if tensor is not None and tensor.data_type in NARROW:
            typed.add(value)
    rounded: set[str] = set()
    for name, node in graph.nodes.items():
        reads, writes = graph.reads[name], graph.writes[name]
        if _types_made(node) or (node.op_type != "Cast" and not typed.isdisjoint(reads)):
            typed.update(writes)
            rounded.update(writes)
        elif not rounded.isdisjoint(reads):
            rounded.update(writes)
    return rounded


def _types_made(node: NodeProto) -> list[Precision]:
    """The narrow types that the node or its bodies cast to or hold."""
    named = (found.i for inner in walk([node]) for found in inner.attribute if found.name in ("to", "dtype"))
    stored = (tensor.data_type for body in bodies(node).values() for tensor in Contents(body).tensors)
    return [NARROW[found] for found in (*named, *stored) if found in NARROW]
