"""A model's inputs and outputs, fitted to a program so that the way they cross makes no failure of its own."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import keep_only, reads, renamed
from bisect_ort.graph.shapes import declare, infer_types, static_shape, with_named_sizes
from bisect_ort.graph.weights import weight_files
from bisect_ort.targets.worker.files import DTYPES
from bisect_ort.tensors.store import Array, Feed, Tensor

_PLAIN = re.compile(r"[a-z0-9_]{1,64}")
_ALIAS = re.compile(r"edge_\d+_")


@dataclass(frozen=True)
class Input:
    name: str
    tensor: Tensor
    # Whether the model leaves any of its sizes open.
    dynamic: bool


@dataclass(frozen=True)
class Fitted:
    """`outputs` has the type that each should have. `originals` are the user's names of those that got an alias."""

    proto: ModelProto
    inputs: tuple[Input, ...]
    outputs: Mapping[str, TypeProto]
    originals: Mapping[str, str]

    @property
    def weights(self) -> list[str]:
        return weight_files(self.proto)

    def restored(self, name: str, values: Array) -> Array:
        """Programs widen or narrow a type on its way out, and print a scalar's shape as 1."""
        expected = self.outputs[name]
        if element_type := expected.tensor_type.elem_type:
            dtype = helper.tensor_dtype_to_np_dtype(element_type)
            values = values.astype(dtype, copy=False) if dtype.kind == values.dtype.kind else values
        return values.reshape(()) if values.shape == (1,) and static_shape(expected) == () else values

    def with_own_names(self, text: str) -> str:
        return _ALIAS.sub(lambda alias: self.originals.get(alias[0], alias[0]), text)


def fitted(source: ModelProto, feed: Feed, plain_names: bool, typed_outputs: bool) -> Fitted:
    """With `plain_names`, an input or output whose name is unfit for a file or a flag gets an alias.

    With `typed_outputs`, a traced value gets its inferred type, and is left out if it has none.
    """
    model = deepcopy(source)
    graph = model.graph
    used = {value.name for value in graph.output}.union(*map(reads, graph.node))
    fed = {name: _tensor(name, value) for name, value in feed.items() if name in used}
    keep_only(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in fed])
    keep_only(graph.input, [value for value in graph.input if value.name in used])
    types = _types(model, fed)
    keep_only(graph.output, list({value.name: value for value in graph.output if _crosses(value, types)}.values()))
    for value in graph.output:
        if typed_outputs and not value.HasField("type") and value.name in types:
            value.type.tensor_type.elem_type = types[value.name].tensor_type.elem_type
    if typed_outputs:
        keep_only(graph.output, [value for value in graph.output if value.type.tensor_type.elem_type])
    for value in graph.input:
        with_named_sizes(value)
    edges = dict.fromkeys([*fed, *(value.name for value in graph.output)])
    unfit = [name for name in edges if plain_names and (not _PLAIN.fullmatch(name) or _ALIAS.fullmatch(name))]
    aliases = {name: f"edge_{number}_" for number, name in enumerate(unfit)}
    inputs = tuple(
        Input(aliases.get(value.name, value.name), fed[value.name], static_shape(value.type) is None)
        for value in graph.input
        if value.name in fed
    )
    outputs = {aliases.get(value.name, value.name): types.get(value.name, value.type) for value in graph.output}
    keep_only(graph.node, [renamed(node, aliases, aliases) for node in graph.node])
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = aliases.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = aliases.get(tensor.name, tensor.name)
    return Fitted(model, inputs, outputs, {alias: name for name, alias in aliases.items()})


def _types(model: ModelProto, fed: Mapping[str, Tensor]) -> dict[str, TypeProto]:
    sized = deepcopy(model)
    for value in sized.graph.input:
        if value.name in fed:
            value.CopyFrom(declare(value.name, None, [fed[value.name]], "static"))
    keep_only(sized.graph.output, [value for value in sized.graph.output if value.HasField("type")])
    return infer_types(Graph(sized))


def _crosses(output: ValueInfoProto, types: Mapping[str, TypeProto]) -> bool:
    """A trace asks for its values without a type, and does without those that can't cross."""
    known = types.get(output.name, output.type)
    is_tensor = known.WhichOneof("value") in ("tensor_type", None)
    if is_tensor and known.tensor_type.elem_type in (*DTYPES, TensorProto.UNDEFINED):
        return True
    if output.HasField("type"):
        raise _cannot_cross(output.name)
    return False


def _tensor(name: str, value: object) -> Tensor:
    if not (isinstance(value, Tensor) and value.type in DTYPES):
        raise _cannot_cross(name)
    return value


def _cannot_cross(name: str) -> BisectError:
    return BisectError(
        f"{name} would have to pass to or from the program, which takes only tensors of numpy's number types and bool. "
        "Cut the model so that it has no such value, or use a provider of ONNX Runtime."
    )
