"""The results of several InferenceSessions, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisect_ort.report import story
from bisect_ort.result import Diagnosis

_GRAVEST_FIRST = ("fault", "error", "inconclusive", "noise", "agree")


@dataclass(frozen=True)
class Examined:
    """`name` is that of its folder. With no `diagnosis`, the `error` says why."""

    name: str
    model: str
    diagnosis: Diagnosis | None
    error: str = ""

    @property
    def verdict(self) -> str:
        return self.diagnosis.verdict if self.diagnosis else "error"

    @property
    def headline(self) -> str:
        return story.of_verdict(self.diagnosis).headline if self.diagnosis else self.error


def gravest(results: Sequence[Examined]) -> Examined:
    return min(results, key=lambda each: _GRAVEST_FIRST.index(each.verdict))
