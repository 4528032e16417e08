"""A node's attributes for people to read, and whether one is a setting or holds what a model has learnt."""

from onnx import AttributeProto, NodeProto, helper

from bisect_ort.graph.shapes import describe_type
from bisect_ort.notes import Note, Values

# Short lists of numbers are axes, pads and shapes, whether a node has them as attributes or as constants.
LONGEST_SETTING = 16
_LONGEST_TEXT = 120


def attribute_text(node: NodeProto, found: AttributeProto) -> Note | Values:
    if found.type == AttributeProto.TENSOR:
        return Note("{type}", type=describe_type(helper.make_tensor_type_proto(found.t.data_type, found.t.dims)))
    value = helper.get_attribute_value(found)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = f"{value:g}" if isinstance(value, float) else str(value)
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
    return Values(text) if holds_values(node, found) else Note("{setting}", setting=text)


def holds_values(node: NodeProto, found: AttributeProto) -> bool:
    """Some operators keep what was learnt in attributes, as trees and vocabularies do."""
    if node.op_type == "Constant":
        return not found.HasField("t") and not found.ref_attr_name
    if found.HasField("t"):
        return node.op_type != "ConstantOfShape"
    is_list = bool(found.floats or found.ints or found.strings)
    is_learnt = node.domain == "ai.onnx.ml" or (bool(found.strings) and found.name != "activations")
    return (is_list and is_learnt) or max(len(found.floats), len(found.ints), len(found.s) // 8) > LONGEST_SETTING
