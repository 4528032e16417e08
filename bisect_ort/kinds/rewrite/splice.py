"""The rewritten model with some of its regions restored from the original."""

import contextlib
from collections.abc import Collection
from graphlib import TopologicalSorter

from onnx import ModelProto, NodeProto, ValueInfoProto, helper, version_converter

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import defined_in, renamed, walk
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.probe import Ports
from bisect_ort.tensors.store import Tensor


class Splicer:
    """Both graphs go into one, readers are pointed at one side or the other, and what nothing reads is left out.

    A cast or a quantization between two regions goes only when both are restored, as it does in the converters.
    """

    def __init__(self, alignment: Alignment, ports: Ports) -> None:
        self._pairing, self._ports = alignment.pairing, ports
        original, rewritten = self._pairing.original, self._pairing.rewritten
        opset = max(original.opset, rewritten.opset)
        self._original, self._rewritten = _in_opset(original, opset), _in_opset(rewritten, opset)
        self._types = {name: value.type for name, value in alignment.expected.items() if isinstance(value, Tensor)}
        self._own_types = dict(self._pairing.conversions.types)
        for name, value in alignment.forced.items():
            # The readers of a miswired value go by its declaration.
            if isinstance(value, Tensor) and name not in alignment.miswired:
                self._own_types[name] = value.type
        # It ends the names of the original. A mixed model may be the rewritten one of a later comparison.
        self._mark = "_original"
        while any(self._mark in name for name in (*defined_in(self._rewritten.graph), *rewritten.nodes)):
            self._mark += "_"

    def restoring(self, regions: Collection[Region]) -> Graph:
        pairing, mark, own_types = self._pairing, self._mark, self._own_types
        restored = {root for region in regions for root in region.made}
        outputs = {own: name for own, name in self._ports.outputs.items() if pairing.conversions.root(own) in restored}
        marked = {value: value + mark for value in defined_in(self._original.graph)}
        displaced = {own: f"{own}{mark}_displaced" for own in outputs}

        # At each pair, the readers of both graphs get the value of one.
        original_reads, rewritten_reads = dict(marked), dict(displaced)
        bridges: list[NodeProto] = []
        for root, value in pairing.pairs.items():
            if root in restored:
                rewritten_reads[root] = self._cast(marked[value], self._types.get(value), own_types.get(root), bridges)
            else:
                source = root if root in self._ports.inputs else pairing.conversions.family(root)[-1]
                original_reads[value] = self._cast(source, own_types.get(source), self._types.get(value), bridges)
        bridges += [self._output(own, name) for own, name in outputs.items()]

        their_nodes = [renamed(node, original_reads, marked) for node in self._original.graph.node]
        for position, node in enumerate(walk(their_nodes)):
            node.name = (node.name or str(position)) + mark
        own_nodes = [renamed(node, rewritten_reads, displaced) for node in self._rewritten.graph.node]
        return self._pruned(self._holding([*own_nodes, *their_nodes, *bridges]), outputs)

    def _cast(self, source: str, have: int | None, wanted: int | None, bridges: list[NodeProto]) -> str:
        """The value in the `wanted` type. A Cast for that goes into `bridges`."""
        if not (have and wanted) or have == wanted:
            return source
        name = f"{source}{self._mark}_cast"
        bridges.append(helper.make_node("Cast", [source], [name], name, to=wanted))
        return name

    def _output(self, own: str, name: str) -> NodeProto:
        """It makes the rewritten model's output from the original's."""
        have, wanted = self._types.get(name), self._pairing.rewritten.declared_type(own)
        source, node_name = name + self._mark, f"{own}{self._mark}_output"
        if have and have != wanted:
            return helper.make_node("Cast", [source], [own], node_name, to=wanted)
        return helper.make_node("Identity", [source], [own], node_name)

    def _holding(self, nodes: list[NodeProto]) -> Graph:
        """With the weights and the opsets of both models."""
        original, rewritten = self._original, self._rewritten
        opsets = {entry.domain: entry for entry in (*original.opset_import, *rewritten.opset_import)}
        model = ModelProto(ir_version=max(original.ir_version, rewritten.ir_version), opset_import=opsets.values())
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(original.graph.initializer)
        for tensor in model.graph.initializer:
            tensor.name += self._mark
        model.graph.initializer.extend(rewritten.graph.initializer)
        model.graph.sparse_initializer.extend(rewritten.graph.sparse_initializer)
        return Graph(model)

    def _pruned(self, both: Graph, restored_outputs: Collection[str]) -> Graph:
        """Without the shapes that the rewritten model declares inside, which restored nodes may not keep to."""
        original, rewritten, outputs = self._pairing.original, self._pairing.rewritten, []
        for name in rewritten.outputs:
            output = ValueInfoProto(name=name, type=rewritten.declared[name].type)
            if name in restored_outputs and output.type.HasField("tensor_type"):
                shape = original.declared[self._ports.outputs[name]].type.tensor_type.shape
                if shape.dim:
                    output.type.tensor_type.shape.CopyFrom(shape)
            outputs.append(output)
        needed = both.ordered(both.ancestors(rewritten.outputs, both.nodes))
        order = TopologicalSorter({node: both.sources(node) for node in needed}).static_order()
        return both.rebuilt([both.nodes[node] for node in order], rewritten.declared_inputs, outputs)


def _in_opset(graph: Graph, opset: int) -> ModelProto:
    """A model that can't be converted stays as it is: if that matters, restoring everything will not heal."""
    if graph.opset not in (0, opset):
        with contextlib.suppress(version_converter.ConvertError, RuntimeError):
            model = version_converter.convert_version(graph.proto, opset)
            for position, node in enumerate(model.graph.node):
                node.name = node.name or f"converted_{position}"
            return model
    return graph.proto
