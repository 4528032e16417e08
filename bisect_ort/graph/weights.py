"""Large weights are written once, into the store, and every cut refers to them there."""

import shutil
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

from onnx import ModelProto, TensorProto, numpy_helper
from onnx.checker import MAXIMUM_PROTOBUF

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.ort_format import refuse_outline
from bisect_ort.graph.read import read_model
from bisect_ort.tensors.store import Array, Feed, Store, Tensor

_INLINE_BYTES = 1 << 16
# A runtime maps external data into memory, and some releases can't read a shape from it. So a small tensor that the
# user's file has there gets this mark while we hold it inline, and is put outside again for the runtimes.
_WAS_EXTERNAL = "bisect_ort_was_external"


def move_to_store(model: ModelProto, files: Mapping[str, Path], store: Store) -> ModelProto:
    """Empties `model` of its large weights, and returns a copy that has let go of their memory."""
    for tensor in Contents(model).tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with files[entries["location"]].open("rb") as file:
                file.seek(int(entries.get("offset", 0)))
                _hold(tensor, file.read(int(entries.get("length", -1))), store)
            if tensor.raw_data:
                tensor.external_data.add(key=_WAS_EXTERNAL)
        elif len(data := tensor.raw_data) > _INLINE_BYTES:
            _hold(tensor, data, store)
    return ModelProto.FromString(model.SerializeToString())


def initializer(store: Store, tensor: Tensor, name: str) -> TensorProto:
    if tensor.nbytes <= _INLINE_BYTES or tensor.type == TensorProto.STRING:
        return store.proto(tensor, name)
    store.keep([tensor])
    proto = TensorProto(name=name, data_type=tensor.type, dims=tensor.shape)
    _refer(proto, tensor.file, store)
    return proto


def array_of(tensor: TensorProto, store: Store) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        return store.get(Tensor(tensor.external_data[0].value, tensor.data_type, tuple(tensor.dims)))
    return numpy_helper.to_array(tensor)


def has_small_external(graph: Graph) -> bool:
    return _WAS_EXTERNAL.encode() in graph.serialized


def small_external(model: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in Contents(model).tensors if tensor.external_data and tensor.raw_data]


def as_the_user_stored_it(graph: Graph, store: Store) -> bytes:
    refuse_outline(graph.proto)
    if not has_small_external(graph):
        return graph.serialized
    model = deepcopy(graph.proto)
    for tensor in small_external(model):
        _refer(tensor, store.put_bytes(tensor.raw_data), store)
    return Graph(model).serialized


def file_of(graph: Graph, store: Store) -> Path:
    """What a runtime is given to load."""
    return graph.file or store.folder / store.put_bytes(as_the_user_stored_it(graph, store), ".onnx")


def with_small_inline(graph: Graph) -> Graph:
    if not has_small_external(graph):
        return graph
    model = deepcopy(graph.proto)
    for tensor in small_external(model):
        tensor.ClearField("external_data")
    return Graph(model)


def self_contained(model: ModelProto, store: Store) -> ModelProto:
    """A copy that holds its weights itself."""
    copy = deepcopy(model)
    for tensor in Contents(copy).external():
        _embed(tensor, (store.folder / tensor.external_data[0].value).read_bytes())
    return copy


def with_large_marked_external(model: ModelProto, store: Store) -> ModelProto:
    """A copy in which the weights of the store have the mark too, so that a repro keeps them outside."""
    copy = deepcopy(model)
    for tensor in Contents(copy).external():
        _embed(tensor, (store.folder / tensor.external_data[0].value).read_bytes())
        tensor.external_data.add(key=_WAS_EXTERNAL)
    return copy


def save(model: ModelProto, path: Path, store: Store) -> None:
    """As one file, or with its weights in a second one where a file can't hold them."""
    if bytes_outside(model, store) + model.ByteSize() < MAXIMUM_PROTOBUF * 0.9:
        path.write_bytes(self_contained(model, store).SerializeToString())
        return
    copy = deepcopy(model)
    with path.with_name(f"{path.name}.data").open("wb") as data:
        for tensor in Contents(copy).external():
            location, offset, _ = tensor.external_data
            with (store.folder / location.value).open("rb") as source:
                location.value, offset.value = f"{path.name}.data", str(data.tell())
                shutil.copyfileobj(source, data)
    path.write_bytes(copy.SerializeToString())


def _hold(tensor: TensorProto, data: bytes, store: Store) -> None:
    if len(data) > _INLINE_BYTES:
        _refer(tensor, store.put_bytes(data), store)
    else:
        _embed(tensor, data)


def _embed(tensor: TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def _refer(tensor: TensorProto, file: str, store: Store) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", file), ("offset", 0), ("length", (store.folder / file).stat().st_size)):
        tensor.external_data.add(key=key, value=str(value))


def stored_model(path: Path, store: Store) -> ModelProto:
    """Its large weights are in the store, as those of a cut are already."""
    if path.parent == store.folder:
        return ModelProto.FromString(path.read_bytes())
    file = read_model(path)
    return ModelProto.FromString(as_the_user_stored_it(Graph(move_to_store(file.proto, file.weights, store)), store))


def weight_files(model: ModelProto) -> list[str]:
    return list(dict.fromkeys(tensor.external_data[0].value for tensor in Contents(model).external()))


def bytes_outside(model: ModelProto, store: Store) -> int:
    """Of its weights in the store."""
    return sum((store.folder / tensor.external_data[0].value).stat().st_size for tensor in Contents(model).external())


def array_in(graph: Graph, trace: Feed, store: Store, value: str) -> Array | None:
    """From the trace, or else from the model's constants. None if it is no tensor."""
    if isinstance(tensor := trace.get(value), Tensor):
        return store.get(tensor)
    return None if (stored := graph.constant(value)) is None else array_of(stored, store)
