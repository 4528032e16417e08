"""The sizes to try for a model's dynamic axes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.images import image_layout
from bisect_ort.tensors.inputs.slots import Slot

Shapes = dict[str, tuple[int, ...]]
Padding = Literal["none", "left", "right"]


@dataclass(frozen=True)
class Size:
    batch: int
    side: int  # of an image; multiples of 32 suit the usual strides
    length: int  # of any other axis
    padding: tuple[Padding, ...]  # of the rows of a mask, in turn


# Only one has a batch, since many models declare a dynamic batch that they can't run.
SIZES = (
    Size(1, 64, 8, ("none",)),
    Size(3, 96, 21, ("right", "left", "none")),
    Size(1, 224, 128, ("left", "none", "right")),
    Size(1, 800, 384, ("none",)),
)


def stored_operands(graph: onnx.GraphProto, name: str, op_type: str, position: int) -> list[Sequence[int]]:
    """The shapes of the weights that meet the value `name`, where it is input `position` (0 or 1) of an operator."""
    others = {
        node.input[1 - position]
        for node in graph.node
        if node.op_type == op_type and len(node.input) > 1 and node.input[position] == name
    }
    return [tensor.dims for tensor in graph.initializer if tensor.name in others and tensor.dims]


def choose_shapes(
    slots: Sequence[Slot], given: Mapping[str, Sequence[int]], size: Size, graph: onnx.GraphProto
) -> Shapes:
    """Axes of the same name get the same size, also where `given` settles it for one input."""
    named: dict[str, int] = {}
    shapes = {}
    for slot in sorted(slots, key=lambda slot: slot.name not in given):
        if slot.name in given:
            sizes = list(given[slot.name])
        elif slot.axes is None:
            raise BisectError(f"The model declares no shape for {slot.name}. Add --shape {slot.name}=1x3x224x224.")
        else:
            sizes = [
                axis if isinstance(axis, int) else named.get(axis) or _guess(slot, index, size, graph)
                for index, axis in enumerate(slot.axes)
            ]
        for axis, chosen in zip(slot.axes or (), sizes, strict=False):
            if isinstance(axis, str) and axis not in ("", "?", "None", "-1"):
                named.setdefault(axis, chosen)
        shapes[slot.name] = tuple(sizes)
    return shapes | {slot.name: _spanning_cache(slot, shapes, named) for slot in slots if slot.name not in given}


def _guess(slot: Slot, index: int, size: Size, graph: onnx.GraphProto) -> int:
    axes = slot.axes or ()
    name, layout = str(axes[index]).lower(), image_layout(axes)
    if index == 1 and (kernels := stored_operands(graph, slot.name, "Conv", 0)) and len(kernels[0]) > 1:
        return kernels[0][1]
    if index == len(axes) - 1 and (matrices := stored_operands(graph, slot.name, "MatMul", 0)):
        return matrices[0][-2:][0]
    if "batch" in name:
        return size.batch
    if re.search("seq|len|time|token|frame|sample", name):
        return size.length
    if layout and (len(axes) == 4 or 3 in axes) and layout[index] != "N":
        return 3 if layout[index] == "C" else size.side
    return size.batch if index == 0 and len(axes) > 1 else size.length


def _spanning_cache(slot: Slot, shapes: Shapes, named: Mapping[str, int]) -> tuple[int, ...]:
    """A language model's mask spans the cached tokens and the new ones, whatever sum its axis is named for."""
    shape, last = shapes[slot.name], str((slot.axes or ("",))[-1])
    past = [size for name, size in named.items() if "past" in name and "+" not in name]
    ids = [other[-1] for name, other in shapes.items() if name.endswith("input_ids") and other]
    if past and ids and re.search(r"past.*\+|\+.*past|total", last):
        return (*shape[:-1], past[0] + ids[0])
    return shape
