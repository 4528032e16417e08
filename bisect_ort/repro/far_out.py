"""A read just before a tensor crashes only where nothing happens to lie. A repro must crash on any machine."""

import numpy as np

from bisect_ort.repro.case import HeldTensor, Made
from bisect_ort.repro.formula import Formula
from bisect_ort.repro.reducer import Reducer

# No multiple of it wraps round to a small offset in 32 bits, as that of a power of two would.
_FAR_OUT = Formula(-1_000_000_007, 0, 2)


def push_indices_out(reducer: Reducer) -> None:
    """Only inputs with negative integers without which the crash goes, so that it stays the same crash."""
    case = reducer.best

    def has_negatives(slot: HeldTensor) -> bool:
        is_integer_input = slot.run is not None and slot.tensor.dtype in (np.int32, np.int64)
        return is_integer_input and bool((case.store.get(slot.tensor) < 0).any())

    def clamped(slot: HeldTensor) -> Made | None:
        return (case.store.get(slot.tensor).clip(0, None), None) if has_negatives(slot) else None

    def far_out(slot: HeldTensor) -> Made | None:
        return (_FAR_OUT.values(slot.tensor.shape, slot.tensor.dtype), _FAR_OUT) if has_negatives(slot) else None

    if reducer.symptom.kind != "crash" or not any(map(has_negatives, case.slots)):
        return
    if reducer.answer_to(case.with_tensors(clamped)) == "gone":
        reducer.offer(case.with_tensors(far_out))
