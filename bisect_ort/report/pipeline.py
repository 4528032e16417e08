"""The results of several InferenceSessions, side by side."""

from dataclasses import dataclass, replace

from bisect_ort.report import dataset, steps, story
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
        if self.diagnosis is None:
            return self.error
        reason = self.diagnosis.reason if self.verdict == "inconclusive" else ""
        return f"{story.of_verdict(self.diagnosis).headline} {reason}".strip()


@dataclass(frozen=True)
class Pipeline:
    """`left_out` tells of the sessions that are not among the `results`. `noun` is what each is called."""

    results: list[Examined]
    left_out: list[str]
    noun: str = "session"

    @property
    def writer(self) -> Examined | None:
        """The first that generated texts."""
        return next(
            (each for each in self.results if each.diagnosis and each.diagnosis.loop and each.diagnosis.loop.texts),
            None,
        )

    @property
    def texts(self) -> list[str]:
        diagnosis = self.writer and self.writer.diagnosis
        return [*steps.of_tokens(diagnosis), *dataset.sentences(diagnosis)] if diagnosis else []

    @property
    def gravest(self) -> Examined:
        return min(self.results, key=lambda each: _GRAVEST_FIRST.index(each.verdict))

    @property
    def answer(self) -> Examined:
        """The gravest where it stands for all, so with the warnings of the others."""
        gravest = self.gravest
        if gravest.diagnosis is None:
            return gravest
        warnings = (*gravest.diagnosis.warnings, *self.warnings(without=gravest))
        return replace(gravest, diagnosis=replace(gravest.diagnosis, warnings=warnings))

    def warnings(self, without: Examined | None = None) -> list[str]:
        """Each once, after the sessions that it is about."""
        sessions: dict[str, list[str]] = {}
        for each in self.results:
            if each.diagnosis and each is not without:
                for warning in story.warnings(each.diagnosis):
                    sessions.setdefault(warning, []).append(each.name)
        return [*(f"{', '.join(names)}: {warning}" for warning, names in sessions.items()), *map(str, self.left_out)]
