"""What a model declares about its inputs and outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx
from onnx import TensorProto

from bisect_ort.errors import BisectError
from bisect_ort.tensors.store import type_name

# A size, or the name of a dynamic axis ("" if it has none).
Axes = tuple[int | str, ...]


@dataclass(frozen=True)
class Slot:
    name: str
    type: onnx.TypeProto
    required: bool = True

    @property
    def kind(self) -> str:
        """`tensor`, `sequence`, `optional`, `map` or `sparse_tensor`."""
        return (self.type.WhichOneof("value") or "tensor").removesuffix("_type")

    @property
    def inner(self) -> "Slot":
        """What a sequence or an optional holds."""
        holder = self.type.sequence_type if self.kind == "sequence" else self.type.optional_type
        return Slot(self.name, holder.elem_type)

    @property
    def element_type(self) -> int:
        return self.inner.element_type if self.kind in ("sequence", "optional") else self.type.tensor_type.elem_type

    @property
    def axes(self) -> Axes | None:
        """None if not even the rank is declared."""
        if self.kind in ("sequence", "optional"):
            return self.inner.axes
        if not self.type.tensor_type.HasField("shape"):
            return None
        # Some exporters write -1 for a dynamic axis.
        return tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
            for dim in self.type.tensor_type.shape.dim
        )

    def takes(self, shape: Sequence[int]) -> bool:
        axes = self.axes
        if axes is None:
            return True
        return len(axes) == len(shape) and all(isinstance(a, str) or a == n for a, n in zip(axes, shape, strict=True))

    def __str__(self) -> str:
        """As in `image (float32[batch, 3, ?, ?])`."""
        if self.kind != "tensor" or not self.element_type:
            return f"{self.name} ({self.kind})"
        axes = "" if self.axes is None else f"[{', '.join(str(axis) or '?' for axis in self.axes)}]"
        return f"{self.name} ({type_name(self.element_type)}{axes})"


def input_slots(graph: onnx.GraphProto) -> dict[str, Slot]:
    stored = {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}
    slots = {}
    for value in graph.input:
        slot = Slot(value.name, value.type, value.name not in stored and not value.type.HasField("optional_type"))
        if slot.required and slot.kind == "sparse_tensor":
            raise BisectError(f"The model's input {slot.name} is a sparse tensor. Export the model with a dense one.")
        if slot.required and slot.kind == "tensor" and slot.element_type == TensorProto.UNDEFINED:
            raise BisectError(f"The model declares no type for its input {slot.name}. Export the model again.")
        slots[value.name] = slot
    return slots


def main_slots(slots: Iterable[Slot]) -> list[Slot]:
    """Those that count when values come by position: all but the initializers."""
    return [slot for slot in slots if slot.required or slot.kind == "optional"]


def listed(items: Iterable[object], most: int = 8) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest if words else "none"
