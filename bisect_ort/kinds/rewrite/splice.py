"""The rewritten model with some of its regions restored from the original."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from graphlib import TopologicalSorter

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, version_converter

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies, captured_by, defined_in, renamed, walk
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.bodies import PairedBody, Place
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.probe import Ports
from bisect_ort.tensors.store import Tensor


class Splicer:
    """For a whole model, whose regions may lie in its bodies."""

    def __init__(self, alignment: Alignment, ports: Ports) -> None:
        self._ports, self._mark = ports, _mark_for(ports.rewritten)
        self._top = _GraphSplicer(alignment, ports, self._mark)
        self._bodies: dict[Place, tuple[PairedBody, _GraphSplicer]] = {}

    def add(self, body: PairedBody) -> None:
        """After the body that it lies in, if any."""
        own_inputs = {value.name: body.ports.inputs[value.name] for value in body.rewritten.input}
        ports = replace(body.ports, inputs=own_inputs)
        self._bodies[body.place] = body, _GraphSplicer(body.alignment, ports, self._mark)

    def restoring(self, regions: Collection[Region]) -> Ports:
        """The mixed model is its `rewritten` one. It gets back the lost inputs that restored nodes read."""
        mixed_bodies: dict[Place, GraphProto] = {}
        for place, (body, splicer) in reversed(self._bodies.items()):
            if splicer.is_touched(regions, mixed_bodies):
                mixed_bodies[place] = self._as_body(splicer.restoring(regions, mixed_bodies), body)
        return self._with_lost_inputs(self._top.restoring(regions, mixed_bodies))

    def _as_body(self, mixed: Graph, body: PairedBody) -> GraphProto:
        """The weights of the graphs around it stay there, so that other bodies still share them."""
        outside = {*captured_by(body.rewritten), *(value + self._mark for value in captured_by(body.original))}
        return helper.make_graph(
            [node for node in mixed.proto.graph.node if outside.isdisjoint(node.output)],
            body.rewritten.name,
            list(body.rewritten.input),
            [mixed.declared[value.name] for value in body.rewritten.output],
            [tensor for tensor in mixed.proto.graph.initializer if tensor.name not in outside],
            sparse_initializer=list(body.rewritten.sparse_initializer),
        )

    def _with_lost_inputs(self, mixed: Graph) -> Ports:
        ports, original, taken = self._ports, self._ports.original, defined_in(mixed.proto.graph)
        lost = {name + self._mark: name for name in original.inputs if name + self._mark in mixed.readers}
        if not lost:
            return replace(ports, rewritten=mixed)
        # The rewritten model may have given the name to something else.
        names = {marked: marked if name in taken else name for marked, name in lost.items()}
        inputs = [
            ValueInfoProto(name=names[marked], type=original.declared[name].type) for marked, name in lost.items()
        ]
        nodes = [renamed(node, names, {}) for node in mixed.nodes.values()]
        mixed = mixed.rebuilt(nodes, [*mixed.declared_inputs, *inputs], list(mixed.proto.graph.output))
        regained = {names[marked]: name for marked, name in lost.items()}
        return replace(ports, rewritten=mixed, inputs={**ports.inputs, **regained})


class _GraphSplicer:
    """Both graphs go into one, readers are pointed at one side or the other, and what nothing reads is left out.

    A cast or a quantization between two regions goes only when both are restored, as it does in the converters.
    An input of the original that `ports` lacks is read under its marked name, for the graph around it to supply.
    """

    def __init__(self, alignment: Alignment, ports: Ports, mark: str) -> None:
        self._pairing, self._ports, self._mark = alignment.pairing, ports, mark
        original, rewritten = self._pairing.original, self._pairing.rewritten
        opset = max(original.opset, rewritten.opset)
        self._original, self._rewritten = _in_opset(original, opset), _in_opset(rewritten, opset)
        self._types = {name: value.type for name, value in alignment.expected.items() if isinstance(value, Tensor)}
        self._own_types = dict(self._pairing.conversions.types)
        for name, value in alignment.forced.items():
            # The readers of a miswired value go by its declaration.
            if isinstance(value, Tensor) and name not in alignment.miswired:
                self._own_types[name] = value.type
        self._regions = set(self._pairing.regions)

    def is_touched(self, regions: Collection[Region], mixed_bodies: Collection[Place]) -> bool:
        holds_a_mixed_body = any(node in self._pairing.rewritten.nodes for node, _ in mixed_bodies)
        return holds_a_mixed_body or not self._regions.isdisjoint(regions)

    def restoring(self, regions: Collection[Region], mixed_bodies: Mapping[Place, GraphProto]) -> Graph:
        pairing, mark, own_types = self._pairing, self._mark, self._own_types
        restored = {root for region in self._regions.intersection(regions) for root in region.made}
        outputs = {own: name for own, name in self._ports.outputs.items() if pairing.conversions.root(own) in restored}
        marked = {value: value + mark for value in defined_in(self._original.graph)}
        displaced = {own: f"{own}{mark}_displaced" for own in outputs}

        # At each pair, the readers of both graphs get the value of one.
        original_reads, rewritten_reads = dict(marked), dict(displaced)
        bridges: list[NodeProto] = []
        for root, value in pairing.pairs.items():
            if root in restored:
                rewritten_reads[root] = self._cast(marked[value], self._types.get(value), own_types.get(root), bridges)
            elif root in self._ports.inputs or root not in pairing.rewritten.inputs:
                source = root if root in self._ports.inputs else pairing.conversions.family(root)[-1]
                original_reads[value] = self._cast(source, own_types.get(source), self._types.get(value), bridges)
        bridges += [self._output(own, name) for own, name in outputs.items()]

        their_nodes = [renamed(node, original_reads, marked) for node in self._original.graph.node]
        for position, node in enumerate(walk(their_nodes)):
            node.name = (node.name or str(position)) + mark
        # Nodes that were restored inside a body read what they capture as the original's other nodes do.
        rewritten_reads |= {marked[value]: original_reads[value] for value in marked}
        own_nodes = _with_bodies(self._rewritten.graph.node, mixed_bodies)
        own_nodes = [renamed(node, rewritten_reads, displaced) for node in own_nodes]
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
        have, wanted = self._types.get(name), self._pairing.rewritten.declared_type(own) or self._own_types.get(own)
        source, node_name = name + self._mark, f"{own}{self._mark}_output"
        if have and wanted and have != wanted:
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


def _mark_for(rewritten: Graph) -> str:
    """It ends the names of the original. A mixed model may be the rewritten one of a later comparison."""
    contents, mark = Contents(rewritten.proto), "_original"
    names = {node.name for node in contents.nodes()}.union(*map(defined_in, contents.graphs))
    while any(mark in name for name in names):
        mark += "_"
    return mark


def _with_bodies(nodes: Sequence[NodeProto], new_bodies: Mapping[Place, GraphProto]) -> list[NodeProto]:
    found = []
    for node in nodes:
        roles = [role for name, role in new_bodies if name == node.name]
        found.append(deepcopy(node) if roles else node)
        for role in roles:
            bodies(found[-1])[role].CopyFrom(new_bodies[node.name, role])
    return found


def _in_opset(graph: Graph, opset: int) -> ModelProto:
    """A model that can't be converted stays as it is: if that matters, restoring everything will not heal."""
    if graph.opset not in (0, opset):
        with contextlib.suppress(version_converter.ConvertError, RuntimeError):
            model = version_converter.convert_version(graph.proto, opset)
            for position, node in enumerate(model.graph.node):
                node.name = node.name or f"converted_{position}"
            return model
    return graph.proto
