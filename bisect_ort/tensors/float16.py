"""Whether values fit the range of float16."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bisect_ort.notes import Note, Values
from bisect_ort.tensors.store import Array

FLOAT16_MAX = 65504.0
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
# Below this, float16 keeps fewer than 7 of its 11 bits.
_FAINT = _SMALLEST_NORMAL / 16
# The share of a tensor that must be that small.
_MANY_FAINT = 0.1


@dataclass(frozen=True)
class Misfit:
    """`size` is that of the values that don't fit."""

    kind: Literal["overflow", "underflow"]
    size: float

    def told_of(self, role: str) -> Note:
        if self.kind == "overflow":
            return Note("{role} reaches {size}, and float16 ends at 65504", role=role, size=Values(f"{self.size:.3g}"))
        sentence = "{role} has values near {size}, which float16 can't resolve"
        return Note(sentence, role=role, size=Values(f"{self.size:.1g}"))


def misfit_in_float16(values: Array, with_room: bool = False) -> Misfit | None:
    """Of the finite values. `with_room` for the somewhat larger and smaller ones that other inputs give."""
    largest, smallest = (FLOAT16_MAX / 2, _SMALLEST_NORMAL) if with_room else (FLOAT16_MAX, _FAINT)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return None
    if sizes.max() > largest:
        return Misfit("overflow", float(sizes.max()))
    faint = sizes[sizes < smallest]
    if faint.size >= _MANY_FAINT * sizes.size:
        return Misfit("underflow", float(np.median(faint)))
    return None


def overflows_float16(values: Array, with_room: bool = False) -> bool:
    found = misfit_in_float16(values, with_room)
    return found is not None and found.kind == "overflow"
