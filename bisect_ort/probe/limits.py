"""How much difference rounding explains. docs/method.md gives the measurements behind the figures."""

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

# The element type and the shape of a value, if it is a tensor.
Typed: TypeAlias = Callable[[str], tuple[int, tuple[int, ...]] | None]


@dataclass(frozen=True)
class Rounding:
    """What a number format explains. `unit` is the share by which one rounding may move a value.

    In units, for one node: `arithmetic` value by value, and `sums`, plus `per_root_term` for the root of their length.
    A kernel that works by tiles may be off by `tile` units of the values nearby.
    As relative errors: `audit` at the outputs starts the audit, `outputs` must be explained, `group` is for several
    nodes on identical inputs, and `bias` for errors of one sign.
    As gaps: values below `smallest` may be lost, and a curve such as Sigmoid may be off by `curve` whatever its value.
    """

    unit: float
    arithmetic: int
    sums: int
    per_root_term: int
    tile: int
    audit: float
    outputs: float
    group: float
    bias: float | None
    smallest: float
    curve: float


WIDE = Rounding(
    unit=2**-24, arithmetic=128, sums=1024, per_root_term=32, tile=2048,
    audit=5e-4, outputs=5e-4, group=5e-4, bias=None, smallest=1e-30, curve=1e-6,
)  # fmt: skip
HALF = Rounding(
    unit=2**-11, arithmetic=8, sums=16, per_root_term=2, tile=32,
    audit=5e-3, outputs=4e-2, group=1e-1, bias=1e-2, smallest=6.1e-5, curve=8e-3,
)  # fmt: skip
# These two add up in float32.
TF32 = replace(HALF, per_root_term=0, tile=40, bias=2e-3, smallest=WIDE.smallest, curve=2e-3)
COARSE = replace(TF32, unit=2**-8, tile=24, bias=4e-2, curve=2e-2)
_ROUNDING: dict[Precision, Rounding] = {"float32": WIDE, "tf32": TF32, "float16": HALF, "bfloat16": COARSE}
# A slice of a node's result is small by cancellation more often than one of the model's outputs.
_NODE_SLICE_LEEWAY = 4
# Between two models: more than another kernel does to one node, and than weights in float16 do to a wide region.
BEYOND_ANOTHER_KERNEL, BEYOND_ROUNDED_WEIGHTS = Limit(1e-4), Limit(1e-2)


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


def group_limit(rounding: Rounding) -> Limit:
    return Limit(rounding.group, least_scale=rounding.smallest / rounding.group, slice_leeway=_NODE_SLICE_LEEWAY)


def region_limit(nodes: int, is_narrow: bool) -> Limit:
    """For some nodes of one model against those that stand for them in another."""
    if is_narrow:
        return Limit(HALF.group)
    return replace(group_limit(WIDE), rtol=BEYOND_ANOTHER_KERNEL.rtol if nodes == 1 else WIDE.group)


def narrowly_computed(graph: Graph) -> set[str]:
    """The values that went through arithmetic in a narrow type. One that is only cast or measured did not."""
    typed = {value for value in graph.inputs if graph.declared[value].type.tensor_type.elem_type in NARROW}
    for value in graph.constants:
        tensor = graph.constant(value)
        if tensor is not None and tensor.data_type in NARROW:
            typed.add(value)
    rounded: set[str] = set()
    for name, node in graph.nodes.items():
        reads, writes = graph.reads[name], graph.writes[name]
        if node.op_type in operators.MEASURING:
            continue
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
