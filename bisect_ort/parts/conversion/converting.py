"""The user's model through a converter, with some nodes left as they are."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from onnx import TensorProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.read import read_model
from bisect_ort.graph.weights import as_the_user_stored_it
from bisect_ort.probe import LoadedModel
from bisect_ort.targets.converter import Conversion, Converter, argument_of, lines_of
from bisect_ort.tensors.store import Feed, Store

CONVERTED, NAMED = "converted.onnx", "named.onnx"


@dataclass
class Converting:
    """`original` has its random nodes. `comparable` gives a result fixed values in their place."""

    conversion: Conversion
    original: LoadedModel
    calibration: Sequence[Feed]
    converter: Converter
    store: Store
    comparable: Callable[[LoadedModel], LoadedModel]
    _made: dict[frozenset[str], LoadedModel] = field(default_factory=dict)

    @property
    def needs_names(self) -> bool:
        """A converter knows nodes by name, so a model whose nodes lack names of their own is handed over with ours."""
        return any(name != node.name for name, node in self.original.labels.items())

    def without(self, kept: Collection[str]) -> LoadedModel:
        """The converter's result. Its file stays only until the next is made."""
        key = frozenset(kept)
        if key not in self._made:
            self.convert(key, self.store.folder / CONVERTED)
            loaded = LoadedModel.of(replace(read_model(self.store.folder / CONVERTED), loadable=False), self.store)
            self._made[key] = self.comparable(loaded)
        return self._made[key]

    def convert(self, kept: Collection[str], out: Path) -> None:
        # The lines would leave an earlier result alone, and choose another name.
        out.unlink(missing_ok=True)
        self.converter.run(self.lines(kept, str(self._file.absolute()), str(out.absolute())), self.calibration)

    def lines(self, kept: Collection[str], model: str, out: str) -> str:
        symbolic = any(node.domain for node in self.original.graph.nodes.values())
        return lines_of(self.conversion, model, out, self._listed(kept), symbolic)

    def argument(self, kept: Collection[str]) -> str:
        return argument_of(self.conversion, self._listed(kept))

    def _listed(self, kept: Collection[str]) -> list[str]:
        graph = self.original.graph
        names = graph.ordered(graph.nodes.keys() & kept)
        if self.conversion == "int8-dynamic":
            # It splits a Gemm and renames it before it reads the list.
            return [*names, *(f"{name}_MatMul" for name in names if graph.nodes[name].op_type == "Gemm")]
        return [*_float_constants(graph, names), *names] if self.conversion == "float16" else names

    @cached_property
    def _file(self) -> Path:
        graph = self.original.graph
        return graph.file or self.store.folder / self.store.put_bytes(as_the_user_stored_it(graph, self.store), ".onnx")


def _float_constants(graph: Graph, nodes: Sequence[str]) -> list[str]:
    """An initializer follows its readers, but a Constant node is converted unless it is on the list too."""
    read = set(graph.needs(nodes))
    constants = (node for node in graph.proto.graph.node if node.op_type == "Constant" and node.output[0] in read)
    return [node.name for node in constants if node.name and node.attribute[0].t.data_type == TensorProto.FLOAT]
