"""Inputs for a model that came without any."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.fit import is_float, limits
from bisect_ort.tensors.inputs.gather import Inputs
from bisect_ort.tensors.inputs.images import image_layout
from bisect_ort.tensors.inputs.options import InputOptions, parse_ranges, parse_shapes
from bisect_ort.tensors.inputs.sizes import SIZES, Padding, Shapes, Size, choose_shapes, stored_operands
from bisect_ort.tensors.inputs.slots import Slot, input_slots, listed, main_slots
from bisect_ort.tensors.store import Array, Feed, Store, Value

MOST_VALUES = 1 << 29
_MOST_VALUES_UNASKED = 1 << 25
_WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"]


def generate_inputs(
    graph: onnx.GraphProto, options: InputOptions, store: Store, sizes: Sequence[Size] = SIZES
) -> Iterator[Inputs]:
    """One run for each size worth trying, smallest first."""
    slots = input_slots(graph)
    given, ranges = parse_shapes(options.shapes, slots), parse_ranges(options.ranges, slots)
    if options.seed < 0:
        raise BisectError(f"--seed {options.seed} must not be negative.")
    wanted = main_slots(slots.values())
    wanted += [slots[name] for name in given | ranges if slots[name] not in wanted]
    tried: list[Feed] = []
    for size in sizes:
        shapes = choose_shapes([slot for slot in wanted if slot.kind != "map"], given, size, graph)
        count = sum(math.prod(max(1, axis) for axis in shape) for shape in shapes.values())
        if tried and count > _MOST_VALUES_UNASKED:
            continue
        described = listed((f"{name} {'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()), 4)
        if count > MOST_VALUES:
            raise BisectError(
                f"The inputs ({described}) hold {count:,} values, and at most {MOST_VALUES:,} are generated. "
                "Give a smaller --shape, or a file with --input."
            )
        values = _Values(graph, shapes, size.padding, ranges, np.random.default_rng(options.seed), store)
        feed = {slot.name: values.make(slot) for slot in wanted}
        if feed in tried:
            continue
        tried.append(feed)
        described += ", padded" * values.is_padded
        note = (
            f"The inputs were generated (seed {options.seed}). "
            "A fault that depends on the data may need real ones: pass them with --input."
        )
        yield Inputs((feed,), (f"generated ({described})",), (note,)) if feed else Inputs(({},), ("no inputs",), ())


@dataclass
class _Values:
    graph: onnx.GraphProto
    shapes: Shapes
    padding: tuple[Padding, ...]
    ranges: dict[str, tuple[float, float]]
    random: np.random.Generator
    store: Store
    is_padded: bool = False

    def make(self, slot: Slot) -> Value:
        if slot.kind == "optional":
            return self.make(slot.inner)
        if slot.kind == "sequence":
            return tuple(self.make(slot.inner) for _ in range(3))
        if slot.kind == "map":
            raise BisectError(
                f"{slot.name} is a map, whose keys can't be guessed. Pass it in a JSON file with --input."
            )
        return self.store.put(self._array(slot, self.shapes[slot.name]))

    def _array(self, slot: Slot, shape: tuple[int, ...]) -> Array:
        if slot.element_type == TensorProto.STRING:
            return np.array(self.random.choice(_WORDS, shape), dtype=object)
        dtype = helper.tensor_dtype_to_np_dtype(slot.element_type)
        if slot.name not in self.ranges and (meant := self._by_meaning(slot.name.lower(), shape)) is not None:
            return np.broadcast_to(meant, shape).astype(dtype)
        least, most = limits(dtype)
        if slot.name in self.ranges:
            low, high = self.ranges[slot.name]
            if low < least or high > most or (not is_float(dtype) and math.ceil(low) > high):
                raise BisectError(f"--range {slot.name}={low:g}:{high:g} does not fit the type of {slot}.")
        else:
            low, high = self._usual_range(slot, is_float(dtype))
            low, high = max(low, least), min(high, most)
        if is_float(dtype):
            share = np.asarray(self.random.random(shape, np.float32), np.promote_types(dtype, np.float32))
            return np.asarray(share * high + (1 - share) * low if low < high else share * 0 + low).astype(dtype)
        wide = np.int64 if least < 0 else np.uint64
        return np.asarray(self.random.integers(math.ceil(low), math.floor(high), shape, wide, True)).astype(dtype)

    def _by_meaning(self, name: str, shape: tuple[int, ...]) -> Array | int | None:
        """What an input of this name usually holds, where random values would make no sense."""
        largest = max(self.shapes.values(), key=math.prod)
        words = set(re.split(r"[^a-z]+", name))
        if words & {"mask", "masks"} and not image_layout(shape):
            real = self._real_positions(shape)
            return ~real if "padding" in words else real
        if words & {"type", "segment"} and "ids" in words:
            return 0
        if words & {"position", "positions"} and shape:
            return np.arange(shape[-1])
        if len(shape) > 2 or shape == largest:
            return None
        if words & {"scale", "scales"}:
            return 1
        if words & {"length", "lengths", "len", "lens"} and largest:
            return largest[min(1, len(largest) - 1)]
        if (
            words & {"size", "sizes", "shape", "info"}
            and shape[-1:] in ((2,), (3,))
            and (axes := image_layout(largest))
        ):
            return np.array([largest[axes.index("H")], largest[axes.index("W")], 1][: shape[-1]])
        return None

    def _real_positions(self, shape: tuple[int, ...]) -> Array:
        """A padded row loses a third of its last axis."""
        real = np.ones(shape, bool)
        rows = real if len(shape) > 1 else real.reshape(1, -1)
        count = rows.shape[-1] // 3
        for row, side in zip(rows, itertools.cycle(self.padding)):
            if side != "none" and count:
                row[..., slice(count) if side == "left" else slice(-count, None)] = False
                self.is_padded = True
        return real

    def _usual_range(self, slot: Slot, floats: bool) -> tuple[float, float]:
        if floats:
            users = {node.op_type for node in self.graph.node if slot.name in node.input}
            positive = users & {"Log", "Sqrt", "Pow"} or (image_layout(slot.axes) and 3 in self.shapes[slot.name])
            return (0, 1) if positive else (-1, 1)
        if tables := stored_operands(self.graph, slot.name, "Gather", 1):
            return 0, max(0, min(table[0] for table in tables) - 1)
        if slot.element_type in (TensorProto.UINT8, TensorProto.INT8):
            return -128, 255
        # 0 and 1 are valid as an index, a count or a flag almost anywhere.
        return (0, 99) if re.search("ids|token", slot.name.lower()) else (0, 1)
