"""Finds a model's external data, which may only lie among the model's own files."""

import math
import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.foreign import check_readable
from bisect_ort.tensors.inputs.formats import raw_size


def find_weights(tensors: Iterable[TensorProto], path: Path) -> dict[str, Path]:
    """Each location to its real file, which is known to hold all that the model reads from it."""
    ends: dict[str, int] = {}
    for tensor in tensors:
        location, end = _extent(tensor, path)
        ends[location] = max(end, ends.get(location, 0))
    files = {location: _locate(location, path) for location in ends}
    for location, file in files.items():
        if ends[location]:
            check_readable(file)
        if file.stat().st_size < ends[location]:
            raise BisectError(
                f"The weights file {path.parent / location} is cut short: it has {file.stat().st_size:,} bytes, "
                f"and the model reads {ends[location]:,}. Download or copy it again."
            )
    return files


def _extent(tensor: TensorProto, path: Path) -> tuple[str, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, numbers = entries.get("location"), [entries.get(key) or "0" for key in ("offset", "length")]
    readable = all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in numbers)
    if not (location and isinstance(location, str) and "\0" not in location and readable and tensor.data_type):
        raise BisectError(f"{path} is damaged: it does not say where the data of {tensor.name} lies. Export it again.")
    offset, length = map(int, numbers)
    return location, offset + max(length, raw_size(tensor.data_type, math.prod(tensor.dims)))


def _locate(location: str, path: Path) -> Path:
    # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    homes = path.parent.resolve(), path.resolve().parent
    outside = BisectError(
        f"{path} takes data from {location}, which leads outside the model's folder, so it is not read. "
        "Put the weights file itself beside the model, and have the model name it without a folder."
    )
    written = PureWindowsPath(location)  # which knows the separators and roots of every system
    if written.anchor or ".." in written.parts:
        raise outside
    for home in homes:
        file = Path(os.path.realpath(home.joinpath(*written.parts)))
        if not any(file.is_relative_to(other) for other in homes):
            raise outside
        if os.path.isfile(file):
            return file
    raise BisectError(f"{path} keeps its weights in {location}, which is missing. Put that file beside the model.")
