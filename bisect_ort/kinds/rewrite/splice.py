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
        graphs = (self._pairing.original, self._pairing.rewritten)
        self._original, self._rewritten = (_in_opset(graph, max(each.opset for each in graphs)) for graph in graphs)
        self._types = {name: value.type for name, value in alignment.expected.items() if isinstance(value, Tensor)}
        traced = {name: value.type for name, value in alignment.forced.items() if isinstance(value, Tensor)}
        # The readers of a value go by its declaration.
        traced = {name: kind for name, kind in traced.items() if name not in alignment.miswired}
        self._own_types = {**self._pairing.conversions.types, **traced}
        # A mixed model may be the rewritten one of a later comparison.
        self._mark = "_original"
        while any(self._mark in name for name in (*defined_in(self._rewritten.graph), *graphs[1].nodes)):
            self._mark += "_"

    def restoring(self, regions: Collection[Region]) -> Graph:
        pairing, mark, own_types = self._pairing, self._mark, self._own_types
        restored, conversions = {root for region in regions for root in region.made}, pairing.conversions
        outputs = {own: name for own, name in self._ports.outputs.items() if conversions.root(own) in restored}
        bridges: list[NodeProto] = []

        def bridged(source: str, have: int | None, wanted: int | None) -> str:
            if not (have and wanted) or have == wanted:
                return source
            bridges.append(helper.make_node("Cast", [source], [name := f"{source}{mark}_cast"], name, to=wanted))
            return name

        marked = {value: value + mark for value in defined_in(self._original.graph)}
        displaced = {own: f"{own}{mark}_displaced" for own in outputs}
        original_reads, rewritten_reads = dict(marked), dict(displaced)
        for root, value in pairing.pairs.items():
            if root in restored:
                rewritten_reads[root] = bridged(marked[value], self._types.get(value), own_types.get(root))
            else:
                source = root if root in self._ports.inputs else conversions.family(root)[-1]
                original_reads[value] = bridged(source, own_types.get(source), self._types.get(value))
        for own, name in outputs.items():
            have, wanted = self._types.get(name), pairing.rewritten.declared_type(own)
            operator, attributes = ("Cast", {"to": wanted}) if have and have != wanted else ("Identity", {})
            bridges.append(helper.make_node(operator, [marked[name]], [own], f"{own}{mark}_output", **attributes))  # type: ignore[arg-type]

        theirs = [renamed(node, original_reads, marked) for node in self._original.graph.node]
        for position, node in enumerate(walk(theirs)):
            node.name = (node.name or str(position)) + mark
        own_nodes = [renamed(node, rewritten_reads, displaced) for node in self._rewritten.graph.node]
        return self._pruned([*own_nodes, *theirs, *bridges], outputs)

    def _pruned(self, nodes: list[NodeProto], restored_outputs: Collection[str]) -> Graph:
        """Without the shapes that the rewritten model declares inside, which restored nodes may not keep to."""
        original, rewritten, declared = self._original, self._rewritten, self._pairing.rewritten.declared
        opsets = {entry.domain: entry for entry in (*original.opset_import, *rewritten.opset_import)}
        model = ModelProto(ir_version=max(original.ir_version, rewritten.ir_version), opset_import=opsets.values())
        model.graph.node.extend(nodes)
        model.graph.initializer.extend([*original.graph.initializer])
        for tensor in model.graph.initializer:
            tensor.name += self._mark
        model.graph.initializer.extend(rewritten.graph.initializer)
        model.graph.sparse_initializer.extend(rewritten.graph.sparse_initializer)
        both = Graph(model)
        outputs = [ValueInfoProto(name=name, type=declared[name].type) for name in self._pairing.rewritten.outputs]
        for output in outputs:
            if output.name in restored_outputs and output.type.HasField("tensor_type"):
                shape = self._pairing.original.declared[self._ports.outputs[output.name]].type.tensor_type.shape
                if shape.dim:
                    output.type.tensor_type.shape.CopyFrom(shape)
        needed = both.ancestors(self._pairing.rewritten.outputs, both.nodes)
        order = TopologicalSorter({node: both.sources(node) for node in both.ordered(needed)}).static_order()
        return both.rebuilt([both.nodes[node] for node in order], self._pairing.rewritten.declared_inputs, outputs)


def _in_opset(graph: Graph, opset: int) -> ModelProto:
    """A model that can't be converted stays as it is: if that matters, restoring everything will not heal."""
    if graph.opset not in (0, opset):
        with contextlib.suppress(version_converter.ConvertError, RuntimeError):
            model = version_converter.convert_version(graph.proto, opset)
            for position, node in enumerate(model.graph.node):
                node.name = node.name or f"converted_{position}"
            return model
    return graph.proto
