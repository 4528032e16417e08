"""The nodes to keep in float32, as ONNX Runtime's converters take them."""

from collections.abc import Iterator, Sequence

from bisect_ort.graph.weights import array_of
from bisect_ort.notes import Note
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.conversions import INTEGERS
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.parts.regions.ranges import misfit_in_float16
from bisect_ort.probe import LoadedModel, Ports
from bisect_ort.targets.converter import argument_of, lines_of

_TO_INTEGERS = "# Add to your call of quantize_dynamic, quantize_static or MatMulNBitsQuantizer:\n{argument}"


def advice(
    alignment: Alignment, regions: Sequence[Region], loaded: LoadedModel, ports: Ports
) -> tuple[str, str, list[Note]]:
    """The argument, the code around it, and what to know about it."""
    graph, nodes = loaded.graph, alignment.arithmetic(regions)
    formats = set[str]().union(*map(alignment.pairing.formats, regions))
    if formats not in ({INTEGERS}, {"float16"}):
        return "", "", []
    names = [loaded.labels[node].name for node in nodes]
    if not all(names):
        return "", "", [Note("Some of these nodes have no name, so no converter can be told to leave them.")]
    if INTEGERS in formats:
        argument = f"nodes_to_exclude={[*names, *_renamed_gemms(alignment, regions, loaded)]!r}"
        return argument, _TO_INTEGERS.format(argument=argument), []
    names = [*_misfit_constants(alignment, nodes), *names]
    edges = (*ports.inputs.items(), *ports.outputs.items())
    types = ((ports.rewritten.declared[own].type, graph.declared[name].type) for own, name in edges)
    keeps = all(own.tensor_type.elem_type == theirs.tensor_type.elem_type for own, theirs in types)
    note = "Give the list to OnnxModel.convert_float_to_float16: the bare function still casts between blocked nodes."
    symbolic = any(node.domain for node in graph.nodes.values())
    code = lines_of("float16", loaded.name, "converted.onnx", names, symbolic, keeps)
    return argument_of("float16", names), code, [Note(note)]


def _renamed_gemms(alignment: Alignment, regions: Sequence[Region], loaded: LoadedModel) -> Iterator[str]:
    """quantize_dynamic splits a Gemm and renames it before it reads the list."""
    for region in regions:
        if any(alignment.pairing.rewritten.nodes[node].op_type == "MatMulInteger" for node in region.rewritten):
            labels = map(loaded.labels.__getitem__, region.original)
            yield from (f"{node.name}_MatMul" for node in labels if node.op_type == "Gemm")


def _misfit_constants(alignment: Alignment, nodes: Sequence[str]) -> Iterator[str]:
    """An initializer follows its readers, but a Constant node is converted unless it is on the list too."""
    graph = alignment.pairing.original
    read = set(graph.needs(nodes))
    for node in graph.proto.graph.node:
        stored = graph.constant(node.output[0]) if node.op_type == "Constant" and node.output[0] in read else None
        if stored is not None and node.name:
            values = array_of(stored, alignment.store)
            if values.dtype.kind == "f" and misfit_in_float16(values):
                yield node.name
