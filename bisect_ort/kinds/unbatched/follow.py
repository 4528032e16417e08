"""Following a model at another size beside a trace at one that works, to the places where a size stays behind."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations

import numpy as np
from onnx import helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import ELEMENTWISE
from bisect_ort.graph.shapes import Knowledge, declare
from bisect_ort.kinds.unbatched.open_sizes import OpenSizes, shape_of
from bisect_ort.kinds.unbatched.thaw import Place, Size, thawed
from bisect_ort.probe import TracedModel
from bisect_ort.probe.trace import Tracer
from bisect_ort.tensors.store import Feed

# The input that holds the sizes of the result.
SIZES_AT = {"ConstantOfShape": 0, "Expand": 1, "Range": 1, "Reshape": 1, "Resize": 3, "Slice": 2, "Tile": 1}
# The size of their weights is meant to be fixed.
_WITH_WEIGHTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "MatMulInteger")


class Follower:
    """`traced` has one run, at a size that works. The `feed` has another."""

    def __init__(self, traced: TracedModel, sizes: OpenSizes, feed: Feed) -> None:
        self._traced, self._graph, self._data = traced, traced.graph, traced.graph.data_values
        (self._worked,) = traced.trace.values.values()
        self._values, self._places = dict(feed), list[Place]()
        self._thawed = self._without_output_shapes()
        holders = sizes.holders(feed).values()
        self._of_inputs = [size for name, axis in holders for size in self._changed(name) if size.axis == axis]

    def places(self) -> list[Place] | None:
        """None unless the model runs with all of them thawed."""
        for name, node in self._graph.nodes.items():
            # These go wrong without an error, so each is looked at.
            look = {"Reshape": self._in_reshape, "Resize": self._in_resize}.get(node.op_type)
            if look and any(node.input[SIZES_AT[node.op_type] :]) and node.output[0] in self._worked:
                if not self._compute(node.input):
                    return None
                self._add(list(look(name)))
        return self._places if self._compute(self._graph.outputs) else None

    def open_outputs(self) -> dict[str, list[int]]:
        return {name: [size.axis for size in self._changed(name)] for name in self._graph.outputs}

    def _compute(self, wanted: Sequence[str]) -> bool:
        while True:
            graph, traced = self._thawed, self._traced
            missing = {name for name in graph.nodes if self._values.keys().isdisjoint(graph.writes[name])}
            types = {name: declare(name, None, [value], "static").type for name, value in self._values.items()}
            tracer = Tracer(traced.oracle, traced.problem.reference.of(graph), Knowledge(types), bool)
            trace = tracer.trace(graph.ordered(graph.ancestors(wanted, missing)), {0: self._values}, traced.sizes)
            self._values = trace.values[0]
            if not trace.failures:
                return True
            failed = graph.ordered(trace.failures)[0]
            # A node may refuse an input whose shape was not declared.
            if not types.keys() >= self._values.keys() & graph.reads[failed]:
                continue
            places = list(self._behind_failure(failed)) if failed in self._graph.nodes else []
            if set(places) <= set(self._places):
                return False
            self._add(places)

    def _add(self, places: list[Place]) -> None:
        if not places:
            return
        self._places += [place for place in dict.fromkeys(places) if place not in self._places]
        self._thawed = self._without_output_shapes()
        nodes = {place.node for place in places}
        outdated = {value for node in nodes | self._graph.descendants(nodes) for value in self._graph.writes[node]}
        known = self._graph.producer.keys() | self._graph.inputs | self._graph.constants
        self._values = {name: value for name, value in self._values.items() if name in known - outdated}

    def _without_output_shapes(self) -> Graph:
        every_axis = {name: list(range(len(shape_of(self._worked, name)))) for name in self._graph.outputs}
        return thawed(self._graph, self._places, every_axis)

    def _in_reshape(self, name: str) -> Iterator[Place]:
        """Each size of the input that has changed should reach the axis of the result that holds its values."""
        data, sizes = self._graph.nodes[name].input
        asked, asked_now = (self._traced.array_of(sizes, values).tolist() for values in (self._worked, self._values))
        before, result = shape_of(self._worked, data), shape_of(self._worked, self._graph.writes[name][0])
        is_right = math.prod(asked_now) == math.prod(shape_of(self._values, data))
        if is_right or not len(asked) == len(asked_now) == len(result):
            return
        is_fixed = [was == now and was > 0 for was, now in zip(asked, asked_now, strict=True)]
        taken: set[int] = set()
        # A size of 1 could lie anywhere, so it chooses last.
        for whole in sorted(self._changed(data), key=lambda size: size.was == 1):
            for size in self._folded_into(whole):
                # Of a batch of 1 that is folded with 4 heads, the 1 is what changes.
                unit = (self._of_input(size) or size).was
                ranks = []
                for axis in _axes_holding(before, whole.axis, result, size.was, unit):
                    follows = asked_now[axis] == asked[axis] * self._ratio(size)
                    is_equal = result[axis] in (unit, size.was) and axis not in taken
                    is_last = axis == len(result) - 1
                    ranks.append((not follows, not is_equal, is_fixed[axis], is_last, axis in taken, axis))
                if not ranks:
                    continue
                axis = min(ranks)[-1]
                taken.add(axis)
                if is_fixed[axis]:
                    yield self._entry(name, axis, size)

    def _in_resize(self, name: str) -> Iterator[Place]:
        """Its height and width may be meant to be fixed, but not its first axis."""
        data, _, _, sizes = self._graph.nodes[name].input
        asked = self._traced.array_of(sizes, self._values)
        for size in self._changed(data):
            if size.axis == 0 and len(asked) == len(shape_of(self._values, data)) and asked[0] == size.was:
                yield self._entry(name, 0, size)

    def _behind_failure(self, name: str) -> Iterator[Place]:
        """Two inputs had an axis of the same size, and only one of them has changed."""
        node = self._graph.nodes[name]
        if node.op_type in _WITH_WEIGHTS or node.op_type == "Reshape":
            return
        for size in (size for value in node.input for size in self._changed(value)):
            if size.was == 1 and node.op_type in ELEMENTWISE:
                continue
            from_the_end = size.axis - len(shape_of(self._worked, size.value))
            for position, value in enumerate(node.input):
                before, now = (self._traced.array_of(value, values) for values in (self._worked, self._values))
                axis = before.ndim + from_the_end
                if axis < 0 or before.ndim != now.ndim or not before.shape[axis] == now.shape[axis] == size.was:
                    continue
                source = self._source(value, from_the_end, size)
                if source:
                    yield source
                elif value not in self._data and not any(each.at == axis for each in self._at(name, position)):
                    is_table = bool((before != before.take([0], axis)).any())
                    yield Place(name, position, axis, size, is_table=is_table)

    def _at(self, name: str, position: int) -> list[Place]:
        return [place for place in self._places if (place.node, place.position) == (name, position)]

    def _source(self, value: str, from_the_end: int, size: Size) -> Place | None:
        """The nearest node that was told to give the `value` this size."""
        graph, of_input = self._graph, self._of_input(size)
        holding = {node for name, node in graph.producer.items() if size.was in shape_of(self._values, name)}
        for name in reversed(graph.ordered(graph.ancestors([value], holding))):
            node = graph.nodes[name]
            position = SIZES_AT.get(node.op_type, len(node.input))
            if of_input is None or position >= len(node.input) or node.op_type == "Reshape":
                continue
            asked = self._traced.array_of(node.input[position], self._values).ravel()
            entries = np.flatnonzero(asked == size.was).tolist()
            if len(asked) + from_the_end in entries and (size.was > 1 or node.op_type not in ("Range", "Slice")):
                return self._entry(name, len(asked) + from_the_end, of_input)
            if len(entries) == 1 and size.was > 1:
                return self._entry(name, entries[0], of_input)
        return None

    def _entry(self, name: str, entry: int, size: Size) -> Place:
        node = self._graph.nodes[name]
        position = SIZES_AT[node.op_type]
        sizes = self._traced.array_of(node.input[position], self._worked)
        return Place(name, position, entry, size, (helper.np_dtype_to_tensor_dtype(sizes.dtype), sizes.shape))

    def _changed(self, value: str) -> list[Size]:
        before, now = shape_of(self._worked, value), shape_of(self._values, value)
        if len(before) != len(now):
            return []
        return [Size(value, axis, was) for axis, was in enumerate(before) if was not in (0, now[axis])]

    def _ratio(self, size: Size) -> Fraction:
        return Fraction(shape_of(self._values, size.value)[size.axis], size.was)

    def _of_input(self, size: Size) -> Size | None:
        """The size of the model's inputs that it follows."""
        return next((each for each in self._of_inputs if self._ratio(each) == self._ratio(size)), None)

    def _folded_into(self, size: Size) -> Sequence[Size]:
        """The two sizes of the inputs whose product it follows, or else itself."""
        for first, second in combinations(self._of_inputs, 2):
            if self._ratio(first) * self._ratio(second) == self._ratio(size):
                return sorted([first, second], key=lambda each: each.was == 1)
        return [size]


def _axes_holding(before: tuple[int, ...], axis: int, result: tuple[int, ...], size: int, unit: int) -> Iterator[int]:
    """The axes of a Reshape's result that may hold a `size` of its input's `axis`. A 1 may lie at either edge."""
    start, end = math.prod(before[:axis]), math.prod(before[: axis + 1])
    for other in range(len(result)):
        other_start, other_end = math.prod(result[:other]), math.prod(result[: other + 1])
        overlaps = start < other_end and other_start < end
        touches = start <= other_end and other_start <= end
        is_leading_one = unit == 1 and other_start == other_end == start
        if overlaps or is_leading_one or (size == 1 and touches):
            yield other
