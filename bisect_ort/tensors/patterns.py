"""Sentences on what the wrong values of a tensor have in common. Each is checked on every value that it speaks of."""

import itertools
from collections.abc import Iterator

from bisect_ort.tensors.pair import Pair, is_numeric, plane_of
from bisect_ort.tensors.planes import close_up_at
from bisect_ort.tensors.survey import Survey

# A pattern of places is told if values strewn at random would fall into it less often than this.
_CHANCE = 1e-3
_FEWEST = 4
_STEADY = 5e-3
_SHIFTS = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda shift: abs(shift[0]) + abs(shift[1]))[1:]


def patterns(pair: Pair, survey: Survey) -> tuple[str, ...]:
    if survey.wrong < _FEWEST:
        return ()
    if not is_numeric(pair.want):
        return tuple(_places(pair, survey))
    return (*(tuple(_shift(pair, survey)) or _values(survey)), *_places(pair, survey))


def _values(survey: Survey) -> Iterator[str]:
    if survey.nan == survey.wrong:
        yield "Every wrong value is NaN on the suspect."
    elif survey.got.is_steady():
        yield f"Every wrong value is {survey.got.low:.6g} on the suspect."
    elif survey.factor.is_steady(_STEADY * min(1, abs(survey.factor.low - 1))):
        yield f"Every wrong value is {(survey.factor.low + survey.factor.high) / 2:.4g} times the reference's."
    elif survey.offset.is_steady(_STEADY):
        yield f"Every wrong value is off by {(survey.offset.low + survey.offset.high) / 2:+.3g}."
    elif survey.want.is_steady():
        yield f"Values are wrong only where the reference has {survey.want.low:.6g}."
    elif survey.want.high < 0 and survey.wrong >= 10:
        yield "Values are wrong only where the reference is negative."


def _places(pair: Pair, survey: Survey) -> Iterator[str]:
    shape, confined = pair.want.shape, set()
    nouns = dict(zip(pair.axes, ("row", "column"), strict=True)) if len(pair.axes) == 2 else {}
    for axis, (length, extent) in enumerate(zip(shape, survey.indices, strict=True)):
        first, last = int(extent.low), int(extent.high)
        width = last - first + 1
        # A broad stretch in the middle is mostly just where the data is.
        telling = width == 1 or ((first == 0 or last == length - 1) and (width <= length / 2 or length <= 16))
        if telling and (width / length) ** survey.wrong < _CHANCE:
            confined.add(axis)
            yield f"Wrong values lie only in {_stretch(first, last, length, nouns.get(axis))} of axis {axis}."
    if nouns and not confined & set(nouns):
        rows, columns = (shape[axis] for axis in pair.axes)
        depth = int(survey.depth.high) + 1
        border = 1 - max(rows - 2 * depth, 0) * max(columns - 2 * depth, 0) / (rows * columns)
        if border**survey.wrong < _CHANCE and border <= 0.8:
            yield f"Wrong values lie only on the border, {depth} deep."


def _stretch(first: int, last: int, length: int, noun: str | None) -> str:
    one, many = (noun, f"{noun}s") if noun else ("index", "indices")
    if first == 0 or last == length - 1:
        end = "first" if first == 0 else "last"
        return f"the {end} {one}" if first == last else f"the {end} {last - first + 1} {many}"
    return f"{one} {first}"


def _shift(pair: Pair, survey: Survey) -> Iterator[str]:
    worst = survey.worst()[0]
    around = close_up_at(pair, worst, 64)
    want, got, scale = (plane_of(array, pair.axes, worst)[around] for array in pair.arrays)
    for shift in _SHIFTS:
        moved, still = _overlap(want.shape, shift, -1), _overlap(want.shape, shift, 1)
        explained = pair.faults(want[still], got[still], scale[still])[0].size
        if explained >= 2 * _FEWEST and not pair.faults(want[moved], got[still], scale[moved])[0].size:
            steps = [f"{by:+d} along axis {axis}" for by, axis in zip(shift[::-1], pair.axes[::-1], strict=False) if by]
            yield f"Around the worst value, the suspect is the reference shifted by {' and '.join(steps[::-1])}."
            return


def _overlap(shape: tuple[int, ...], shift: tuple[int, ...], sign: int) -> tuple[slice, ...]:
    """The part of a plane that is still covered after it has moved by `sign * shift`."""
    return tuple(
        slice(max(sign * by, 0), max(length + min(sign * by, 0), 0)) for by, length in zip(shift, shape, strict=True)
    )
