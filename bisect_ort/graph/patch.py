"""Other ways to write some nodes, for a copy of the model that a user can ship."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.prepare import instantiate
from bisect_ort.graph.protos import bodies, keep_only, renamed, schema_of, walk, writes
from bisect_ort.graph.shapes import infer_types

# Their result depends on the type itself, not only on the values.
_TYPE_BOUND = ("BitCast", "BitShift", "Cast", "CastLike", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")
_CONTRIB = "com.microsoft"
# ONNX Runtime had these before the standard did, and still has them under its own domain.
_TWINS = ("GatherND", "Gelu", "GridSample", "Range", "Trilu")
# GridSample's modes had these names before opset 20.
_OLD_MODES = {b"linear": b"bilinear", b"cubic": b"bicubic"}
_SEQUENCES_SINCE, _OPTIONALS_SINCE = 11, 15
# Computing in these and casting back gives what the narrow type would have given, up to rounding.
_WIDER: dict[int, int] = {TensorProto.BFLOAT16: TensorProto.FLOAT} | dict.fromkeys(
    (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16), TensorProto.INT32
)


def patched(graph: Graph, replacements: Mapping[str, Sequence[NodeProto]]) -> Graph:
    """A copy in which each named node, at any depth, has made way for others."""

    def visit(body: GraphProto) -> None:
        for node in body.node:
            for inner in bodies(node).values():
                visit(inner)
        if any(node.name in replacements for node in body.node):
            keep_only(body.node, [new for node in body.node for new in replacements.get(node.name, [node])])

    model = deepcopy(graph.proto)
    visit(model.graph)
    domains = {node.domain for nodes in replacements.values() for node in nodes}
    if _CONTRIB in domains.difference(opset.domain for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    return Graph(model)


def retyped(
    node: NodeProto, types: Mapping[str, TypeProto], wider: Mapping[int, int], opset: int
) -> list[NodeProto] | None:
    """The node between casts to the `wider` types and back, at each place where its operator takes such a type."""
    if bodies(node) or node.op_type in _TYPE_BOUND:
        return None
    own = {value: types[value].tensor_type.elem_type for value in (*node.input, *node.output) if value in types}
    schema = schema_of(node, opset)
    new, before, after, kinds = deepcopy(node), [], [], set[str]()
    for index, value in enumerate(node.input):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)] if schema else None
        if own.get(value) in wider and (formal is None or _takes(formal, wider[own[value]])):
            name = new.input[index] = _own_name(node, f"{index}_{value}")
            before.append(helper.make_node("Cast", [value], [name], name, to=wider[own[value]]))
            kinds.add(formal.type_str if formal else "")
    for index, value in enumerate(node.output):
        kind = schema.outputs[min(index, len(schema.outputs) - 1)].type_str if schema else ""
        if own.get(value) in wider and kind in kinds:
            name = new.output[index] = _own_name(node, value)
            after.append(helper.make_node("Cast", [name], [value], name, to=own[value]))
    return [*before, new, *after] if before else None


def _takes(formal: defs.OpSchema.FormalParameter, element_type: int) -> bool:
    return f"tensor({TensorProto.DataType.Name(element_type).lower()})" in formal.types


def in_float32(graph: Graph, nodes: Collection[str], types: Mapping[str, TypeProto]) -> Graph:
    """A copy in which these nodes, at any depth, compute in float32, with no cast between one and the next."""
    members = [node for node in walk(graph.proto.graph.node) if node.name in nodes]
    narrow = {value for value, known in types.items() if known.tensor_type.elem_type == TensorProto.FLOAT16}
    wide = {value: f"{value}_float32_0" for node in members for value in node.output if value in narrow}
    replacements = {}
    for node in members:
        cast_in = {value: _own_name(node, value) for value in node.input if value in narrow and value not in wide}
        inner = renamed(node, wide | cast_in, wide)
        for found in inner.attribute:
            if found.name == "to" and found.i == TensorProto.FLOAT16:
                found.i = TensorProto.FLOAT
        replacements[node.name] = [
            *(helper.make_node("Cast", [old], [new], new, to=TensorProto.FLOAT) for old, new in cast_in.items()),
            inner,
            *(
                helper.make_node("Cast", [wide[v]], [v], wide[v], to=TensorProto.FLOAT16)
                for v in node.output
                if v in wide
            ),
        ]
    return patched(graph, replacements)


def fenced(node: NodeProto, values: Collection[str], opset: int) -> list[NodeProto] | None:
    """These inputs and outputs of the node are wrapped and unwrapped, which no fusion crosses and few providers take.

    The wrapping is an optional, or before there were any, a sequence.
    """
    inputs, outputs = ({v: _own_name(node, v) for v in side if v in values} for side in (node.input, writes(node)))
    if opset < _SEQUENCES_SINCE or not (inputs or outputs):
        return None

    def fence(source: str, target: str, name: str) -> list[NodeProto]:
        wrapped, zero = f"{name}_in", f"{name}_first"
        if opset >= _OPTIONALS_SINCE:
            return [
                helper.make_node("Optional", [source], [wrapped], wrapped),
                helper.make_node("OptionalGetElement", [wrapped], [target], f"{name}_out"),
            ]
        return [
            helper.make_node("Constant", [], [zero], value=helper.make_tensor(zero, TensorProto.INT64, [], [0])),
            helper.make_node("SequenceConstruct", [source], [wrapped], wrapped),
            helper.make_node("SequenceAt", [wrapped, zero], [target], f"{name}_out"),
        ]

    return [
        *(added for old, new in inputs.items() for added in fence(old, new, new)),
        renamed(node, inputs, outputs),
        *(added for old, new in outputs.items() for added in fence(new, old, new)),
    ]


def expanded(node: NodeProto, types: Mapping[str, TypeProto], opset: int) -> list[NodeProto] | None:
    """The function body by which the specification defines the node's operator, if it has one for this opset."""
    schema = schema_of(node, opset)
    if node.domain or schema is None:
        return None
    plain = [version for version in schema.function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    typed = [version for version in schema.context_dependent_function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    call = deepcopy(node)
    given = {found.name for found in node.attribute}
    defaults = (found.default_value for name, found in schema.attributes.items() if name not in given)
    call.attribute.extend(default for default in defaults if default.name)
    if plain:
        data = schema.get_function_with_opset_version(max(plain))  # type: ignore[attr-defined]
    elif typed:
        inputs = [types.get(value, TypeProto()).SerializeToString() for value in node.input]
        data = schema.get_context_dependent_function_with_opset_version(max(typed), call.SerializeToString(), inputs)  # type: ignore[attr-defined]
    else:
        return None
    nodes = instantiate(FunctionProto.FromString(data), call, f"{node.name}_body_0/") if data else []
    for index, inner in enumerate(nodes):
        inner.name = f"{node.name}_body_{index}"
    return nodes or None


def twin(node: NodeProto) -> list[NodeProto] | None:
    """The same operator from ONNX Runtime's own domain, which most providers leave to the CPU."""
    if node.domain or node.op_type not in _TWINS:
        return None
    new = deepcopy(node)
    new.domain = _CONTRIB
    for found in new.attribute:
        if found.s in _OLD_MODES:
            found.s = _OLD_MODES[found.s]
    return [new]


def as_comparison(node: NodeProto) -> list[NodeProto] | None:
    """A Min or a Max of two tensors."""
    comparison = {"Min": "Less", "Max": "Greater"}.get(node.op_type)
    if node.domain or not comparison or len(node.input) != 2:
        return None
    picked = _own_name(node, "picked")
    return [
        helper.make_node(comparison, node.input, [picked], picked),
        helper.make_node("Where", [picked, *node.input], node.output, node.name),
    ]


def with_named_outputs(node: NodeProto) -> list[NodeProto] | None:
    """Each output that is left out gets a name, which nothing reads."""
    # The outputs that an old BatchNormalization has decide whether it trains.
    if all(node.output) or node.op_type == "BatchNormalization":
        return None
    new = deepcopy(node)
    new.output[:] = [name or _own_name(node, f"unused_{index}") for index, name in enumerate(node.output)]
    return [new]


def with_accuracy_level(graph: Graph, nodes: Collection[str], level: int) -> Graph:
    """The attribute lets these nodes compute in a narrow type, unless it is 0."""
    replacements = {name: deepcopy(graph.nodes[name]) for name in nodes if name in graph.nodes}
    for node in replacements.values():
        others = [found for found in node.attribute if found.name != "accuracy_level"]
        keep_only(node.attribute, [*others, helper.make_attribute("accuracy_level", level)])
    return patched(graph, {name: [node] for name, node in replacements.items()})


def _own_name(node: NodeProto, value: str) -> str:
    return f"{node.name}_patch_0_{value}"


def widen(graph: Graph, operators: Collection[str]) -> Graph:
    """The nodes of these operators compute bfloat16 and small integers in a wider type."""
    types = infer_types(graph)
    rewritten = {
        name: retyped(node, types, _WIDER, graph.opset)
        for name, node in graph.nodes.items()
        if node.op_type in operators
    }
    return patched(graph, {name: nodes for name, nodes in rewritten.items() if nodes})


def in_float64(model: ModelProto) -> ModelProto:
    """For an evaluator that follows the types of its inputs. `model` must hold its weights itself."""
    copy = deepcopy(model)
    for tensor in Contents(copy).tensors:
        if tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    for node in walk(copy.graph.node):
        for found in node.attribute:
            if found.name in ("to", "dtype") and found.i in (TensorProto.FLOAT, TensorProto.FLOAT16):
                found.i = TensorProto.DOUBLE
    return copy
