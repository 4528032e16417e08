"""Running a model whose inputs or outputs have a type that numpy lacks, in any release."""

from __future__ import annotations

import ctypes
import json
import re
from typing import Any

import onnxruntime as ort

from .files import DTYPES, STRING, Files, byte_size
from .ort_backend import CPU, UnsupportedValue

_BEYOND_NUMPY = re.compile(r"bfloat16|float[468]e|int[24]\)")
_BFLOAT16 = 16


def beyond_numpy(argument: Any) -> bool:
    return bool(_BEYOND_NUMPY.search(argument.type))


def run(session: Any, feed: dict[str, Any], files: Files) -> dict[str, Any]:
    tensors = [output for output in session.get_outputs() if output.type.startswith("tensor")]
    others = [output for output in session.get_outputs() if not output.type.startswith("tensor")]
    if any(map(beyond_numpy, others)):
        raise UnsupportedValue("a sequence or an optional of a type that numpy lacks")
    # Each owns the memory of its value.
    makers = {name: maker(value, files) for name, value in feed.items()}
    inputs = {name: maker.run_with_ort_values(["value"], {})[0] for name, maker in makers.items()}
    results: dict[str, Any] = {}
    if tensors:
        values = session.run_with_ort_values([output.name for output in tensors], inputs)
        results.update((output.name, write(value, files)) for output, value in zip(tensors, values))
    if others:
        # Python can't look into an OrtValue that is no tensor, so these take a run of their own.
        values = session.run([output.name for output in others], inputs)
        results.update((output.name, files.write(value)) for output, value in zip(others, values))
    return {output.name: results[output.name] for output in session.get_outputs()}


def write(value: Any, files: Files) -> Any:
    if not _BEYOND_NUMPY.search(value.data_type()):
        return files.write(value.numpy())
    # Releases that can't say have no other such type.
    element_type = value.element_type() if hasattr(value, "element_type") else _BFLOAT16
    size = byte_size(element_type, value.shape())
    return files.write_bytes(ctypes.string_at(value.data_ptr(), size) if size else b"", element_type, value.shape())


def maker(value: Any, files: Files) -> Any:
    """A model that returns the value: the one way to get an OrtValue of any type. The numbers are onnx.proto's."""
    if isinstance(value, dict) and value["type"] == STRING:
        # Old releases crash on strings that go straight from an initializer to an output.
        node = _field(1, "item") + _field(2, "value") + _field(4, "Identity")
        graph = _field(1, node) + _field(5, _tensor(value, "item", files))
    elif isinstance(value, dict):
        graph = _field(5, _tensor(value, "value", files))
    elif value and all(item["type"] in (*DTYPES, STRING, _BFLOAT16) for item in value):
        names = [f"item{index}" for index in range(len(value))]
        node = b"".join(_field(1, name) for name in names) + _field(2, "value") + _field(4, "SequenceConstruct")
        graph = _field(1, node) + b"".join(_field(5, _tensor(*pair, files)) for pair in zip(value, names))
    else:
        raise UnsupportedValue("this sequence together with a type that numpy lacks")
    model = _field(1, 7) + _field(8, _field(2, 13)) + _field(7, graph + _field(2, "g") + _field(12, _field(1, "value")))
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return ort.InferenceSession(model, options, providers=[CPU])
    except Exception as error:
        raise UnsupportedValue(f"an input of this type ({error})") from None


def _tensor(value: dict[str, Any], name: str, files: Files) -> bytes:
    with open(files.path(value["file"]), "rb") as file:
        raw = file.read()
    data = b"".join(_field(6, text) for text in json.loads(raw)) if value["type"] == STRING else _field(9, raw)
    return b"".join(_field(1, size) for size in value["shape"]) + _field(2, value["type"]) + _field(8, name) + data


def _field(number: int, content: int | str | bytes) -> bytes:
    if isinstance(content, int):
        return _varint(number << 3) + _varint(content)
    data = content.encode() if isinstance(content, str) else content
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
