"""The smallest part of a list that still shows a symptom."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from bisect_ort.search import Ask, T


def minimal(items: Sequence[T], ask: Ask[T], guesses: Iterable[Sequence[T]] = (), most: int | None = None) -> list[T]:
    """A part of `items`, in order, that shows the symptom and loses it if any one item is left out.

    All of `items` must show it, and none of them must not. A guess that shows it becomes the starting point.
    Once more than `most` items seem to be needed, it gives up and returns more than that.
    """
    position = {item: index for index, item in enumerate(items)}

    @cache
    def shows(kept: tuple[T, ...]) -> bool:
        return bool(kept) and (len(kept) == len(items) or ask(list(kept)) == "same")

    ordered = (tuple(sorted(guess, key=position.__getitem__)) for guess in guesses)
    start = next(filter(shows, ordered), tuple(items))
    # The front goes first: what remains still ends at the real outputs, where the symptom was seen.
    tail = start[-first_true(0, len(start), lambda count: shows(start[-count:])) :]
    span = tail[: _gallop(len(tail), lambda count: shows(tail[:count]))]
    return list(_thin(span, shows, most or len(span)))


def first_true(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """An edge in `(low, high]`, given that `holds` is false at `low` and true at `high`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def each_that_shows(items: Sequence[T], ask: Ask[T]) -> list[T]:
    """The items that show the symptom by themselves. One probe clears any number that don't."""
    if not items or (answer := ask(list(items))) == "gone":
        return []
    if len(items) == 1:
        return list(items) if answer == "same" else []
    half = len(items) // 2
    return each_that_shows(items[:half], ask) + each_that_shows(items[half:], ask)


def _gallop(high: int, holds: Callable[[int], bool]) -> int:
    """As `first_true` from 0, but quick where the edge is near: the nodes of one fault usually stand together."""
    low, step = 0, 1
    while step < high and not holds(step):
        low, step = step, step * 2
    return first_true(low, min(step, high), holds)


def _thin(kept: tuple[T, ...], shows: Callable[[tuple[T, ...]], bool], most: int) -> tuple[T, ...]:
    width = len(kept) - 2
    while width > 2 and len(kept) <= most * width:
        start = 1
        while start + 1 < len(kept) - 1:
            rest = kept[:start] + kept[min(start + width, len(kept) - 1) :]
            kept, start = (rest, start) if shows(rest) else (kept, start + width)
        width = min(width, len(kept) - 2) // 2
    index, unchanged = len(kept) - 2, 0
    while unchanged < min(len(kept), most + 1):
        index %= len(kept)
        rest = kept[:index] + kept[index + 1 :]
        kept, unchanged = (rest, 0) if shows(rest) else (kept, unchanged + 1)
        index -= 1
    return kept
