"""What a tensor means to the node that reads it, which decides how it may be changed."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from onnx import ModelProto, NodeProto, defs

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
    roles: dict[str, InputRole] = {}
    for node in reversed(list(walk(model.graph.node))):
        for value, formal in zip(node.input, formal_inputs(model, node), strict=False):
            role = "sizes" if node.op_type == "ConstantOfShape" else _ROLES.get(formal.name)
            # Attention has a K too.
            if role == "sizes" and not all("int" in kind for kind in formal.types):
                role = None
            if role == "indices" and node.op_type.startswith(("Scatter", "MaxUnpool")):
                role = "targets"
            if node.op_type in ("Identity", "Concat", "Cast"):
                role = roles.get(node.output[0])
            if role:
                roles[value] = role
    return roles


def schema_in(model: ModelProto, node: NodeProto) -> defs.OpSchema | None:
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return schema_of(node, opsets.get(node.domain, 1))


def formal_inputs(model: ModelProto, node: NodeProto) -> Sequence[defs.OpSchema.FormalParameter]:
    schema = schema_in(model, node)
    return schema.inputs if schema else []
