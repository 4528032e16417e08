"""The outline of a file in ONNX Runtime's .ort format: inputs, outputs, nodes and types, without any weights.

That is enough to feed the file and to choose limits. Only the file itself can run.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from bisect_ort.errors import BisectError

_MARK = "bisect_ort_outline_of "
# Where each field stands in its table, as in onnxruntime/core/flatbuffers/schema/ort.fbs. A union takes two places.
_FIELDS = {
    "InferenceSession": {"ort_version": 0, "model": 1},
    "Model": {"ir_version": 0, "opset_import": 1, "producer_name": 2, "producer_version": 3, "graph": 7},
    "OperatorSetId": {"domain": 0, "version": 1},
    "Graph": {"initializers": 0, "node_args": 1, "nodes": 2, "inputs": 5, "outputs": 6},
    "Node": {"name": 0, "domain": 2, "op_type": 5, "inputs": 8, "outputs": 9, "attributes": 10},
    "Attribute": {"name": 0, "type": 2, "i": 4},
    "Tensor": {"name": 0, "data_type": 3},
    "ValueInfo": {"name": 0, "type": 2},
    "TypeInfo": {"value_type": 1, "value": 2},
    "TensorTypeAndShape": {"elem_type": 0, "shape": 1},
    "SequenceType": {"elem_type": 0},
    "MapType": {"key_type": 0, "value_type": 1},
    "Shape": {"dim": 0},
    "Dimension": {"value": 0},
    "DimensionValue": {"dim_type": 0, "dim_value": 1, "dim_param": 2},
}
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_FIXED_SIZE = 1


def is_outline(model: ModelProto) -> bool:
    return isinstance(model.doc_string, str) and model.doc_string.startswith(_MARK)


def refuse_outline(model: ModelProto) -> None:
    """For whatever would run a copy or a part of a model."""
    if is_outline(model):
        raise BisectError(
            "A .ort file can only run whole, in ONNX Runtime on this machine. Pass the .onnx file it was made from."
        )


def read_outline(path: Path) -> ModelProto:
    if path.suffix.lower() != ".ort":
        raise BisectError(f"{path} is in the .ort format, which ONNX Runtime knows by that suffix. Rename it.")
    data = path.read_bytes()
    try:
        session = _Record(data, Table(data, 0).Indirect(0), "InferenceSession")
        # It stands last in the file, so it is the first to be lost.
        session.text("ort_version")
        model = session.record("model", "Model")
        opsets = model.records("opset_import", "OperatorSetId")
        return ModelProto(
            ir_version=model.number("ir_version"),
            opset_import=[helper.make_opsetid(each.text("domain"), each.number("version")) for each in opsets],
            producer_name=model.text("producer_name"),
            producer_version=model.text("producer_version"),
            graph=_graph(model.record("graph", "Graph")),
            # A probe is known by its model's bytes, so these must change when the file's weights do.
            doc_string=_MARK + hashlib.sha256(data).hexdigest(),
        )
    except Exception as error:  # flatbuffers checks nothing, so a wrong offset can raise anything.
        raise BisectError(f"{path} starts as a .ort file, but is cut short or damaged. Copy it again.") from error


class _Record:
    """A table of the schema, whose fields are read by name."""

    def __init__(self, data: bytes, position: int, kind: str) -> None:
        self._table, self._fields = Table(data, position), _FIELDS[kind]

    def has(self, field: str) -> bool:
        return bool(self._offset(field))

    def number(self, field: str, width: Any = number_types.Int64Flags) -> int:
        return int(self._table.Get(width, self._position(field))) if self.has(field) else 0

    def text(self, field: str) -> str:
        return str(self._table.String(self._position(field)), "utf-8") if self.has(field) else ""

    def texts(self, field: str) -> list[str]:
        return [str(self._table.String(position), "utf-8") for position in self._items(field)]

    def record(self, field: str, kind: str) -> "_Record":
        if not self.has(field):
            raise KeyError(field)
        return _Record(self._table.Bytes, self._table.Indirect(self._position(field)), kind)

    def records(self, field: str, kind: str) -> list["_Record"]:
        return [_Record(self._table.Bytes, self._table.Indirect(position), kind) for position in self._items(field)]

    def _offset(self, field: str) -> int:
        return int(self._table.Offset(4 + 2 * self._fields[field]))

    def _position(self, field: str) -> int:
        return int(self._table.Pos) + self._offset(field)

    def _items(self, field: str) -> Iterator[int]:
        if offset := self._offset(field):
            start = self._table.Vector(offset)
            yield from range(start, start + 4 * self._table.VectorLen(offset), 4)


def _graph(graph: _Record) -> GraphProto:
    values = {each.text("name"): _value(each) for each in graph.records("node_args", "ValueInfo")}
    return GraphProto(
        node=map(_node, graph.records("nodes", "Node")),
        input=[values[name] for name in graph.texts("inputs")],
        output=[values[name] for name in graph.texts("outputs")],
        initializer=[
            TensorProto(name=each.text("name"), data_type=each.number("data_type", number_types.Int32Flags))
            for each in graph.records("initializers", "Tensor")
        ],
    )


def _node(node: _Record) -> NodeProto:
    """Only with its integer attributes, among which are those that name a type."""
    integers = [
        helper.make_attribute(each.text("name"), each.number("i"))
        for each in node.records("attributes", "Attribute")
        if each.number("type", number_types.Int32Flags) == AttributeProto.INT
    ]
    return NodeProto(
        name=node.text("name"),
        domain=node.text("domain"),
        op_type=node.text("op_type"),
        input=node.texts("inputs"),
        output=node.texts("outputs"),
        attribute=integers,
    )


def _value(value: _Record) -> ValueInfoProto:
    declared = _type(value.record("type", "TypeInfo")) if value.has("type") else None
    return ValueInfoProto(name=value.text("name"), type=declared)


def _type(info: _Record) -> TypeProto:
    kind = info.number("value_type", number_types.Uint8Flags)
    if kind == _TENSOR:
        tensor = info.record("value", "TensorTypeAndShape")
        axes = tensor.record("shape", "Shape").records("dim", "Dimension") if tensor.has("shape") else None
        shape = None if axes is None else [_size(axis.record("value", "DimensionValue")) for axis in axes]
        return helper.make_tensor_type_proto(tensor.number("elem_type", number_types.Int32Flags), shape)
    if kind == _SEQUENCE:
        items = info.record("value", "SequenceType").record("elem_type", "TypeInfo")
        return helper.make_sequence_type_proto(_type(items))
    if kind == _MAP:
        pairs = info.record("value", "MapType")
        keys, values = pairs.number("key_type", number_types.Int32Flags), pairs.record("value_type", "TypeInfo")
        return helper.make_map_type_proto(keys, _type(values))
    return TypeProto()


def _size(size: _Record) -> int | str | None:
    is_fixed = size.number("dim_type", number_types.Int8Flags) == _FIXED_SIZE
    return size.number("dim_value") if is_fixed else size.text("dim_param") or None
