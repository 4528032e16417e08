"""The narrow number formats that a rewrite brought in, and the nodes that only convert to them and back."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from onnx import NodeProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import schema_of, walk
from bisect_ort.graph.shapes import infer_types
from bisect_ort.probe.limits import NARROW
from bisect_ort.tensors.store import is_float

INTEGERS = "integers"
_QUANTIZED = re.compile(r"[qQ]uantize|Integer|NBits|Bnb4|^Q[A-Z]")


def element_types(graph: Graph) -> dict[str, int]:
    """Inference ends at an invalid node, and the nodes behind it must still get values in their own format."""
    types = {value: known.tensor_type.elem_type for value, known in infer_types(graph).items()}
    for node in graph.nodes.values():
        if not all(types.get(value) for value in node.output if value):
            types |= _passed_on(node, graph.opset, types)
    return types


def _passed_on(node: NodeProto, opset: int, types: Mapping[str, int]) -> dict[str, int]:
    """The types that its operator gives the unknown results, as those of some inputs."""
    schema = schema_of(node, opset)
    if schema is None:
        return {}
    bound: dict[str, int] = {}
    for formal, value in zip(schema.inputs, node.input, strict=False):
        if types.get(value):
            bound.setdefault(formal.type_str, types[value])
    found = {}
    for formal, value in zip(schema.outputs, node.output, strict=False):
        if formal.type_str in bound and not types.get(value):
            found[value] = bound[formal.type_str]
    return found


def formats_of(nodes: Iterable[NodeProto], types: Mapping[str, int]) -> set[str]:
    found: set[str | None] = set()
    for node in walk(nodes):
        found.update(NARROW.get(types.get(value, 0)) for value in (*node.input, *node.output))
        found.add(INTEGERS if _QUANTIZED.search(node.op_type) else None)
    return set(filter(None, found))


class Conversions:
    """In the rewritten graph, a value and its casts and quantized copies are one *family*, known by its *root*."""

    def __init__(self, graph: Graph, original: Graph) -> None:
        self.graph, self.types = graph, element_types(graph)
        had = formats_of(original.nodes.values(), element_types(original))
        self.formats = formats_of(graph.nodes.values(), self.types) - had
        self.nodes: set[str] = set()
        self._roots: dict[str, str] = {}
        for name, node in graph.nodes.items():
            chain = self._chain(name)
            if chain:
                source = graph.nodes[chain[0]].input[0]
                self._roots[node.output[0]] = self.root(source)
                self.nodes.update(chain)

    def root(self, value: str) -> str:
        return self._roots.get(value, value)

    def family(self, root: str) -> list[str]:
        """In the order of the graph, so the last one has been through all that a reader may see."""
        return [root, *self._copies.get(root, ())]

    def nodes_after(self, root: str) -> set[str]:
        return self.graph.ancestors(self.family(root)[1:], self.nodes)

    @cached_property
    def _copies(self) -> dict[str, list[str]]:
        copies: dict[str, list[str]] = {}
        for value, root in self._roots.items():
            copies.setdefault(root, []).append(value)
        return copies

    def _chain(self, name: str) -> list[str]:
        """The nodes of the conversion that ends at this one, if any does."""
        graph, node = self.graph, self.graph.nodes[name]
        if node.op_type == "Cast" and all(is_float(self.types.get(v, 0)) for v in (*node.input, *node.output)):
            return [name] if self.formats & formats_of([node], self.types) else []
        source = graph.producer.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if source and INTEGERS in self.formats and graph.nodes[source].op_type == "QuantizeLinear":
            return [source, name]
        return []
