"""A model as ONNX text, and arrays as Python."""

import re
import sys
from typing import Any

import numpy as np
import onnx.parser
import onnx.printer
from google.protobuf.json_format import MessageToDict
from jinja2 import Environment, PackageLoader, StrictUndefined
from onnx import ModelProto, helper, numpy_helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.protos import walk
from bisect_ort.graph.weights import self_contained
from bisect_ort.repro.case import Slot, TestCase
from bisect_ort.tensors.store import Array

_LONGEST_INLINE = 8


def render(template: str, **values: Any) -> str:
    """What comes from a model or a runtime must be quoted by the caller: these templates are no HTML."""
    loader = PackageLoader("bisect_ort.repro")
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["code"] = code
    return environment.get_template(template).render(**values)


def code(value: object) -> str:
    """As a Python literal, with double quotes where that takes no escape."""
    text = ascii(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def weights_of(case: TestCase) -> list[Slot]:
    """The initializers that the text only declares. It spells out short lists of integers."""
    names = {tensor.name for tensor in case.problem.graph.proto.graph.initializer}
    stored = (slot for slot in case.slots if slot.run is None and slot.name in names)
    return [slot for slot in stored if slot.tensor.dtype != np.int64 or not 0 < slot.tensor.size <= _LONGEST_INLINE]


def graph_text(case: TestCase) -> tuple[str, bool]:
    """Also whether it parses back to the same model. Node names stay out, since older parsers refuse them."""
    model, weights = case.model(), {slot.name: slot.tensor for slot in weights_of(case)}
    inline = [tensor for tensor in model.graph.initializer if tensor.name not in weights]
    del model.graph.initializer[:]
    model.graph.initializer.extend(inline)
    declared = {value.name for value in (*model.graph.input, *model.graph.value_info)}
    model.graph.value_info.extend(
        helper.make_tensor_value_info(name, tensor.type, tensor.shape)
        for name, tensor in weights.items()
        if name not in declared
    )
    for node in walk(model.graph.node):
        node.ClearField("name")
    model = self_contained(model, case.store)
    try:
        text = re.sub(r" +\n", "\n", onnx.printer.to_text(model).strip())
        return text, _content(onnx.parser.parse_model(text)) == _content(model)
    except (onnx.parser.ParseError, RuntimeError, ValueError, IndexError):
        return helper.printable_graph(model.graph), False


def literal(array: Array, indent: int) -> str:
    """An expression that gives the array back exactly. Its later lines start at column `indent`."""
    dtype = dtype_code(array.dtype)
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    formatter: Any = {"all": _number}
    prefix = " " * (indent + len("np.array("))
    rows = np.array2string(array, 116, separator=", ", prefix=prefix, formatter=formatter, threshold=sys.maxsize)
    one_line = " ".join(rows.split()) if array.dtype != object else rows
    compact = rows.replace("\n\n\n", "\n").replace("\n\n", "\n")
    return f"np.array({one_line if len(one_line) + indent <= 96 else compact}, {dtype})"


def dtype_code(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "Ob":
        return dtype.name
    return f"np.{dtype.name}" if dtype.isbuiltin == 1 else f"ml_dtypes.{dtype.name}"


def _number(value: Any) -> str:
    if isinstance(value, str):
        return code(value)
    text = str(value)
    return {"nan": "np.nan", "inf": "np.inf", "-inf": "-np.inf", "-0.0": text}.get(text, text.removesuffix(".0"))


def _content(model: ModelProto) -> object:
    """Without the choices that a writer has: how a tensor is stored, and whether an empty field is present."""
    for _, tensor in Contents(model).constants():
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    for node in walk(model.graph.node):
        for found in node.attribute:
            if found.HasField("t"):
                found.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(found.t)))
    return _filled(MessageToDict(model))


def _filled(content: object) -> object:
    if isinstance(content, dict):
        return {key: _filled(value) for key, value in content.items() if value != ""}
    return list(map(_filled, content)) if isinstance(content, list) else content
