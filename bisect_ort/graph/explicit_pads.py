"""A pool or a convolution with its padding spelt out, since runtimes disagree on how to work it out."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from bisect_ort.graph.patch import fenced
from bisect_ort.graph.protos import attribute, keep_only, renamed, writes
from bisect_ort.tensors.store import Array

PADDED = ("AveragePool", "Conv", "ConvTranspose", "MaxPool")
_PADS_ARE_INPUTS_SINCE = 11


def depends_on_size(node: NodeProto) -> bool:
    """Would an input of another size need other pads?"""
    is_same = attribute(node, "auto_pad", b"").startswith(b"SAME") and node.op_type != "ConvTranspose"
    is_worked_out = is_same or attribute(node, "ceil_mode", 0) or attribute(node, "output_shape")
    return bool(is_worked_out) and max(attribute(node, "strides", [1])) > 1


def with_explicit_pads(
    node: NodeProto, element_type: int, shapes: Sequence[Sequence[int]], opset: int
) -> list[NodeProto] | None:
    """`shapes` are those of its input and its result, and then of a convolution's weights."""
    if node.domain or node.op_type not in PADDED or len(writes(node)) > 1 or opset < _PADS_ARE_INPUTS_SINCE:
        return None
    begin, end, declared_end = _pads(node, *(np.array(shape[2:]) for shape in shapes))
    bare = deepcopy(node)
    kept = [found for found in node.attribute if found.name not in ("auto_pad", "pads", "ceil_mode", "output_shape")]
    keep_only(bare.attribute, kept)
    if node.op_type == "ConvTranspose":
        bare.attribute.append(helper.make_attribute("pads", [*begin.tolist(), *end.tolist()]))
        return [bare] if min(*begin, *end) >= 0 else None
    if not (begin.any() or end.any()):
        return None
    builder = _Builder(node, helper.tensor_dtype_to_np_dtype(element_type), opset)
    if node.op_type == "AveragePool":
        builder.average(bare, begin, end, declared_end)
    else:
        lowest = -np.inf if builder.dtype.kind == "f" else np.iinfo(builder.dtype).min
        padded = builder.pad(node.input[0], begin, end, lowest if node.op_type == "MaxPool" else 0)
        builder.slide(bare, padded, node.output[0])
    return builder.nodes


def _pads(node: NodeProto, given: Array, result: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """At the start and at the end of each axis. The third is the end without what `ceil_mode` adds."""
    kernel = np.array(attribute(node, "kernel_shape", weights))
    strides, dilations = (np.array(attribute(node, name, [1] * len(given))) for name in ("strides", "dilations"))
    reach = dilations * (kernel - 1) + 1
    if node.op_type == "ConvTranspose":
        total = (given - 1) * strides + reach + np.array(attribute(node, "output_padding", 0)) - result
    else:
        total = np.maximum((result - 1) * strides + reach - given, 0)
    mode = attribute(node, "auto_pad", b"NOTSET")
    if mode.startswith(b"SAME") or attribute(node, "output_shape"):
        begin = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        return begin, total - begin, total - begin
    begin, end = np.split(np.array(attribute(node, "pads", [0] * 2 * len(given))), 2)
    if not attribute(node, "ceil_mode", 0):
        return begin, end, end
    needed = np.maximum(total - begin, 0)
    return begin, needed, np.minimum(end, needed)


class _Builder:
    def __init__(self, node: NodeProto, dtype: np.dtype[Any], opset: int) -> None:
        self.node, self.dtype, self.opset, self.nodes = node, dtype, opset, list[NodeProto]()

    def average(self, bare: NodeProto, begin: Array, end: Array, declared_end: Array) -> None:
        """The mean over whole windows, divided by the share of each window that counts."""
        source, result = self.node.input[0], self.node.output[0]
        padded, counts_padding = self.pad(source, begin, end, 0), attribute(self.node, "count_include_pad", 0)
        if counts_padding and np.array_equal(end, declared_end):
            self.slide(bare, padded, result)
            return
        means = self.slide(bare, padded, self._new_name())
        one = numpy_helper.from_array(np.ones(1, self.dtype))
        ones = self._add("ConstantOfShape", [self._add("Shape", [source])], value=one)
        counted = self.pad(self.pad(ones, begin, declared_end, counts_padding), 0 * begin, end - declared_end, 0)
        # These may be constant, and older releases fail on folding a fence. Abs keeps the Pad apart too.
        kept_apart, name = self._add("Abs", [counted]), self._new_name()
        shares = renamed(bare, {source: kept_apart}, {result: name})
        shares.name = name
        self.nodes += [shares, helper.make_node("Div", [means, name], [result], f"{result}_share_0")]

    def pad(self, source: str, begin: Array, end: Array, value: float) -> str:
        given = np.array([0, 0, *begin, 0, 0, *end], np.int64), np.array(value, self.dtype)
        pads, filler = (self._add("Constant", [], value=numpy_helper.from_array(each)) for each in given)
        return self._add("Pad", [source, pads, filler])

    def slide(self, bare: NodeProto, source: str, result: str) -> str:
        """Behind a fence, or an optimizer would fold the Pad back in."""
        node = renamed(bare, {bare.input[0]: source}, {bare.output[0]: result})
        self.nodes += fenced(node, [source], self.opset) or [node]
        return result

    def _add(self, operator: str, inputs: list[str], value: object = None) -> str:
        name = self._new_name()
        self.nodes.append(helper.make_node(operator, inputs, [name], name, value=value))
        return name

    def _new_name(self) -> str:
        return f"{self.node.name}_pads_{len(self.nodes)}"
