"""Tensors on disk: files of ONNX raw bytes in one flat folder, named by their content."""

import contextlib
import hashlib
import json
import math
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array: TypeAlias = NDArray[Any]

_MAP_FROM_BYTES = 1 << 20
_WRITING = threading.Lock()
_BY_CONTENT = re.compile(r"[0-9a-f]{40}(\.onnx)?")


@dataclass(frozen=True)
class Tensor:
    """A stored tensor. Equal contents give equal objects."""

    file: str
    type: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.type)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


# A tuple is a sequence, or the keys and the values of a map. None is an empty optional.
Value: TypeAlias = "Tensor | tuple[Value, ...] | None"
Feed: TypeAlias = Mapping[str, Value]


def tensors_in(value: Value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif value is not None:
        for item in value:
            yield from tensors_in(item)


def bytes_in(value: Value) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(value))


def largest_in(values: Iterable[Value]) -> int | None:
    """The bytes of the largest tensor, if there is any."""
    return max((tensor.nbytes for tensor in tensors_in(tuple(values))), default=None)


def type_name(element_type: int) -> str:
    return "string" if element_type == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(element_type).name


def is_float(element_type: int) -> bool:
    return element_type != TensorProto.UNDEFINED and "float" in type_name(element_type)


def describe(value: Value) -> str:
    """As in `float32[1, 3]`."""
    if isinstance(value, Tensor):
        return f"{type_name(value.type)}{list(value.shape)}"
    return "none" if value is None else f"sequence of {len(value)}"


class Store:
    """A file that was offered may be removed, and is made again when it is needed.

    That runs a model, so whoever loads one, or reads in a thread, first says what it will `need`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._offered: dict[str, tuple[int, Callable[[], None]]] = {}

    def offer(self, tensor: Tensor, remake: Callable[[], None]) -> None:
        self._offered.setdefault(tensor.file, (tensor.nbytes, remake))

    def lacks(self, tensor: Tensor) -> bool:
        return tensor.file in self._offered and not (self.folder / tensor.file).exists()

    def need(self, values: Iterable[Value]) -> None:
        """They are there until the next `let_go`."""
        for tensor in tensors_in(tuple(values)):
            if self.lacks(tensor):
                _, remake = self._offered[tensor.file]
                remake()

    def keep(self, values: Iterable[Value]) -> None:
        """They are there for good."""
        for tensor in tensors_in(tuple(values)):
            self.need([tensor])
            self._offered.pop(tensor.file, None)

    def spare_bytes(self) -> int:
        return sum(self._offered[file][0] for file in self.files() & self._offered.keys()) if self._offered else 0

    def let_go(self, but: Iterable[Value] = ()) -> None:
        for file in self._offered.keys() - {tensor.file for tensor in tensors_in(tuple(but))}:
            self.remove(file)

    def put_bytes(self, data: bytes, suffix: str = "") -> str:
        name = hashlib.sha1(data, usedforsecurity=False).hexdigest() + suffix
        path = self.folder / name
        self._offered.pop(name, None)
        # Both sides ask for the same model at once, and Windows opens no file while it is being renamed.
        with _WRITING:
            if not path.exists():
                # It appears whole, so that a job that was killed can go on with it.
                partial = self.folder / f"{name}.part"
                partial.write_bytes(data)
                with contextlib.suppress(FileExistsError):
                    os.rename(partial, path)
        return name

    def put(self, array: Array) -> Tensor:
        if array.dtype.kind in "OU":
            return Tensor(self.put_bytes(json.dumps(array.ravel().tolist()).encode()), TensorProto.STRING, array.shape)
        proto = numpy_helper.from_array(array)
        return Tensor(self.put_bytes(proto.raw_data), proto.data_type, array.shape)

    def get(self, tensor: Tensor) -> Array:
        """The values, read-only. Large ones are memory-mapped."""
        self.need([tensor])
        path = self.folder / tensor.file
        if tensor.type == TensorProto.STRING:
            return np.array(json.loads(path.read_bytes()), dtype=object).reshape(tensor.shape)
        if tensor.nbytes >= _MAP_FROM_BYTES and path.stat().st_size == tensor.nbytes:
            return np.asarray(np.memmap(path, tensor.dtype, "r", shape=tensor.shape))
        return numpy_helper.to_array(self.proto(tensor))

    def files(self) -> set[str]:
        """Those that are named by their content. The workers' logs lie in the same folder."""
        return set(filter(_BY_CONTENT.fullmatch, os.listdir(self.folder)))

    def remove(self, file: str) -> None:
        # Windows keeps a file that is still mapped.
        with contextlib.suppress(OSError):
            (self.folder / file).unlink()

    def proto(self, tensor: Tensor, name: str = "") -> TensorProto:
        if tensor.type == TensorProto.STRING:
            return numpy_helper.from_array(self.get(tensor), name)
        self.need([tensor])
        data = (self.folder / tensor.file).read_bytes()
        return TensorProto(name=name, data_type=tensor.type, dims=tensor.shape, raw_data=data)
