"""The display adapters that DirectML can use, from DXGI."""

from __future__ import annotations

import ctypes
import struct
import sys
import uuid
from typing import Any

_FACTORY = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
_DEVICE = uuid.UUID("54ec77fa-1377-44e6-8c32-88fd5f44c84c").bytes_le
_RELEASE, _CHECK_INTERFACE_SUPPORT, _GET_DESC1, _ENUM_ADAPTERS1 = 2, 9, 10, 12
_DESCRIPTION = struct.Struct("256s4I3N8sI4x")
_SOFTWARE = 2


def details(device_id: str | None) -> dict[str, str]:
    found = _adapters()
    if not found:
        return {"adapter": "none found"}
    if device_id is None and len(found) > 1:
        # The runtime then asks DXCore, whose order may differ.
        names = "; ".join(f"{index}: {name}, driver {driver}" for index, (name, driver) in found.items())
        return {"adapter": f"the runtime's choice of {names}. The option device_id picks one"}
    index = device_id or next(iter(found))
    if index not in found:
        return {"adapter": f"none has device_id {index}; there is " + ", ".join(found)}
    return dict(zip(("adapter", "driver"), found[index]))


def _adapters() -> dict[str, tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    factory, adapter = ctypes.c_void_p(), ctypes.c_void_p()
    if sys.platform != "win32" or ctypes.CDLL("dxgi").CreateDXGIFactory1(_FACTORY, ctypes.byref(factory)):
        return found
    index = 0
    while _call(factory, _ENUM_ADAPTERS1, index, ctypes.byref(adapter)) == 0:
        description, version = ctypes.create_string_buffer(_DESCRIPTION.size), (ctypes.c_uint16 * 4)()
        _call(adapter, _GET_DESC1, description)
        known = _call(adapter, _CHECK_INTERFACE_SUPPORT, _DEVICE, version) == 0
        name, *_, flags = _DESCRIPTION.unpack(description.raw)
        if not flags & _SOFTWARE:
            driver = ".".join(map(str, version[::-1])) if known else "unknown"
            found[str(index)] = (name.decode("utf-16-le", "replace").partition("\0")[0], driver)
        _call(adapter, _RELEASE)
        index += 1
    _call(factory, _RELEASE)
    return found


def _call(instance: ctypes.c_void_p, slot: int, *arguments: Any) -> Any:
    methods = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * (len(arguments) + 1))(methods[slot])(
        instance, *arguments
    )
