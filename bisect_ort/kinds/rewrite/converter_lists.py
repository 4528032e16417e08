"""The nodes to keep in float32, as ONNX Runtime's converters take them."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute, bodies, walk
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import INTEGERS
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, Ports
from bisect_ort.targets.converter import Conversion, argument_of, lines_of

# ONNX Runtime's tools, each with the conversion whose list it takes.
_CONVERSIONS: dict[str, Conversion] = {
    "OnnxModel.convert_float_to_float16": "float16",
    "quantize_dynamic": "int8-dynamic",
    "quantize_static": "int8-static",
    "MatMulNBitsQuantizer": "int8-static",
    "MatMulBnb4Quantizer": "int8-static",
}
FLOAT16_IN_A_BODY = Note(
    "ONNX Runtime's float16 converter can't leave a node inside an If, a Loop or a Scan: it puts the casts outside."
)
_HOLDS_BODIES = Note("No list is given: to name an If, a Loop or a Scan doesn't keep a quantizer out of its bodies.")
_UNNAMED = Note("Some of these nodes have no name, so no converter can be told to leave them.")
_THE_METHOD = Note(
    "Give the list to OnnxModel.convert_float_to_float16: the bare function still casts between blocked nodes."
)


@dataclass(frozen=True)
class Advice:
    """An argument, the tool that takes it, the code around it, and what to know about it."""

    argument: str = ""
    tool: str = ""
    code: str = ""
    notes: tuple[Note, ...] = ()


def list_for(conversion: Conversion, graph: Graph, names: Mapping[str, str]) -> list[str]:
    """What keeps some nodes of the graph as they are. `names` has each, with the name that the converter will see."""
    if conversion == "float16":
        return [*_float_constants_read_by(graph, names), *names.values()]
    if conversion == "int8-dynamic":
        # It splits a Gemm and renames it before it reads the list.
        gemms = {node.name for node in walk(graph.nodes.values()) if node.op_type == "Gemm"}
        return [*names.values(), *(f"{name}_MatMul" for node, name in names.items() if node in gemms)]
    return list(names.values())


def needs_symbolic_shapes(graph: Graph) -> bool:
    """Only ONNX Runtime's own shape inference knows its operators."""
    return any(node.domain for node in walk(graph.nodes.values()))


def advice_on(regions: Mapping[Region, Alignment], original: LoadedModel, ports: Ports) -> Advice:
    """For the converter that seems to have made these regions, each of which is given with its graph's alignment."""
    tool = _tool_of(regions, ports.rewritten)
    if tool is None:
        return Advice()
    nodes = [node for region, alignment in regions.items() for node in alignment.arithmetic([region])]
    labels = sorted(((node, original.labels[node]) for node in set(nodes)), key=lambda entry: entry[1].id)
    names, conversion = {node: label.name for node, label in labels}, _CONVERSIONS[tool]
    holds_bodies = any(bodies(node) for node in walk(original.graph.nodes.values()) if node.name in names)
    if holds_bodies and conversion != "float16" and tool != "quantize_static":
        return Advice(notes=(_HOLDS_BODIES,))
    if conversion == "float16" and not names.keys() <= original.graph.nodes.keys():
        return Advice(notes=(FLOAT16_IN_A_BODY,))
    if not all(names.values()):
        return Advice(notes=(_UNNAMED,))
    # The branches of an If may use the same names.
    kept = list(dict.fromkeys(list_for(conversion, original.graph, names)))
    argument = argument_of(conversion, kept)
    if conversion != "float16":
        return Advice(argument, tool, f"# Add to your call of {tool}:\n{argument}")
    symbolic = needs_symbolic_shapes(original.graph)
    code = lines_of(conversion, original.name, "converted.onnx", kept, symbolic, _keeps_edges(ports))
    return Advice(argument, tool, code, (_THE_METHOD,))


def _tool_of(regions: Mapping[Region, Alignment], rewritten: Graph) -> str | None:
    """By the operators that it writes. None for a format that ONNX Runtime has no tool for, or for a mix."""
    formats, nodes = set[str](), list[NodeProto]()
    for region, alignment in regions.items():
        formats |= alignment.pairing.formats(region)
        nodes += map(alignment.pairing.rewritten.nodes.__getitem__, region.rewritten)
    if formats == {"float16"}:
        return "OnnxModel.convert_float_to_float16"
    if formats != {INTEGERS}:
        return None
    operators = {node.op_type for node in nodes}
    if any(attribute(node, "block_size") for node in nodes):
        return "MatMulBnb4Quantizer" if "MatMulBnb4" in operators else "MatMulNBitsQuantizer"
    # Only the static quantizer gives a computed value a fixed scale.
    has_fixed_scales = any(node.op_type == "QuantizeLinear" for node in walk(rewritten.nodes.values()))
    return "quantize_static" if has_fixed_scales and "DynamicQuantizeLinear" not in operators else "quantize_dynamic"


def _keeps_edges(ports: Ports) -> bool:
    edges = (*ports.inputs.items(), *ports.outputs.items())
    return all(ports.rewritten.declared_type(own) == ports.original.declared_type(name) for own, name in edges)


def _float_constants_read_by(graph: Graph, nodes: Mapping[str, str]) -> list[str]:
    """An initializer follows its readers, but a Constant node is converted unless it is on the list too."""
    read, found = set(graph.needs(nodes)), []
    for node in graph.proto.graph.node:
        is_read_constant = node.op_type == "Constant" and node.output[0] in read
        if is_read_constant and node.name and node.attribute[0].t.data_type == TensorProto.FLOAT:
            found.append(node.name)
    return found
