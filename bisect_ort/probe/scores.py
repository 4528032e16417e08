"""The metrics that are built in. Each holds one side's outputs against the reference's, at the real positions."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.slots import listed
from bisect_ort.tensors.store import Array

NAMED_AS_SCORES = re.compile(r"logit|prob", re.IGNORECASE)
# Of one output: the reference's values, the other side's, and which positions are real if some are not.
OfBothSides: TypeAlias = tuple[Array, Array, Array | None]
Pairs: TypeAlias = Sequence[Mapping[str, OfBothSides]]


def cosine(runs: Pairs) -> float:
    """Each output of each sample is one vector."""
    if not any(runs):
        raise BisectError("--metric cosine needs an output of floats, and the model has none. Leave it out.")
    return _of_the_worst_output(runs, _cosines)


def top1(runs: Pairs) -> float:
    """The classes or tokens lie along the last axis."""
    return _of_the_worst_output([_scores_among(outputs) for outputs in runs], same_tops)


def share_of_equal(runs: Pairs) -> float:
    """For labels, which are either right or wrong."""
    return _of_the_worst_output(runs, _same_values)


def same_tops(want: Array, got: Array, real: Array | None) -> Array:
    """For each row of scores at a real position, whether the highest is the same."""
    real = np.broadcast_to(True if real is None else real, want.shape)
    # The last axis may be that of the positions, as for the start of an answer.
    want, got = (np.where(real, side, -np.inf)[real.any(-1)] for side in (want, got))
    return np.asarray((want.argmax(-1) == got.argmax(-1)) & (np.isnan(want).any(-1) == np.isnan(got).any(-1)))


BUILT_IN: dict[str, Callable[[Pairs], float]] = {"cosine": cosine, "top1": top1}


def _of_the_worst_output(runs: Pairs, scores: Callable[[Array, Array, Array | None], Array]) -> float:
    """Each output has a mean of its own, or a decoder's many caches would outvote its logits."""
    by_output: dict[str, list[Array]] = {}
    for outputs in runs:
        for name, pair in outputs.items():
            by_output.setdefault(name, []).append(scores(*pair))
    means = [np.concatenate(each).mean() for each in by_output.values()]
    return float(np.min(means)) if means else math.nan


def _same_values(want: Array, got: Array, real: Array | None) -> Array:
    return np.extract(np.broadcast_to(True if real is None else real, want.shape), want == got)


def _cosines(want: Array, got: Array, real: Array | None) -> Array:
    rows = len(want) if want.ndim > 1 else 1
    ours, theirs = (np.where(True if real is None else real, side, 0).reshape(rows, -1) for side in (want, got))
    return np.array(list(map(_cosine, ours.astype(np.float64), theirs.astype(np.float64))))


def _cosine(want: Array, got: Array) -> float:
    if want.size == 1:
        raise BisectError("--metric cosine needs vectors, and an output is one number for a sample. Use --atol.")
    if np.array_equal(want, got, equal_nan=True):
        return 1.0
    # What both sides mask with an infinity has no direction.
    counted = np.isfinite(want) | (want != got)
    want, got = want[counted], got[counted]
    with np.errstate(all="ignore"):
        # Rounded, or the last bits of float32 outputs would be a drop.
        return float(np.float32(want @ got / (np.linalg.norm(want) * np.linalg.norm(got))))


def _scores_among(outputs: Mapping[str, OfBothSides]) -> dict[str, OfBothSides]:
    """Those that are named as scores, or else the only output."""
    names = [name for name in outputs if len(outputs) == 1 or NAMED_AS_SCORES.search(name)]
    if not names or not all(outputs[name][0].ndim and outputs[name][0].shape[-1] > 1 for name in names):
        raise BisectError(
            "--metric top1 needs an output with scores of several classes, and the model's outputs of floats are: "
            f"{listed(outputs)}. Use --metric cosine, or your own function."
        )
    return {name: outputs[name] for name in names}
