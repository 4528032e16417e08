"""Reads a model file, or says what the file is instead."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from bisect_ort.errors import BisectError
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.ort_format import read_outline
from bisect_ort.graph.sanity import MOST_NESTING, check_limits
from bisect_ort.graph.weight_files import find_weights
from bisect_ort.notes import Note, Quoted, Values
from bisect_ort.tensors.inputs.foreign import check_readable, is_pickle

_EXPORT = "Export it to ONNX first."
_OTHER_FORMATS = [
    (rb"....TFL3", f"is a TensorFlow Lite model. {_EXPORT}"),
    (rb"GGUF", f"is a GGUF model. {_EXPORT}"),
    (rb"\x89HDF", f"is an HDF5 file, as Keras saves. {_EXPORT}"),
    (rb"....\0\0\0\0\{\"", f"is a safetensors file, which holds weights and no graph. {_EXPORT}"),
    (rb"ftrt|ptrt", "is a TensorRT engine. Pass the .onnx file it was built from."),
    (rb"\x93NUMPY|PK\x03\x04.*\.npy", "holds numpy arrays, not a model. Name the model first, and this with --input."),
    (rb"PK\x03\x04|\x1f\x8b", "is a compressed archive. Unpack it, and pass the .onnx file."),
]


@dataclass(frozen=True)
class ModelFile:
    proto: onnx.ModelProto  # without its external data
    path: Path
    weights: Mapping[str, Path]  # each external data location, to the real file
    loadable: bool  # whether every runtime can be handed `path` itself
    is_text: bool = False


def read_model(path: Path) -> ModelFile:
    head = check_readable(path)
    if is_pickle(head):
        raise BisectError(
            f"{path} is a PyTorch checkpoint or another pickle, not an ONNX model. Export it with `torch.onnx.export`."
        )
    if head[4:8] == b"ORTM":
        outline = read_outline(path)
        check_limits(Contents(outline), path)
        return ModelFile(outline, path, {}, loadable=True)
    for pattern, message in _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise BisectError(f"{path} {message}")
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise BisectError(f"{path} is over 2 GiB, which no ONNX file can be. Save the model with external data.")

    # Text never holds control characters, and a model's first bytes always do.
    is_text = not re.search(r"[\x00-\x08]", head.decode(json.detect_encoding(head), "ignore")) and head[0] != 8
    proto = _parse_text(path, head) if is_text else _parse_binary(path, head)
    if not proto.graph.output:
        raise BisectError(f"{path} holds no ONNX graph with an output. Export or download the model again.")
    if proto.ir_version >= 3 and not proto.opset_import:
        raise BisectError(f"{path} names no opset, so it is likely cut short. Export or download the model again.")
    contents = Contents(proto)
    check_limits(contents, path)
    weights = find_weights(contents.external(), path)
    # Runtimes disagree on links to external data, and some go by the file's suffix.
    beside = all(file == path.parent.resolve() / location for location, file in weights.items())
    linked = bool(weights) and (path.is_symlink() or not beside)
    return ModelFile(proto, path, weights, not is_text and not linked and path.suffix.lower() != ".ort", is_text)


def _parse_binary(path: Path, head: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise BisectError(f"{path} nests graphs more than {MOST_NESTING} deep, which is the limit.") from error
        if head[0] == 8:  # The IR version comes first.
            raise BisectError(
                f"{path} starts as an ONNX model, but is cut short or damaged ({path.stat().st_size:,} bytes). "
                "Download or copy it again."
            ) from error
        raise BisectError(f"{path} is not an ONNX model. Pass a .onnx file.") from error


def _parse_text(path: Path, head: bytes) -> onnx.ModelProto:
    """ONNX's own syntax, or protobuf's text or JSON."""
    try:
        text = path.read_text(json.detect_encoding(head))
        start = re.sub(r"(?m)^\s*#.*", "", text).lstrip()
        if start.startswith("{"):
            return json_format.Parse(text, onnx.ModelProto())
        if re.match(r"\w+\s*[:{]", start):
            return text_format.Parse(text, onnx.ModelProto())
        if start.startswith("<"):
            return onnx.parser.parse_model(text)
    except Exception as error:  # The parsers raise many kinds, some straight from C++.
        reason = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else error
        cause = Quoted(" ".join(str(reason).split())[:300])
        raise BisectError(
            Note("{path} is text, but not a valid ONNX model: {cause}", path=path, cause=cause)
        ) from error
    first_line = start.partition("\n")[0][:30]
    sentence = (
        "{path} is text, not an ONNX model: it starts with {start}. "
        "Pass a .onnx file, or ONNX text, which starts with `<`."
    )
    raise BisectError(Note(sentence, path=path, start=Values(repr(first_line))))
