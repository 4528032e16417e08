"""Readers of numpy, JSON, protobuf and raw files. None loads a pickle."""

import base64
import functools
import io
import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note, Values
from bisect_ort.tensors.inputs.slots import Slot
from bisect_ort.tensors.store import Array

PICKLE_ADVICE = "is a pickle, which can run code, so it is never loaded. Save the arrays with `numpy.savez`."


def read_numpy(file: IO[bytes], source: str) -> Array | dict[str, Array]:
    try:
        if file.read(2) != b"PK":
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy") and not name.startswith("__MACOSX")]
            if archive.namelist() and not names:
                raise BisectError(f"{source} is a zip archive with no .npy file in it. Unpack it first.")
            return {name[:-4]: np.lib.format.read_array(archive.open(name), allow_pickle=False) for name in names}
    except BisectError:
        raise
    except Exception as error:  # numpy, zipfile and zlib each have their own ways to meet a damaged file.
        if "allow_pickle" in str(error):
            raise BisectError(
                f"{source} holds pickled objects, which can run code, so they are never loaded. "
                "Save each array by its name, as in `numpy.savez(file, **feed)`, and strings with `.astype(str)`."
            ) from error
        raise BisectError(f"{source} is damaged or cut short ({error}). Save it again.") from error


def read_json(path: Path) -> object:
    """Plain JSON, with Polygraphy's arrays and results unwrapped."""
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=lambda pairs: _unwrap(pairs, path))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        sentence = "{path} is not valid JSON at {place}: {slip}. Correct it there."
        raise BisectError(Note(sentence, path=path, place=place, slip=_slip_in(error))) from error
    except UnicodeError as error:
        raise BisectError(f"{path} is not JSON in UTF-8 or UTF-16. Save it as UTF-8.") from error
    except (RecursionError, ValueError, LookupError, TypeError) as error:
        raise BisectError(f"{path} is damaged ({error}). Save it again.") from error


def _slip_in(error: json.JSONDecodeError) -> str:
    """The parser says what it expected, and not what it met."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not (before or rest):
        return "the file is empty"
    if rest.startswith("```"):
        return "a Markdown fence stands there"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "a comma follows the last item"
    if not rest:
        return "the file ends too early"
    return Note("{slip}, where it has {text}", slip=error.msg.removesuffix(" at"), text=Values(repr(rest[:20])))


def _unwrap(pairs: list[tuple[str, Any]], path: Path) -> object:
    item = dict(pairs)
    if len(item) < len(pairs):
        names = [name for name, _ in pairs]
        raise BisectError(f"{path} names {max(names, key=names.count)} twice. For several runs, write a list of them.")
    # Early releases marked the class in a key.
    marks = [key.removeprefix("__polygraphy_encoded_") for key in item if key.startswith("__polygraphy_encoded_")]
    match item.get("polygraphy_class", marks[0] if marks else None):
        case None:
            return item
        case "ndarray":
            array = read_numpy(io.BytesIO(base64.b64decode(item["array"])), str(path))
            return array["arr_0"] if isinstance(array, dict) else array
        case "LazyArray" | "LazyNumpyArray":
            return item["values"]
        case "IterationResult":
            return item["outputs"]
        case "RunResults" if len(item["lst"]) == 1:
            return item["lst"][0][1]
        case "RunResults":
            raise BisectError(f"{path} holds the results of {len(item['lst'])} runners. Save those of one.")
        case other:
            raise BisectError(f"{path} holds Polygraphy's {other}, which is not read. Save numpy arrays instead.")


def read_proto(path: Path, kind: str) -> tuple[str, object]:
    """The name and the value. The bytes don't tell which kind of message they are: the model does."""
    try:
        if kind == "tensor":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            return str(tensor.name), _value(tensor)
        message: Any = {"sequence": onnx.SequenceProto, "map": onnx.MapProto, "optional": onnx.OptionalProto}[kind]
        proto = message.FromString(path.read_bytes())
        return str(proto.name), _value(proto)
    except Exception as error:  # protobuf and onnx's converters raise many kinds.
        raise BisectError(
            f"{path} is not an ONNX {kind.title()}Proto, or is cut short ({error}). Raw bytes go in a .bin file."
        ) from error


def _value(proto: Any) -> object:
    if isinstance(proto, onnx.TensorProto):
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        return numpy_helper.to_array(proto)
    if isinstance(proto, onnx.SequenceProto):
        return [_value(item) for item in (*proto.tensor_values, *proto.sequence_values, *proto.map_values)]
    if isinstance(proto, onnx.MapProto):
        keys = [*proto.keys, *(key.decode() for key in proto.string_keys)]
        return dict(zip(keys, map(_value, proto.values.tensor_values), strict=True))
    held = [value for field, value in proto.ListFields() if field.name.endswith("_value")]
    return _value(held[0]) if held else None


def raw_size(element_type: int, count: int) -> int:
    """How many bytes `count` values take. Types narrower than a byte are packed."""
    return (count * _bits(element_type) + 7) // 8


@functools.cache
def _bits(element_type: int) -> int:
    if element_type == onnx.TensorProto.STRING:
        return 0
    return len(numpy_helper.from_array(np.zeros(8, helper.tensor_dtype_to_np_dtype(element_type))).raw_data)


def read_raw(path: Path, slot: Slot, shape: tuple[int, ...] | None) -> Array:
    """Bytes in the type of `slot`. Without `shape`, their count may settle one dynamic axis."""
    if slot.element_type in (onnx.TensorProto.STRING, onnx.TensorProto.UNDEFINED):
        raise BisectError(f"{path} holds raw bytes, which can't be read as {slot}. Use a .npy or JSON file.")
    dtype, size = helper.tensor_dtype_to_np_dtype(slot.element_type), path.stat().st_size
    axes = slot.axes if shape is None else shape
    if axes is None or sum(isinstance(axis, str) for axis in axes) > 1:
        raise BisectError(
            f"{path} holds raw bytes, and {slot} has no fixed shape. Add --shape {slot.name}=1x3x224x224."
        )
    fixed = math.prod(axis for axis in axes if isinstance(axis, int))
    dims = [
        axis if isinstance(axis, int) else max(1, size * 8 // max(1, fixed * _bits(slot.element_type))) for axis in axes
    ]
    count = math.prod(dims)
    if size != (needed := raw_size(slot.element_type, count)):
        whole = count and size % count == 0 and size // count in (1, 2, 4, 8)
        advice = f"It seems to hold {size // count}-byte values: write" if whole else "Check --shape, and write"
        raise BisectError(
            f"{path} has {size:,} bytes, but {slot.name} as {dtype.name}{dims} takes {needed:,}. "
            f"{advice} {dtype.name} values with no header."
        )
    return numpy_helper.to_array(onnx.TensorProto(data_type=slot.element_type, dims=dims, raw_data=path.read_bytes()))
