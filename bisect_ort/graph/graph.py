"""A model with an index of its top-level graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from bisect_ort.graph.operators import MEASURING
from bisect_ort.graph.ort_format import is_outline, refuse_outline
from bisect_ort.graph.protos import reads, writes
from bisect_ort.tensors.store import Feed


class Graph:
    """Never changed once made. Nodes are in topological order, and known by their names, which are unique.

    Constant nodes count among the `constants`, not the `nodes`. `file` is the user's own, where it holds this model.
    """

    def __init__(self, proto: ModelProto, file: Path | None = None) -> None:
        self.proto, self.file = proto, file
        body = proto.graph
        self.nodes = {node.name: node for node in body.node if node.op_type != "Constant"}
        self.constants = {tensor.name for tensor in body.initializer}
        self.constants.update(sparse.values.name for sparse in body.sparse_initializer)
        self.constants.update(node.output[0] for node in body.node if node.op_type == "Constant")
        self.inputs = [value.name for value in body.input if value.name not in self.constants]
        self.outputs = list(dict.fromkeys(value.name for value in body.output))

    @property
    def can_be_cut(self) -> bool:
        """Of a .ort file we have only an outline."""
        return not is_outline(self.proto)

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.proto.opset_import if entry.domain in ("", "ai.onnx")), 0)

    @cached_property
    def reads(self) -> Mapping[str, tuple[str, ...]]:
        return {name: reads(node) for name, node in self.nodes.items()}

    @cached_property
    def writes(self) -> Mapping[str, tuple[str, ...]]:
        return {name: writes(node) for name, node in self.nodes.items()}

    @cached_property
    def producer(self) -> Mapping[str, str]:
        return {value: name for name, values in self.writes.items() for value in values}

    @cached_property
    def readers(self) -> Mapping[str, list[str]]:
        readers = defaultdict(list)
        for name, values in self.reads.items():
            for value in values:
                readers[value].append(name)
        return dict(readers)

    @cached_property
    def data_values(self) -> frozenset[str]:
        """Those that follow from the values of the inputs, and not only from their shapes or from constants."""
        data = set(self.inputs)
        for name, node in self.nodes.items():
            if node.op_type not in MEASURING and not data.isdisjoint(self.reads[name]):
                data.update(self.writes[name])
        return frozenset(data)

    @cached_property
    def declared(self) -> Mapping[str, ValueInfoProto]:
        body = self.proto.graph
        return {value.name: value for value in (*body.value_info, *body.output, *body.input)}

    @property
    def declared_inputs(self) -> list[ValueInfoProto]:
        return [self.declared[name] for name in self.inputs]

    def declared_type(self, value: str) -> int:
        """The element type. 0 if the value is not declared as a tensor."""
        return self.declared[value].type.tensor_type.elem_type if value in self.declared else 0

    @cached_property
    def serialized(self) -> bytes:
        data: bytes = self.proto.SerializeToString(deterministic=True)
        return data

    @cached_property
    def _position(self) -> Mapping[str, int]:
        return {name: index for index, name in enumerate(self.nodes)}

    @cached_property
    def _stored(self) -> Mapping[str, TensorProto | NodeProto]:
        body = self.proto.graph
        from_nodes = {node.output[0]: node for node in body.node if node.op_type == "Constant"}
        return {**from_nodes, **{tensor.name: tensor for tensor in body.initializer}}

    def constant(self, value: str) -> TensorProto | None:
        source = self._stored.get(value)
        if isinstance(source, NodeProto):
            return source.attribute[0].t if source.attribute[0].name == "value" else None
        return source

    @cached_property
    def overridable(self) -> list[str]:
        """The initializers that are inputs too. Before IR 4 all had to be, and none could be overridden."""
        listed = (value.name for value in self.proto.graph.input)
        return [name for name in listed if name in self.constants] if self.proto.ir_version >= 4 else []

    def feed_from(self, values: Feed) -> Feed:
        """A value for each input, and for each initializer that `values` overrides."""
        overridden = (name for name in self.overridable if name in values)
        return {name: values.get(name) for name in (*self.inputs, *overridden)}

    def ordered(self, nodes: Iterable[str]) -> list[str]:
        return sorted(nodes, key=self._position.__getitem__)

    def sources(self, node: str) -> list[str]:
        return list(dict.fromkeys(self.producer[value] for value in self.reads[node] if value in self.producer))

    def sinks(self, node: str) -> list[str]:
        return list(dict.fromkeys(reader for value in self.writes[node] for reader in self.readers.get(value, ())))

    def ancestors(self, values: Iterable[str], within: Collection[str]) -> set[str]:
        """The nodes of `within` that these values are computed by, without leaving it."""
        found: set[str] = set()
        pending = [self.producer[value] for value in values if value in self.producer]
        while pending:
            if (node := pending.pop()) in within and node not in found:
                found.add(node)
                pending += self.sources(node)
        return found

    def descendants(self, nodes: Iterable[str]) -> set[str]:
        """The nodes that depend on the results of these."""
        found: set[str] = set()
        pending = [sink for node in nodes for sink in self.sinks(node)]
        while pending:
            node = pending.pop()
            if node not in found:
                found.add(node)
                pending += self.sinks(node)
        return found

    def needs(self, nodes: Iterable[str]) -> list[str]:
        """The values that these nodes read from outside, constants included."""
        inside = set(nodes)
        used = (value for node in self.ordered(inside) for value in self.reads[node])
        return [value for value in dict.fromkeys(used) if self.producer.get(value) not in inside]

    def results(self, nodes: Iterable[str]) -> list[str]:
        """The values of these nodes that the rest of the model uses. An unused output stays unused."""
        inside, outputs = set(nodes), set(self.outputs)
        made = (value for node in self.ordered(inside) for value in self.writes[node])
        return [value for value in made if value in outputs or not inside.issuperset(self.readers.get(value, ()))]

    def with_nodes(self, nodes: Iterable[NodeProto]) -> "Graph":
        """Other nodes between the same inputs and outputs."""
        return self.rebuilt(list(nodes), self.declared_inputs, list(self.proto.graph.output))

    def exposing(self, values: Iterable[str]) -> "Graph":
        """With these values as outputs too."""
        added = [ValueInfoProto(name=value) for value in values if value not in self.outputs]
        return self.rebuilt(list(self.nodes.values()), self.declared_inputs, [*self.proto.graph.output, *added])

    def rebuilt(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[ValueInfoProto],
        outputs: Sequence[ValueInfoProto],
        initializers: Sequence[TensorProto] = (),
    ) -> "Graph":
        """Another graph with this model's IR version, opsets and functions, and the constants that it reads."""
        source = self.proto
        refuse_outline(source)
        model = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
        body = model.graph
        body.name = "cut"
        made = {value for node in nodes for value in node.output}
        given = made | {value.name for value in inputs} | {tensor.name for tensor in initializers}
        used = [*(value for node in nodes for value in reads(node)), *(value.name for value in outputs)]
        carried = [value for value in dict.fromkeys(used) if value in self.constants and value not in given]
        stored = [self._stored[value] for value in carried if value in self._stored]
        body.node.extend([*(node for node in stored if isinstance(node, NodeProto)), *nodes])
        body.initializer.extend([*(tensor for tensor in stored if isinstance(tensor, TensorProto)), *initializers])
        body.sparse_initializer.extend(s for s in source.graph.sparse_initializer if s.values.name in carried)
        body.input.extend(inputs)
        # An initializer that is also an input is no constant to the runtime. Before IR 4, all had to be inputs.
        listed = {value.name for value in source.graph.input}.intersection(carried)
        for tensor in body.initializer:
            if tensor.name in listed:
                body.input.append(self.declared[tensor.name])
            elif source.ir_version < 4:
                body.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        body.output.extend(outputs)
        inner = made.difference(value.name for value in outputs)
        body.value_info.extend(value for value in source.graph.value_info if value.name in inner)
        return Graph(model)
