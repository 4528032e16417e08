"""Fits a value to what the model declares: converts where the meaning is plain, and refuses where it is not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note, Values
from bisect_ort.tensors.inputs.slots import Slot
from bisect_ort.tensors.store import Array, Store, Value, type_name


def is_float(dtype: np.dtype[Any]) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and float8."""
    return "float" in dtype.name or dtype.kind == "c"


def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    number = float if is_float(dtype) else int
    return number(describe(dtype).min), number(describe(dtype).max)


@dataclass
class Fitter:
    store: Store
    notes: list[str] = field(default_factory=list)

    def fit(self, value: object, slot: Slot, source: str) -> Value:
        """`value` is an array, or what JSON holds: nested lists, a dict for a map, None for an empty optional."""
        if slot.kind == "optional":
            return None if value is None else self.fit(value, slot.inner, source)
        if slot.kind == "sequence":
            if not isinstance(value, list | tuple):
                raise BisectError(
                    f"{source}: {slot.name} is a sequence. Give it as a JSON list of arrays, or as a SequenceProto .pb."
                )
            return tuple(self.fit(item, slot.inner, source) for item in value)
        if slot.kind == "map":
            return self._fit_map(value, slot, source)
        array = _as_array(value, slot, source)
        if not slot.takes(array.shape):
            raise BisectError(
                f"{source} has the shape {list(array.shape)}, but the model takes {slot}. {_shape_advice(array, slot)}"
            )
        fitted = _cast(array, slot, source)
        # Plain numbers have no type or layout of their own to be converted from.
        if isinstance(value, np.ndarray):
            self._note(array, fitted, slot)
        return self.store.put(fitted)

    def _fit_map(self, value: object, slot: Slot, source: str) -> Value:
        if not isinstance(value, Mapping):
            raise BisectError(f"{source}: {slot.name} is a map. Give it as a JSON object, or as a MapProto .pb.")
        declared, keys = slot.type.map_type, list(value)
        is_text = declared.key_type == TensorProto.STRING
        if not is_text:
            try:
                keys = [int(key) for key in keys]
            except (TypeError, ValueError) as error:
                raise BisectError(f"{source}: the keys of {slot.name} must be integers.") from error
        # In the order of their keys, as ONNX Runtime returns a map.
        pairs = sorted(zip(keys, value.values(), strict=True), key=lambda pair: str(pair[0]) if is_text else pair[0])
        keys, values = [key for key, _ in pairs], [item for _, item in pairs]
        columns = (keys, declared.key_type), (values, declared.value_type.tensor_type.elem_type)
        return tuple(
            self.fit(column, Slot(slot.name, helper.make_tensor_type_proto(element_type, [None])), source)
            for column, element_type in columns
        )

    def _note(self, given: Array, fitted: Array, slot: Slot) -> None:
        if given.dtype.kind in "biufc" and given.dtype.name != fitted.dtype.name:
            self.notes.append(f"{slot.name} was converted from {given.dtype.name} to {fitted.dtype.name}.")
        if not given.dtype.isnative:
            self.notes.append(f"{slot.name} was converted from the other byte order.")
        if given.flags.f_contiguous and not given.flags.c_contiguous:
            self.notes.append(f"{slot.name} was converted from Fortran order.")


def _as_array(value: object, slot: Slot, source: str) -> Array:
    try:
        # As objects, so that numpy doesn't turn stray numbers into text.
        array = np.asarray(value, dtype=object if slot.element_type == TensorProto.STRING else None)
    except ValueError as error:
        raise BisectError(f"{source}: {slot.name} is no array, as its rows differ in length or depth.") from error
    except (TypeError, RuntimeError) as error:
        raise BisectError(f"{source}: {slot.name} can't be read as an array: {error}") from error
    if array.dtype.kind in "OSU":
        return _as_text(array, slot, source)
    return array


def _as_text(array: Array, slot: Slot, source: str) -> Array:
    items = array.ravel().tolist()
    wants_text = slot.element_type in (TensorProto.STRING, TensorProto.UNDEFINED)
    strays = [item for item in items if not isinstance(item, str | bytes)] if wants_text else items
    if strays or not wants_text:
        odd = next((item for item in strays if not isinstance(item, int | float)), strays[0] if strays else "")
        held = (
            "None (null in JSON)"
            if odd is None
            else Note("the text {text}", text=Values(f"{odd!r:.40}"))
            if isinstance(odd, str)
            else Values(f"{odd!r:.40}")
        )
        sentence = "{source} holds {held}, but the model takes {slot}. Save values of that type only."
        raise BisectError(Note(sentence, source=source, held=held, slot=slot))
    try:
        text = [item.decode() if isinstance(item, bytes) else item.encode().decode() for item in items]
    except UnicodeError as error:
        raise BisectError(f"{source}: the strings of {slot.name} are not UTF-8. Save them as text.") from error
    return np.array(text, dtype=object).reshape(array.shape)


def _cast(array: Array, slot: Slot, source: str) -> Array:
    array = array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
    wanted = helper.tensor_dtype_to_np_dtype(slot.element_type) if slot.element_type else array.dtype
    # A .npy file keeps only the size of bfloat16 and its kin.
    if array.dtype.type is np.void and not array.dtype.names and wanted.isbuiltin == 2:
        array = array.view(wanted) if array.itemsize == wanted.itemsize else array
    numeric = array.dtype.kind in "biufc" or array.dtype.isbuiltin == 2
    if array.dtype == wanted and (slot.element_type or array.dtype.kind == "O" or numeric):
        return array
    refusal = f"{source} holds {array.dtype.name} values, but the model takes {slot}"
    if not numeric or (array.dtype.kind == "c" and wanted.kind != "c"):
        raise BisectError(f"{refusal}. Save them as that type.")
    if wanted.isbuiltin == 2 and array.dtype.kind == "u" and array.itemsize == wanted.itemsize and is_float(wanted):
        raise BisectError(f"{refusal}: they may be numbers or bit patterns. Save float32 numbers, or a raw .bin file.")
    with np.errstate(all="ignore"):
        # Not every pair of narrow types has a cast.
        wide = array.astype(np.float64) if array.dtype.isbuiltin == 2 else array
        cast = wide.astype(wanted)
        if is_float(array.dtype) and is_float(wanted):
            lost = np.isfinite(wide) & (np.abs(wide) > limits(wanted)[1])
        else:
            lost = (cast.real.astype(wide.dtype) != wide) | ((cast.real.astype(np.float64) < 0) != (wide < 0))
    if lost.any():
        sentence = (
            "{refusal}, which can't hold {value}. Convert them to {to} as your program does, and save them again."
        )
        value = Values(f"{wide[lost].flat[0]}")
        raise BisectError(Note(sentence, refusal=refusal, value=value, to=type_name(slot.element_type)))
    return cast


def _shape_advice(array: Array, slot: Slot) -> str:
    if slot.takes((1, *array.shape)):
        return "Add the batch axis, as in `array[None]`."
    if array.ndim >= 3 and slot.takes(np.moveaxis(array, -1, -3).shape):
        return "Put the channels first, as in `np.moveaxis(array, -1, -3)`."
    if array.ndim >= 3 and slot.takes(np.moveaxis(array, -3, -1).shape):
        return "Put the channels last, as in `np.moveaxis(array, -3, -1)`."
    return "Save the array that your program passes to the model."
