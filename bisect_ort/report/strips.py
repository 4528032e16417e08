"""Sets of nodes as stretches of a strip that stands for the whole graph."""

from collections.abc import Iterable, Iterator, Sequence

from bisect_ort.result import Row

_FINEST = 0.4


def spans(ranges: Iterable[tuple[int, int]], total: int) -> list[tuple[float, float]]:
    """The start and width in percent of each inclusive range. Those that the eye can't part are joined."""
    joined: list[tuple[float, float]] = []
    for first, last in sorted(ranges):
        start = min(first / max(total, 1) * 100, 100 - _FINEST)
        end = min(max((last + 1) / max(total, 1) * 100, start + _FINEST), 100)
        if joined and start - joined[-1][1] < _FINEST:
            start, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((start, end))
    return [(round(start, 1), round(end - start, 1)) for start, end in joined]


def with_bodies(rows: Sequence[Row], ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """A probe that holds an If or a Loop holds its bodies too, whose nodes follow it."""
    for first, last in ranges:
        end = last
        while end + 1 < len(rows) and len(rows[end + 1].node.scope) > len(rows[last].node.scope):
            end += 1
        yield first, end


def held(ranges: Iterable[tuple[int, int]]) -> int:
    return sum(last - first + 1 for first, last in ranges)
