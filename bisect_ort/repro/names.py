"""Taking the user's words out of a model: names, doc strings and metadata."""

from collections import ChainMap, Counter
from collections.abc import MutableMapping, Sequence
from dataclasses import replace

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, NodeProto, TensorShapeProto

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies, keep_only
from bisect_ort.repro.case import TestCase

_REMARKS = ("doc_string", "metadata_props", "denotation", "quantization_annotation", "training_info")


def without_remarks(case: TestCase) -> TestCase:
    """Exporters keep stack traces there, with the user's paths."""
    model = case.model()
    for message in _messages_in(model):
        for name in _REMARKS:
            if name in message.DESCRIPTOR.fields_by_name:
                message.ClearField(name)
    return case.with_model(model)


def anonymous(case: TestCase) -> TestCase:
    """Every new name holds a digit, so that a failure's signature leaves it out as it did the old one."""
    model, namer = case.model(), _Namer()
    names = namer.graph(model.graph, ChainMap(), "repro", case.problem.graph.inputs)
    for function in model.functions:
        namer.function(function)
    symbols: dict[str, str] = {}
    for message in _messages_in(model):
        if isinstance(message, TensorShapeProto.Dimension) and message.dim_param:
            message.dim_param = symbols.setdefault(message.dim_param, f"n{len(symbols)}")
    functions = {(function.domain, function.name): f"Function{at}" for at, function in enumerate(model.functions)}
    for node in Contents(model).nodes():
        node.op_type = functions.get((node.domain, node.op_type), node.op_type)
    local = {domain: f"local{at}" for at, (domain, _) in enumerate(functions) if domain not in ("", "com.microsoft")}
    for function in model.functions:
        function.name = functions[function.domain, function.name]
    for message in _messages_in(model):
        if (domain := getattr(message, "domain", "")) in local:
            message.domain = local[domain]  # type: ignore[attr-defined]
    runs = {run: {names[name]: value for name, value in feed.items()} for run, feed in case.problem.runs.items()}
    return replace(case, problem=case.problem.of(Graph(model), runs), anonymous=True)


class _Namer:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def graph(
        self, graph: GraphProto, outer: ChainMap[str, str], title: str, fed: Sequence[str] = ()
    ) -> MutableMapping[str, str]:
        graph.name, names = title, outer.new_child()
        for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
            names[tensor.name] = self._next("w")
            tensor.name = names[tensor.name]
        for sparse in graph.sparse_initializer:
            sparse.indices.ClearField("name")
        for value in graph.input:
            if value.name not in names.maps[0]:
                names[value.name] = self._next("x" if value.name in fed else "t")
        self._nodes(graph.node, names, [value.name for value in graph.output] if title == "repro" else [])
        keep_only(graph.value_info, [value for value in graph.value_info if value.name in names])
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = names[value.name]
        return names

    def function(self, function: FunctionProto) -> None:
        names = ChainMap({name: self._next("t") for name in function.input})
        self._nodes(function.node, names, [])
        function.input[:] = [names[name] for name in function.input]
        function.output[:] = [names[name] for name in function.output]
        del function.value_info[:]

    def _nodes(self, nodes: Sequence[NodeProto], names: ChainMap[str, str], results: Sequence[str]) -> None:
        for node in nodes:
            node.name = self._next("constant" if node.op_type == "Constant" else "node")
            node.input[:] = [name and names[name] for name in node.input]
            for body in bodies(node).values():
                self.graph(body, names, self._next("body"))
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")
            for name in filter(None, node.output):
                names[name] = self._next("y" if name in results else "w" if node.op_type == "Constant" else "t")
            node.output[:] = [name and names[name] for name in node.output]

    def _next(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"


def _messages_in(message: Message) -> list[Message]:
    found = [message]
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                found += _messages_in(item)
    return found
