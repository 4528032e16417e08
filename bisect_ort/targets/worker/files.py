"""The worker's half of the tensor store: values to and from `{"file", "type", "shape"}`, lists of them, or None."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

STRING = 8
DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
}
TYPES = {name: number for number, name in DTYPES.items()}
# Of the types that numpy lacks. The others, all kinds of float8, have 8.
_BITS = {16: 16, 21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}
_WORTH_A_THREAD = 2**20


def element_count(shape: Any) -> int:
    return int(np.prod(list(shape), dtype=np.int64))


def byte_size(element_type: int, shape: Any) -> int:
    bits = np.dtype(DTYPES[element_type]).itemsize * 8 if element_type in DTYPES else _BITS.get(element_type, 8)
    return (element_count(shape) * bits + 7) // 8


class ScratchError(Exception):
    """The scratch folder failed, which is no fault of the runtime."""


class TooLarge(Exception):
    pass


class Files:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.most_bytes: int | None = None

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def read(self, value: Any) -> Any:
        if value is None or isinstance(value, list):
            return value and [self.read(item) for item in value]
        if value["type"] == STRING:
            with open(self.path(value["file"]), "rb") as file:
                return np.array(json.load(file), dtype=object).reshape(value["shape"])
        # A copy, not a map: a faulty kernel may write to its input.
        return np.fromfile(self.path(value["file"]), DTYPES[value["type"]]).reshape(value["shape"])

    def write(self, value: Any) -> Any:
        if isinstance(value, dict):
            # In the order of the C API. Python has widened the values, which every operator makes float32.
            keys = sorted(value)
            value = [np.array(keys), np.array([value[key] for key in keys], np.float32)]
        if value is None or isinstance(value, list):
            return value and [self.write(item) for item in value]
        value = np.asarray(value)
        if value.dtype.kind in "OU":
            return self.write_bytes(json.dumps(value.ravel().tolist()).encode(), STRING, value.shape)
        return self.write_bytes(value.ravel().view(np.uint8), TYPES[value.dtype.name], value.shape)

    def write_all(self, values: list[Any]) -> list[Any]:
        """Hashing and writing take most of a trace's time, and both leave the interpreter free."""
        large = {at: value for at, value in enumerate(values) if getattr(value, "nbytes", 0) >= _WORTH_A_THREAD}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            written = dict(zip(large, pool.map(self.write, large.values())))
        return [written[at] if at in written else self.write(value) for at, value in enumerate(values)]

    def write_bytes(self, data: Any, element_type: int, shape: Any) -> dict[str, Any]:
        if self.most_bytes and len(data) > self.most_bytes:
            raise TooLarge(f"it was stopped, since a result of shape {list(shape)} is far larger than the reference's")
        last_bits = element_count(shape) * _BITS[element_type] % 8 if element_type in _BITS else 0
        if last_bits:
            # The rest of the last byte is whatever the memory held, and equal tensors must get equal names.
            data = bytearray(data)
            data[-1] &= (1 << last_bits) - 1
        name = hashlib.sha1(data).hexdigest()
        if not os.path.exists(self.path(name)):
            partial = self.path(f"{name}.{os.getpid()}.{threading.get_ident()}.part")
            try:
                with open(partial, "wb") as file:
                    file.write(data)
                # The other worker may have written the same content meanwhile, and Windows won't replace it.
                with contextlib.suppress(FileExistsError):
                    os.rename(partial, self.path(name))
            except OSError as error:
                raise ScratchError(error.strerror) from error
        return {"file": name, "type": element_type, "shape": list(shape)}
