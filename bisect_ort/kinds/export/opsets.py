"""Operators whose meaning changed with an opset, written as they are from that opset on."""

from collections.abc import Iterator
from copy import deepcopy

from onnx import NodeProto, helper, shape_inference, version_converter

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched

# Before these opsets, a resizing placed its samples otherwise, and so did RoiAlign. The others flattened their input.
CHANGED_AT = {"Upsample": 11, "Resize": 11, "Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "RoiAlign": 16}
_RESIZE_WITHOUT_ROI = 13
_ASIDE = "bisect_ort.aside"


def with_newer_meaning(graph: Graph, node: NodeProto) -> Iterator[Graph]:
    """The graph at a later opset, in which only this node computes something else."""
    if node.domain or graph.opset >= CHANGED_AT.get(node.op_type, 0):
        return
    # The converter would keep the node's meaning, but leaves other domains alone.
    aside = deepcopy(node)
    aside.domain, aside.op_type = _ASIDE, "Aside"
    model = patched(graph, {node.name: [aside]}).proto
    model.opset_import.append(helper.make_opsetid(_ASIDE, 1))
    try:
        newer = version_converter.convert_version(model, max(CHANGED_AT[node.op_type], _RESIZE_WITHOUT_ROI))
    except (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError):
        return
    for form in _newer_forms(node):
        yield patched(Graph(newer), {node.name: [form]})


def _newer_forms(node: NodeProto) -> Iterator[NodeProto]:
    if node.op_type not in ("Upsample", "Resize"):
        yield node
        return
    # Before opset 9 the scales are an attribute.
    if len(node.input) < 2:
        return
    for placing in ("pytorch_half_pixel", "align_corners"):
        inputs = [node.input[0], "", node.input[1]]
        resize = helper.make_node("Resize", inputs, node.output, node.name, coordinate_transformation_mode=placing)
        resize.attribute.extend(node.attribute)
        yield resize
