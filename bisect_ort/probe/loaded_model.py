"""The user's model, made ready to be examined."""

from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.prepare import prepare
from bisect_ort.graph.protos import walk
from bisect_ort.graph.read import ModelFile
from bisect_ort.graph.weights import move_to_store, weight_files
from bisect_ort.result import Model
from bisect_ort.tensors.store import Store


@dataclass(frozen=True)
class LoadedModel:
    """`source` is the model as it was read, with its large weights in the store.

    `graph` is that model, mended so that it can be cut. `file` holds it as the user would load it.
    """

    name: str
    source: ModelProto
    graph: Graph
    labels: Labels
    file: Path | None = None

    @classmethod
    def of(cls, file: ModelFile, store: Store) -> "LoadedModel":
        source = move_to_store(file.proto, file.weights, store)
        path = file.path.absolute()
        graph, labels = prepare(source, path if file.loadable else None, False)
        return cls(path.name, source, graph, labels, None if file.is_text else path)

    def inlined(self) -> "LoadedModel":
        """With its local functions written out."""
        if not self.source.functions:
            return self
        graph, labels = prepare(self.source, None, True)
        return replace(self, graph=graph, labels=labels)

    def size(self, store: Store) -> int:
        """In bytes, with its weights."""
        return self.source.ByteSize() + sum((store.folder / file).stat().st_size for file in weight_files(self.source))

    def names(self) -> set[str]:
        nodes = (node for graph in {self.graph, self.inlined().graph} for node in walk(graph.proto.graph.node))
        return {name for node in nodes for name in (node.name, *node.input, *node.output) if name}

    def summary(self) -> Model:
        source = self.source
        opsets = {entry.domain or "ai.onnx": entry.version for entry in source.opset_import}
        producer = f"{source.producer_name} {source.producer_version}".strip()
        return Model(self.name, len(self.labels), source.ir_version, opsets, producer)
