"""The nodes to keep in float32, as ONNX Runtime's converters take them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import TensorProto

from bisect_ort.graph.graph import Graph
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import INTEGERS
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, Ports
from bisect_ort.targets.converter import Conversion, argument_of, lines_of

_TO_INTEGERS = "# Add to your call of quantize_dynamic, quantize_static or MatMulNBitsQuantizer:\n{argument}"
_UNNAMED = Note("Some of these nodes have no name, so no converter can be told to leave them.")
_THE_METHOD = Note(
    "Give the list to OnnxModel.convert_float_to_float16: the bare function still casts between blocked nodes."
)


@dataclass(frozen=True)
class Advice:
    """The converter's argument, the code around it, and what to know about it."""

    argument: str = ""
    code: str = ""
    notes: tuple[Note, ...] = ()


def list_for(conversion: Conversion, graph: Graph, names: Mapping[str, str]) -> list[str]:
    """What keeps some nodes of the graph as they are. `names` has each, with the name that the converter will see."""
    if conversion == "float16":
        return [*_float_constants_read_by(graph, names), *names.values()]
    if conversion == "int8-dynamic":
        # It splits a Gemm and renames it before it reads the list.
        gemms = [f"{name}_MatMul" for node, name in names.items() if graph.nodes[node].op_type == "Gemm"]
        return [*names.values(), *gemms]
    return list(names.values())


def needs_symbolic_shapes(graph: Graph) -> bool:
    """Only ONNX Runtime's own shape inference knows its operators."""
    return any(node.domain for node in graph.nodes.values())


def advice_on(alignment: Alignment, regions: Sequence[Region], original: LoadedModel, ports: Ports) -> Advice:
    """For the converter that seems to have made the rewritten model."""
    conversion = _conversion_of(alignment, regions)
    if conversion is None:
        return Advice()
    names = {node: original.labels[node].name for node in alignment.arithmetic(regions)}
    if not all(names.values()):
        return Advice(notes=(_UNNAMED,))
    kept = list_for(conversion, original.graph, names)
    argument = argument_of(conversion, kept)
    if conversion != "float16":
        return Advice(argument, _TO_INTEGERS.format(argument=argument))
    symbolic = needs_symbolic_shapes(original.graph)
    code = lines_of(conversion, original.name, "converted.onnx", kept, symbolic, _keeps_edges(ports))
    return Advice(argument, code, (_THE_METHOD,))


def _conversion_of(alignment: Alignment, regions: Sequence[Region]) -> Conversion | None:
    pairing = alignment.pairing
    formats = set[str]().union(*map(pairing.formats, regions))
    if formats == {"float16"}:
        return "float16"
    if formats != {INTEGERS}:
        return None
    operators = {pairing.rewritten.nodes[node].op_type for region in regions for node in region.rewritten}
    return "int8-dynamic" if "MatMulInteger" in operators else "int8-static"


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
