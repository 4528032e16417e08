"""Which values of an output belong to real tokens, and which to the padding that a mask marks."""

from collections.abc import Sequence

import numpy as np
import onnx

from bisect_ort.tensors.inputs.slots import Slot
from bisect_ort.tensors.store import Array, Feed, Store, Tensor


def real_positions(store: Store, graph: onnx.GraphProto, feed: Feed, name: str, shape: Sequence[int]) -> Array | None:
    """True for real tokens, in a form that broadcasts to the `shape` of that output. None if it has no padding."""
    mask_name = "decoder_attention_mask" if "decoder_input_ids" in feed else "attention_mask"
    mask = feed.get(mask_name)
    if not isinstance(mask, Tensor) or len(mask.shape) != 2 or tuple(shape[:1]) != mask.shape[:1]:
        return None
    real = store.get(mask) != 0
    declared = {value.name: Slot(value.name, value.type).axes for value in (*graph.input, *graph.output)}
    axis = _axis_of_tokens(shape, declared.get(name), mask.shape[1], (declared.get(mask_name) or ("",))[-1])
    if axis is None or real.all() or not real.any():
        return None
    return np.expand_dims(real, [each for each in range(1, len(shape)) if each != axis])


def _axis_of_tokens(
    shape: Sequence[int], declared: Sequence[int | str] | None, length: int, of_mask: int | str
) -> int | None:
    """A number of classes, heads or features may equal the length by chance."""
    axes = declared if declared and len(declared) == len(shape) else [""] * len(shape)
    for axis in range(1, len(shape)):
        has_its_name = isinstance(of_mask, str) and bool(of_mask) and axes[axis] == of_mask
        is_as_open = isinstance(of_mask, int) or isinstance(axes[axis], str)
        if shape[axis] == length and (has_its_name or (is_as_open and axis < len(shape) - 1)):
            return axis
    return None
