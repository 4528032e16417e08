"""A model as ONNX text, and arrays as Python."""

import re
import sys
from copy import deepcopy
from typing import Any

import numpy as np
import onnx.printer
from jinja2 import Environment, PackageLoader, StrictUndefined
from onnx import helper

from bisect_ort.graph.protos import keep_only, walk
from bisect_ort.graph.weights import self_contained, with_small_inline
from bisect_ort.repro.case import HeldTensor, TestCase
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


def weights_of(case: TestCase) -> list[HeldTensor]:
    """The initializers that the text only declares. It spells out short lists of integers."""
    names = {tensor.name for tensor in case.problem.graph.proto.graph.initializer}
    stored = (slot for slot in case.slots if slot.run is None and slot.name in names)
    return [slot for slot in stored if slot.tensor.dtype != np.int64 or not 0 < slot.tensor.size <= _LONGEST_INLINE]


def graph_text(case: TestCase) -> str:
    """In ONNX's own syntax, where that can spell it. Node names stay out, since older parsers refuse them."""
    model = deepcopy(with_small_inline(case.problem.graph).proto)
    weights = {slot.name: slot.tensor for slot in weights_of(case)}
    keep_only(model.graph.initializer, [tensor for tensor in model.graph.initializer if tensor.name not in weights])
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
        return re.sub(r" +\n", "\n", onnx.printer.to_text(model).strip())
    except (RuntimeError, ValueError, IndexError):
        return helper.printable_graph(model.graph)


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
