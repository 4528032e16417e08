"""Stored values to and from the C API's OrtValue."""

from __future__ import annotations

import ctypes
import json
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

from .c_api import Api, strings
from .files import STRING, Files, byte_size, element_count
from .ort_backend import UnsupportedValue

TENSOR, SEQUENCE, MAP = 1, 2, 3


class CValues:
    """Owns every OrtValue that it makes or is handed, until `release`."""

    def __init__(self, api: Api, files: Files) -> None:
        self.api, self.files = api, files
        self.owned: list[int] = []

    def release(self) -> None:
        while self.owned:
            self.api.release("Value", self.owned.pop())

    def read(self, value: Any, kind: int = SEQUENCE) -> int:
        if isinstance(value, list):
            if not value:
                raise UnsupportedValue("an empty sequence, which the C API can't make")
            items = (c_void_p * len(value))(*[self.read(item, MAP) for item in value])
            return self._own(self.api.get("CreateValue", items, len(items), kind))
        shape = (c_int64 * len(value["shape"]))(*value["shape"])
        tensor = self._own(self.api.get("CreateTensorAsOrtValue", self.api.allocator, shape, len(shape), value["type"]))
        with open(self.files.path(value["file"]), "rb") as file:
            if value["type"] == STRING:
                texts = strings(json.load(file))
                self.api.call("FillStringTensor", tensor, texts, len(texts))
            else:
                file.readinto(self._memory(tensor, value["type"], value["shape"]))
        return tensor

    def write(self, value: int | None) -> Any:
        if not value or not self.api.get("HasValue", self._own(value), kind=c_int):
            return None
        if self.api.get("GetValueType", value, kind=c_int) != TENSOR:
            count = self.api.get("GetValueCount", value, kind=c_size_t)
            return [self.write(self.api.get("GetValue", value, index, self.api.allocator)) for index in range(count)]
        info = self.api.get("GetTensorTypeAndShape", value)
        element_type = self.api.get("GetTensorElementType", info, kind=c_int)
        shape = (c_int64 * self.api.get("GetDimensionsCount", info, kind=c_size_t))()
        self.api.call("GetDimensions", info, shape, len(shape))
        self.api.release("TensorTypeAndShapeInfo", info)
        if element_type == STRING:
            texts = [self._string(value, index) for index in range(element_count(shape))]
            return self.files.write_bytes(json.dumps(texts).encode(), STRING, shape)
        return self.files.write_bytes(self._memory(value, element_type, shape), element_type, shape)

    def _own(self, value: int) -> int:
        self.owned.append(value)
        return value

    def _memory(self, tensor: int, element_type: int, shape: Any) -> Any:
        size = byte_size(element_type, shape)
        return (
            (ctypes.c_char * size).from_address(self.api.get("GetTensorMutableData", tensor)) if size else bytearray()
        )

    def _string(self, tensor: int, index: int) -> str:
        text = ctypes.create_string_buffer(self.api.get("GetStringTensorElementLength", tensor, index, kind=c_size_t))
        self.api.call("GetStringTensorElement", tensor, len(text), index, text)
        return text.raw.decode(errors="replace")
