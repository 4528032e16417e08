"""A model as files of the scratch folder, for a runtime that can't be pointed at the user's own."""

from pathlib import Path

from onnx import ModelProto

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.read import read_model
from bisect_ort.graph.weights import move_to_store
from bisect_ort.tensors.store import Store


def stored_model(path: Path, store: Store) -> ModelProto:
    """Its large weights are in the store, as those of a cut are already."""
    if path.parent == store.folder:
        return ModelProto.FromString(path.read_bytes())
    file = read_model(path)
    return move_to_store(file.proto, file.weights, store)


def weight_files(model: ModelProto) -> list[str]:
    return list(dict.fromkeys(tensor.external_data[0].value for tensor in Contents(model).external()))
