"""Where a list that goes good, bad and good again changes, when some entries can't be answered."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from bisect_ort.search import Answer


@dataclass(frozen=True)
class Stretch:
    """Positions in the list. `first_bad` is None where nothing good was seen before it."""

    last_good: int | None
    first_bad: int | None
    last_bad: int
    fixed: int | None


def survey(samples: Iterable[int], ask: Callable[[int], Answer]) -> dict[int, Answer]:
    """Ask at the samples, then bisect between any two that disagree. `same` is bad, and `other` is neither."""
    answers = {position: ask(position) for position in sorted(samples)}
    while True:
        answered = sorted(position for position, answer in answers.items() if answer != "other")
        edges = (pair for pair in pairwise(answered) if answers[pair[0]] != answers[pair[1]])
        gaps = ([position for position in range(low, high) if position not in answers] for low, high in edges)
        if not (gap := next(filter(None, gaps), None)):
            return dict(sorted(answers.items()))
        middle = gap[len(gap) // 2]
        answers[middle] = ask(middle)


def bad_stretch(answers: Mapping[int, Answer], around: int | None) -> Stretch | None:
    """The one that holds `around`, or else the last."""
    bad = [position for position, answer in answers.items() if answer == "same"]
    good = [position for position, answer in answers.items() if answer == "gone"]
    if not bad:
        return None
    inside = around if around in bad else max(bad)
    before = max((position for position in good if position < inside), default=None)
    after = min((position for position in good if position > inside), default=None)
    first = None if before is None else min(position for position in bad if position > before)
    return Stretch(before, first, max(position for position in bad if after is None or position < after), after)
