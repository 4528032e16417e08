"""Every node, graph and stored tensor of a model, at any depth, found in one walk."""

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

# Nodes, those in bodies too, each with how deep it lies.
Nested = list[tuple[NodeProto, int]]


class Contents:
    """Of a model with its local functions, or of one graph."""

    def __init__(self, model: ModelProto | GraphProto) -> None:
        self.graphs: list[GraphProto] = []
        self.tensors: list[TensorProto] = []
        self.main = self._graph(model.graph if isinstance(model, ModelProto) else model, 0)
        self.functions: dict[tuple[str, str, str], Nested] = {}
        for function in model.functions if isinstance(model, ModelProto) else ():
            defaults = [entry for attribute in function.attribute_proto for entry in self._attribute(attribute, 0)]
            self.functions[function.domain, function.name, function.overload] = defaults + self._nodes(function.node, 0)

    def nodes(self) -> Iterator[NodeProto]:
        return (node for nested in (self.main, *self.functions.values()) for node, _ in nested)

    def external(self) -> list[TensorProto]:
        return [tensor for tensor in self.tensors if tensor.data_location == TensorProto.EXTERNAL]

    def constants(self) -> Iterator[tuple[str, TensorProto]]:
        """The tensors that nodes read by name."""
        yield from ((tensor.name, tensor) for graph in self.graphs for tensor in graph.initializer)
        for node in self.nodes():
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                yield node.output[0], node.attribute[0].t

    def _graph(self, graph: GraphProto, depth: int) -> Nested:
        self.graphs.append(graph)
        self.tensors += graph.initializer
        self._sparse(graph.sparse_initializer)
        return self._nodes(graph.node, depth)

    def _nodes(self, nodes: Iterable[NodeProto], depth: int) -> Nested:
        found = []
        for node in nodes:
            found.append((node, depth))
            for attribute in node.attribute:
                found += self._attribute(attribute, depth)
        return found

    def _attribute(self, attribute: AttributeProto, depth: int) -> Nested:
        # By what is set, not by the declared type, which old models leave out.
        found = []
        for field, value in attribute.ListFields():
            items = [value] if field.name in ("t", "g", "sparse_tensor") else value
            if field.name in ("t", "tensors"):
                self.tensors += items
            elif field.name in ("sparse_tensor", "sparse_tensors"):
                self._sparse(items)
            elif field.name in ("g", "graphs"):
                found += [entry for graph in items for entry in self._graph(graph, depth + 1)]
        return found

    def _sparse(self, tensors: Iterable[SparseTensorProto]) -> None:
        self.tensors += (part for tensor in tensors for part in (tensor.values, tensor.indices))
