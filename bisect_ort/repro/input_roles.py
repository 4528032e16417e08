"""What a tensor means to the node that reads it, which decides how it may be changed."""

from typing import Literal, TypeAlias

from onnx import ModelProto, NodeProto

from bisect_ort.graph.protos import schema_of, walk

# `sizes` list dimensions and `setting` acts like an attribute. `indices` and `boxes` point into another tensor,
# and so do `targets`, which must not repeat. `points` are data whose last axis holds coordinates.
InputRole: TypeAlias = Literal["data", "points", "boxes", "indices", "targets", "sizes", "setting"]
POINTERS = ("boxes", "indices", "targets")

# By the names that the operators' schemas give their inputs.
_INPUTS: dict[InputRole, str] = {
    "points": "grid",
    "boxes": "rois boxes",
    "indices": "indices batch_indices position_ids target I",
    "sizes": "shape sizes output_shape size image_shape sequence_lens M K",
    "setting": "axes axis pads starts ends steps repeats split scales roi depth k block_shape cond "
    "max_output_boxes_per_class dft_length frame_step frame_length",
}
_ROLES = {name: role for role, names in _INPUTS.items() for name in names.split()}


def roles_in(model: ModelProto) -> dict[str, InputRole]:
    """The values that are not plain data."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    roles: dict[str, InputRole] = {}
    for node in reversed(list(walk(model.graph.node))):
        formal = formal_inputs(node, opsets.get(node.domain, 1))
        for value, name in zip(node.input, formal, strict=False):
            role = "sizes" if node.op_type == "ConstantOfShape" else _ROLES.get(name)
            # Attention has a K too.
            if role == "sizes" and not _takes_only_integers(node, opsets.get(node.domain, 1), name):
                role = None
            if role == "indices" and node.op_type.startswith(("Scatter", "MaxUnpool")):
                role = "targets"
            if node.op_type in ("Identity", "Concat", "Cast"):
                role = roles.get(node.output[0])
            if role:
                roles[value] = role
    return roles


def formal_inputs(node: NodeProto, opset: int) -> list[str]:
    schema = schema_of(node, opset)
    return [parameter.name for parameter in schema.inputs] if schema else []


def _takes_only_integers(node: NodeProto, opset: int, name: str) -> bool:
    schema = schema_of(node, opset)
    return schema is not None and all(
        "int" in kind for each in schema.inputs if each.name == name for kind in each.types
    )
