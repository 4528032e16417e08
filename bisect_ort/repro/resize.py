"""Smaller dimensions. Axes of equal size shrink together, which keeps most models consistent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto, shape_inference
from onnx.checker import ValidationError

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute, walk
from bisect_ort.graph.shapes import declare, infer_types, static_shape
from bisect_ort.repro.case import HeldTensor, Made, TestCase, open_sizes
from bisect_ort.repro.formula import Formula
from bisect_ort.repro.input_roles import POINTERS
from bisect_ort.repro.values import ranked
from bisect_ort.tensors.store import Array

# Attributes that repeat the size of an axis.
_SIZE_ATTRIBUTES = ("group", "hidden_size", "axis_size")
# Attributes that set the size of an output and that nothing else depends on.
_FREE_ATTRIBUTES = ("output_height", "output_width")
_CONVOLUTIONS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}


class Resizer:
    """`focus` says, for axes of some sizes, which index a crop must keep."""

    def __init__(self, case: TestCase, focus: Mapping[int, int]) -> None:
        self._case, self._focus = case, focus
        self._nodes = list(walk(case.problem.graph.proto.graph.node))
        self._shapes = _shapes(case)
        self._checkable = _is_consistent(case)

    @cached_property
    def sizes(self) -> list[int]:
        """Those that can be set, the largest first. The others follow as their products."""
        found = {slot.tensor.shape[axis] for slot in self._case.slots for axis in self._free_axes(slot)}
        found.update(factor for factors in self._products.values() for factor in factors)
        found.update(a.i for node in self._nodes for a in node.attribute if a.name in _FREE_ATTRIBUTES)
        return sorted(found - {0, 1} - self._products.keys(), reverse=True)

    def fits(self, wanted: Mapping[int, int]) -> bool:
        """As far as shape inference can tell, which costs no probe and no large tensor."""
        new = self._closed(wanted)
        if any(new.get(size, size) < kernel_size for size, kernel_size in self._kernel_sizes()):
            return False
        return not self._checkable or _is_consistent(self.resized(wanted, values=False), self._new_shapes(wanted))

    def resized(self, wanted: Mapping[int, int], values: bool = True) -> TestCase:
        new, shapes = self._closed(wanted), self._new_shapes(wanted)

        def make(slot: HeldTensor) -> Made | None:
            if slot.role == "sizes":
                return self._listed(slot, new)
            return self._cropped(slot, shapes[slot.run, slot.name], new) if values else None

        case = self._case.with_tensors(make)
        model = case.model()
        _forget_sizes(model)
        for node in walk(model.graph.node):
            self._fit_attributes(node, new)
        return case.with_model(model)

    @cached_property
    def _products(self) -> dict[int, list[int]]:
        """Sizes that a Reshape splits or merges, or that a convolution divides into groups."""
        products: dict[int, list[int]] = {}
        for node in self._nodes:
            source, target = (self._shapes.get(names[0], ()) if names else () for names in (node.input, node.output))
            if node.op_type in ("Reshape", "Flatten"):
                products |= dict(_regrouped(source, target))
            elif node.op_type in _CONVOLUTIONS and (group := attribute(node, "group", 1)) > 1:
                channels = (shape[1] for shape in (source, target) if len(shape) > 1)
                products |= {size: [group, size // group] for size in channels if size > group}
        return products

    def _kernel_sizes(self) -> Iterator[tuple[int, int]]:
        """Sizes with the kernel that slides over them. One that outgrows its axis is a corner with bugs of its own."""
        for node in self._nodes:
            kernel = attribute(node, "kernel_shape") or ()
            if node.op_type in _CONVOLUTIONS:
                kernel = self._shapes.get(node.input[_CONVOLUTIONS[node.op_type]], ())[2:]
            sizes = self._shapes.get(node.input[0], ())[2:] if kernel else ()
            yield from ((size, min(size, kernel_size)) for size, kernel_size in zip(sizes, kernel, strict=False))

    def _closed(self, wanted: Mapping[int, int]) -> dict[int, int]:
        new = dict(wanted)
        for size, factors in sorted(self._products.items()):
            new[size] = math.prod(new.get(factor, factor) for factor in factors)
        return new

    def _free_axes(self, slot: HeldTensor) -> range:
        rank = len(slot.tensor.shape)
        readers = [node for node in self._nodes if slot.name in node.input]
        if any(
            node.input[_CONVOLUTIONS[node.op_type]] == slot.name for node in readers if node.op_type in _CONVOLUTIONS
        ):
            return range(2)
        holds_tuples = slot.role in POINTERS and any(node.op_type.endswith("ND") for node in readers)
        if slot.role in ("boxes", "points") or holds_tuples:
            return range(rank - 1)
        return range(0 if slot.role in ("sizes", "setting") else rank)

    def _new_shapes(self, wanted: Mapping[int, int]) -> dict[tuple[int | None, str], tuple[int, ...]]:
        new = self._closed(wanted)
        return {
            (slot.run, slot.name): tuple(
                new.get(size, size) if axis in self._free_axes(slot) else size
                for axis, size in enumerate(slot.tensor.shape)
            )
            for slot in self._case.slots
        }

    def _listed(self, slot: HeldTensor, new: Mapping[int, int]) -> Made:
        values = self._case.store.get(slot.tensor)
        sizes = [new.get(size, size) for size in values.reshape(-1).tolist()]
        return np.array(sizes, values.dtype).reshape(values.shape), None

    def _cropped(self, slot: HeldTensor, shape: tuple[int, ...], new: Mapping[int, int]) -> Made | None:
        old, origin = slot.tensor, self._case.origins.get(slot.tensor)
        if shape == old.shape and slot.role not in POINTERS:
            return None
        if isinstance(origin, Formula):
            if slot.role == "indices":
                origin = replace(origin, count=min([origin.count, *new.values()]))
            return origin.values(shape, old.dtype), origin
        starts = (max(self._focus.get(was, 0) + 1 - size, 0) for was, size in zip(old.shape, shape, strict=True))
        crop = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
        values: Array = np.array(self._case.store.get(old)[crop])
        # What points into a tensor must still point into it once it is smaller.
        beyond = (
            values.size
            and slot.role in POINTERS
            and any(size <= np.abs(values).max() and size < was for was, size in new.items())
        )
        return (ranked(slot, values) if beyond and old.shape else None) or (values, origin)

    def _fit_attributes(self, node: NodeProto, new: Mapping[int, int]) -> None:
        for found in node.attribute:
            if found.name in _SIZE_ATTRIBUTES + _FREE_ATTRIBUTES:
                found.i = new.get(found.i, found.i)
            elif found.name == "output_shape" and (source := self._shapes.get(node.input[0])):
                # The padding that it implies stays the same.
                strides = attribute(node, "strides") or [1] * len(source[2:])
                for axis, (size, stride) in enumerate(zip(source[:1:-1], strides[::-1], strict=False), 1):
                    found.ints[-axis] -= stride * (size - new.get(size, size))


def _forget_sizes(model: ModelProto) -> None:
    for graph in Contents(model).graphs:
        del graph.value_info[:]
        for value in graph.output if graph is model.graph else (*graph.input, *graph.output):
            open_sizes(value.type)


def _regrouped(source: Sequence[int], target: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    left, right = ([size for size in shape if size != 1] for shape in (source, target))
    while left and right and 0 not in left:
        ours, theirs = [left.pop()], [right.pop()]
        while (a := math.prod(ours)) != (b := math.prod(theirs)):
            rest, group = (left, ours) if a < b else (right, theirs)
            if not rest:
                return
            group.append(rest.pop())
        one, many = sorted((ours, theirs), key=len)
        if len(one) == 1 < len(many):
            yield one[0], many


def _static(case: TestCase, shapes: Mapping[tuple[int | None, str], tuple[int, ...]]) -> Graph:
    """With the inputs of the last run, and with these shapes for them and for the weights."""
    model, run = case.model(), max(case.problem.runs, default=None)
    feed = case.problem.runs[run] if run is not None else {}
    for value in model.graph.input:
        if value.name in feed:
            value.CopyFrom(declare(value.name, value.type, [feed[value.name]], "static"))
        shape = shapes.get((run if value.name in feed else None, value.name), ())
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            dim.dim_value = size
    for tensor in model.graph.initializer:
        tensor.dims[:] = shapes.get((None, tensor.name), tuple(tensor.dims))
    return Graph(model)


def _shapes(case: TestCase) -> dict[str, tuple[int, ...]]:
    types = infer_types(_static(case, {}))
    return {name: shape for name, known in types.items() if (shape := static_shape(known)) is not None}


def _is_consistent(case: TestCase, shapes: Mapping[tuple[int | None, str], tuple[int, ...]] | None = None) -> bool:
    try:
        graph = shape_inference.infer_shapes(_static(case, shapes or {}).serialized, strict_mode=True).graph
    except (shape_inference.InferenceError, ValidationError):
        return False
    dims = (dim for value in (*graph.value_info, *graph.output) for dim in value.type.tensor_type.shape.dim)
    had_empty = any(not slot.tensor.size and slot.role == "data" for slot in case.slots)
    return all(dim.dim_value >= (0 if had_empty else 1) for dim in dims if dim.HasField("dim_value"))
