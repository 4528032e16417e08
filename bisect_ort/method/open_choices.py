"""What the specification leaves open: the order of ties, and the winner of two writes. Each value is checked."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.protos import attribute
from bisect_ort.tensors.scales import numbers
from bisect_ort.tensors.store import Array

# The reference's and the suspect's values, by the position of the result.
Results: TypeAlias = Mapping[int, tuple[Array, Array]]
# Of a node, its inputs (empty where one is left out), its results, and the share by which it may round.
IsAllowed: TypeAlias = Callable[[NodeProto, Sequence[Array], Results, float], bool]


def _is_a_top(node: NodeProto, inputs: Sequence[Array], results: Results, rounding: float) -> bool:
    values, axis = inputs[0], attribute(node, "axis", -1)
    for position, (want, got) in results.items():
        if want.shape != got.shape:
            return False
        if position == 1:
            if ((got < 0) | (got >= values.shape[axis])).any() or not np.diff(np.sort(got, axis), axis=axis).all():
                return False
            want, got = (np.take_along_axis(values, indices, axis) for indices in (want, got))
        if not attribute(node, "sorted", 1):
            want, got = np.sort(want, axis), np.sort(got, axis)
        if not np.array_equal(want, got):
            return False
    return True


def _holds_a_written_value(node: NodeProto, inputs: Sequence[Array], results: Results, rounding: float) -> bool:
    (_, indices, updates), (want, got) = inputs, results[0]
    if attribute(node, "reduction", b"none") != b"none" or want.shape != got.shape:
        return False
    if node.op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[attribute(node, "axis", 0)] = indices
    was_written = np.zeros(want.shape, bool)
    np.logical_or.at(was_written, tuple(places), got[tuple(places)] == updates)
    return bool(was_written[want != got].all())


def _is_a_suppression(node: NodeProto, inputs: Sequence[Array], results: Results, rounding: float) -> bool:
    """For each image and class in turn, a greedy choice with some order of the ties."""
    boxes, scores, *rest = (numbers(array).astype(np.float64) for array in inputs)
    given = {at: array.item() for at, array in enumerate(rest) if array.size == 1}
    most, threshold, least = given.get(0, 0), given.get(1, 0), given.get(2, -np.inf)
    chosen = results[0][1]
    if chosen.shape[1:] != (3,) or ((chosen < 0) | (chosen >= scores.shape)).any():
        return False
    lists = chosen[:, 0] * scores.shape[1] + chosen[:, 1]
    if (np.diff(lists) < 0).any():
        return False
    for number, (image, kind) in enumerate(np.ndindex(scores.shape[:2])):
        corners, kept = _corners(node, boxes[image]), chosen[lists == number, 2]
        own = scores[image, kind]
        low, high = own - rounding * np.abs(own), own + rounding * np.abs(own)
        # Within rounding of a threshold, a box may be kept and need not be.
        may_follow, must_follow = high >= least, low > least
        for box in kept:
            if not may_follow[box] or (low[must_follow] > high[box]).any():
                return False
            overlaps = _overlaps(corners, box)
            may_follow &= overlaps <= threshold + rounding
            must_follow &= (overlaps < threshold - rounding) | (overlaps == 0)
            may_follow[box] = must_follow[box] = False
        if kept.size > most or (kept.size < most and must_follow.any()):
            return False
    return True


def _corners(node: NodeProto, boxes: Array) -> tuple[Array, Array]:
    """The lowest and the highest of each box."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if attribute(node, "center_point_box", 0):
        first, second = first - second / 2, first + second / 2
    return np.minimum(first, second), np.maximum(first, second)


def _overlaps(corners: tuple[Array, Array], box: int) -> Array:
    """The intersection over the union, of each box with this one."""
    low, high = corners
    shared = np.clip(np.minimum(high, high[box]) - np.maximum(low, low[box]), 0, None).prod(-1)
    areas = (high - low).prod(-1)
    return np.asarray(np.divide(shared, areas + areas[box] - shared, out=np.zeros(shared.shape), where=shared > 0))


OPEN_CHOICES: dict[str, IsAllowed] = {
    "NonMaxSuppression": _is_a_suppression,
    "Scatter": _holds_a_written_value,
    "ScatterElements": _holds_a_written_value,
    "ScatterND": _holds_a_written_value,
    "TopK": _is_a_top,
}
