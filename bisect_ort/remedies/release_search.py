"""Which releases of the suspect's runtime have a fault."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.version import Version

from bisect_ort.errors import BisectError
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.cure import candidates_of, cures
from bisect_ort.method.proof import Change, Proof
from bisect_ort.notes import Note
from bisect_ort.probe import Observation, Problem
from bisect_ort.result import History, Release
from bisect_ort.search import Answer
from bisect_ort.search.history import Stretch, bad_stretch, survey
from bisect_ort.targets.target import Target

_LONGEST_NOTE = 100
_STATUS: dict[Answer, Literal["good", "bad", "skipped"]] = {"same": "bad", "gone": "good", "other": "skipped"}


def last_patches(releases: Sequence[str]) -> list[int]:
    return list({Version(release).release[:2]: position for position, release in enumerate(releases)}.values())


@dataclass
class ReleaseSearch:
    """`start` sets a release up and starts it with the suspect's settings. `cured` are those that cure the model."""

    proof: Proof
    culprit: Culprit
    releases: Sequence[str]
    start: Callable[[str], Target]
    cured: list[str] = field(default_factory=list)
    _notes: dict[int, str] = field(default_factory=dict)

    def history(self, also: Sequence[str]) -> History:
        oracle, problem, releases = self.proof.oracle, self.proof.healer.problem, self.releases
        own, samples = _own(problem, releases), first_to_try(problem, releases, also)
        oracle.step("Trying releases", len(samples) + 4)
        answers = survey(samples, self._on_cut)
        stretch, notes = bad_stretch(answers, own), list[str]()
        oracle.step("Confirming on the whole model", 4)
        whole = {position: self._on_model(position) for position in _edges(stretch)}
        if any(answer not in ("other", answers[position]) for position, answer in whole.items()):
            notes.append("The repro and the whole model differ at an edge, so every result is the whole model's.")
            self._notes.clear()
            answers = survey(samples, self._on_model)
        else:
            unsure = (releases[position] for position, answer in whole.items() if answer == "other")
            sentence = "On {release} the whole model has another symptom: only the repro was judged."
            notes += [Note(sentence, release=release) for release in unsure]
        return replace(history_of(problem, releases, answers, self._notes), notes=tuple(notes))

    def _on_cut(self, position: int) -> Answer:
        cut = self.culprit.cut
        try:
            with self._release(position) as change:
                seen = self.proof.oracle.observe(change(cut.problem), cut.symptom)
        except BisectError as error:
            return self._skipped(position, str(error))
        return self._judged(position, seen)

    def _on_model(self, position: int) -> Answer:
        proof = self.proof
        try:
            with self._release(position) as change:
                if seen := cures(proof, [self.culprit], change):
                    self.cured.append(self.releases[position])
                    return self._judged(position, replace(seen, symptoms=()))
                seen = proof.healer.heal(proof.without(candidates_of(proof, [self.culprit])), change=change).seen
                # Outputs that stay wrong with the culprit healed are wrong for another reason.
                if not seen.suspect.failure and not cures(proof, [], change):
                    return "other"
        except BisectError as error:
            return self._skipped(position, str(error))
        return self._judged(position, seen, noting=False)

    def _judged(self, position: int, seen: Observation, noting: bool = True) -> Answer:
        wanted, oracle = self.culprit.cut.symptom.failure, self.proof.oracle
        if not seen.symptoms:
            provider, placement = self.proof.healer.problem.suspect.runtime.provider, seen.suspect.placement or {}
            if any(placement.get(node, provider) != provider for node in self.culprit.cut.spec.nodes):
                self._notes[position] = "only because it leaves the node to the CPU"
            return "gone"
        for failure in (symptom.failure for symptom in seen.symptoms):
            if failure is wanted is None or (failure and wanted and failure.resembles(wanted, oracle.names)):
                return "same"
        failure = seen.suspect.failure
        cause = f"{failure.kind}: {failure.trimmed().message}" if failure else "a wrong result instead"
        return self._skipped(position, cause) if noting else "other"

    def _skipped(self, position: int, cause: str) -> Answer:
        self._notes[position] = brief_note(cause)
        return "other"

    @contextlib.contextmanager
    def _release(self, position: int) -> Iterator[Change]:
        target = self.start(self.releases[position])
        with contextlib.closing(target.runner):
            yield lambda problem: problem.with_suspect(runner=target.runner, settings=target.settings)


def first_to_try(problem: Problem, releases: Sequence[str], also: Sequence[str]) -> set[int]:
    """The positions of the last patch of each minor release, of the suspect's own, and of those in `also`."""
    own = _own(problem, releases)
    return {*last_patches(releases), *map(releases.index, also), *([] if own is None else [own])}


def history_of(
    problem: Problem, releases: Sequence[str], answers: Mapping[int, Answer], notes: Mapping[int, str]
) -> History:
    """`answers` and `notes` go by the positions of the releases."""
    tried = tuple(Release(releases[at], _STATUS[answer], notes.get(at, "")) for at, answer in answers.items())
    stretch = bad_stretch(answers, _own(problem, releases))
    edges = (stretch.last_good, stretch.first_bad, stretch.fixed) if stretch else (None, None, None)
    last_good, first_bad, fixed_in = (None if at is None else releases[at] for at in edges)
    return History(problem.suspect.runtime.package, describe_reference(problem), tried, last_good, first_bad, fixed_in)


def brief_note(cause: str) -> str:
    return cause if len(cause) <= _LONGEST_NOTE else cause[:_LONGEST_NOTE] + "..."


def _own(problem: Problem, releases: Sequence[str]) -> int | None:
    release = problem.suspect.runtime.release
    return releases.index(release) if release in releases else None


def describe_reference(problem: Problem) -> str:
    runtime = problem.reference.runtime
    return f"{runtime.label} in {runtime.package} {runtime.release}"


def _edges(stretch: Stretch | None) -> list[int]:
    if stretch is None:
        return []
    edges = (stretch.last_good, stretch.first_bad, None if stretch.fixed is None else stretch.last_bad, stretch.fixed)
    return list(dict.fromkeys(position for position in edges if position is not None))
