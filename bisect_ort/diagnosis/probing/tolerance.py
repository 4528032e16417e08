"""How much difference rounding explains. docs/method.md gives the measurements behind the figures."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from onnx import NodeProto, TensorProto

from bisect_ort.diagnosis.probing.judge import Judge
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute, bodies, stored_tensors, walk
from bisect_ort.tensors.compare import Limit

# What is judged: one node or several on identical inputs, or the outputs of the whole model.
Scale: TypeAlias = Literal["node", "group", "model"]

NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_WIDE_LIMITS = {"node": 1e-4, "group": 5e-4, "model": 5e-4}
_NARROW_LIMITS = {"node": 1e-1, "group": 1e-1, "model": 4e-2}


@dataclass(frozen=True)
class Tolerance:
    """The user's own limit for the outputs. It can loosen the limit of a node, but never makes rounding a fault.

    `rtol` and `atol` are by output, and under the empty name for all the others.
    """

    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    judge: Judge | None = None

    def limit(self, scale: Scale, narrow: bool, output: str = "") -> Limit:
        measured = (_NARROW_LIMITS if narrow else _WIDE_LIMITS)[scale]
        if scale != "model":
            return Limit(max(measured, min(self.rtol.values()) if "" in self.rtol else 0))
        return Limit(self.rtol.get(output, self.rtol.get("", measured)), self.atol.get(output, self.atol.get("")))


def is_coarse(node: NodeProto) -> bool:
    """An attribute lets it compute in a narrower type than that of its tensors."""
    return bool(attribute(node, "accuracy_level", 0) > 1)


def is_narrow(node: NodeProto, tensor_types: Iterable[int]) -> bool:
    return any(found in NARROW for found in tensor_types) or is_coarse(node) or _makes_narrow(node)


def narrowly_computed(graph: Graph, scale: Scale) -> set[str]:
    """The values that went through arithmetic in a narrow type. A narrow input that is only cast did not."""
    typed = {value for value in graph.inputs if graph.declared[value].type.tensor_type.elem_type in NARROW}
    typed.update(v for v in graph.constants if (tensor := graph.constant(v)) is not None and tensor.data_type in NARROW)
    rounded: set[str] = set()
    for name, node in graph.nodes.items():
        reads, writes = graph.reads[name], graph.writes[name]
        if _makes_narrow(node) or (node.op_type != "Cast" and not typed.isdisjoint(reads)):
            typed.update(writes)
            rounded.update(writes)
        elif not rounded.isdisjoint(reads) or (scale != "model" and is_coarse(node)):
            rounded.update(writes)
    return rounded


def _makes_narrow(node: NodeProto) -> bool:
    named = (found.i for inner in walk([node]) for found in inner.attribute if found.name in ("to", "dtype"))
    stored = (tensor.data_type for body in bodies(node).values() for tensor in stored_tensors(body))
    return any(found in NARROW for found in (*named, *stored))
