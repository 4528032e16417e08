"""A copy of the model that computes its frozen sizes from the shapes of tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from bisect_ort.graph.graph import Graph
from bisect_ort.tensors.store import Array


@dataclass(frozen=True)
class Size:
    """An axis of a tensor, and the size that it `was` where the model works."""

    value: str
    axis: int
    was: int


@dataclass(frozen=True)
class Place:
    """The input `position` of the `node` should follow the `size`, and does not.

    If that input is a list of sizes, `at` is an entry of it, and `sizes` is the list. Otherwise `at` is an axis, along
    which the input is repeated. That is not right for a table, and only shows that nothing else fails.
    """

    node: str
    position: int
    at: int
    size: Size
    sizes: tuple[int, tuple[int, ...]] | None = None
    is_table: bool = False


def thawed(graph: Graph, places: Iterable[Place], open_outputs: Mapping[str, list[int]]) -> Graph:
    """The shapes that the file records are those of the frozen size, so they go, as do the `open_outputs`' axes."""
    model, by_node = ModelProto(), dict[str, list[Place]]()
    model.CopyFrom(graph.proto)
    for place in places:
        by_node.setdefault(place.node, []).append(place)
    del model.graph.node[:], model.graph.value_info[:]
    for original in graph.proto.graph.node:
        node = NodeProto()
        node.CopyFrom(original)
        for place in by_node.get(node.name, ()):
            patch = _Patch(f"{node.name}_open_{place.position}_{place.at}_{len(node.input[place.position])}")
            node.input[place.position] = patch.following(node.input[place.position], place)
            model.graph.node.extend(patch.nodes)
        model.graph.node.append(node)
    for output in model.graph.output:
        for axis, size in enumerate(output.type.tensor_type.shape.dim):
            if axis in open_outputs.get(output.name, ()) and size.HasField("dim_value"):
                size.ClearField("dim_value")
    return Graph(model)


class _Patch:
    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._prefix = prefix

    def following(self, value: str, place: Place) -> str:
        shape = self._add("Shape", place.size.value)
        if place.sizes is None:
            count = self._add("Gather", shape, np.array(place.size.axis, np.int64))
            steps = self._add("Range", np.array(0, np.int64), count, np.array(1, np.int64))
            indices = self._add("Mod", steps, np.array(place.size.was, np.int64))
            return self._add("Gather", value, indices, axis=place.at)
        # The entry is multiplied by the size and divided by what that was, and the other entries by 1.
        element_type, shape_of_list = place.sizes
        is_entry = np.zeros(shape_of_list, bool)
        is_entry.flat[place.at] = True
        choices = self._add("Concat", np.ones(1, np.int64), shape, axis=0)
        factors = self._add("Gather", choices, np.where(is_entry, place.size.axis + 1, 0).astype(np.int64))
        divisors = np.where(is_entry, place.size.was, 1).astype(helper.tensor_dtype_to_np_dtype(element_type))
        return self._add("Div", self._add("Mul", value, self._add("Cast", factors, to=element_type)), divisors)

    def _add(self, operator: str, *inputs: str | Array, **attributes: object) -> str:
        names = [
            each if isinstance(each, str) else self._add("Constant", value=numpy_helper.from_array(each))
            for each in inputs
        ]
        name = f"{self._prefix}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, None, None, None, **attributes))
        return name
