"""Ways to ship today: each fix is run on the whole model, and those that work are ranked by their cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from bisect_ort.diagnosis.concluding.cure import cures
from bisect_ort.diagnosis.locating.leads import Culprit
from bisect_ort.diagnosis.locating.prove import Proof
from bisect_ort.diagnosis.probing.problem import Problem
from bisect_ort.diagnosis.probing.scene import Scene
from bisect_ort.diagnosis.result import Finding, Workaround
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.weights import save
from bisect_ort.remedies import snippets
from bisect_ort.remedies.fixes import Case, Fix, combined, patches_for, settings_for
from bisect_ort.remedies.shape_tools import ToolFailed

_TIMED_RUNS = 3
# Timings this close are ties, which keep the less intrusive fix first.
_RANKING_STEP = 0.1


def with_workarounds(
    scene: Scene, proof: Proof, culprits: Sequence[Culprit], findings: Sequence[Finding], out: Path | None, name: str
) -> list[Finding]:
    """`name` is that of the user's model file. Patched copies are tried only if they can be written to `out`."""
    scene.oracle.step("Trying workarounds")
    cases = list(zip(culprits, findings, strict=True))
    search = _Search(scene, proof, out, name)
    working = [search.working([case]) for case in cases]
    found: list[tuple[Fix, tuple[int, ...]]] = [
        (fix, (number,)) for number, fixes in enumerate(working) for fix in fixes
    ]
    curable = tuple(number for number, fixes in enumerate(working) if fixes)
    if len(curable) > 1 and (together := search.together({n: (cases[n], working[n][0]) for n in curable})):
        found.insert(0, (together, curable))
    workarounds = [search.described(fix, cured, len(cured) == len(cases), n) for n, (fix, cured) in enumerate(found)]
    workarounds.sort(key=lambda each: (-len(each.cures), round((each.slowdown or 1) / _RANKING_STEP)))
    return [replace(f, workarounds=tuple(w for w in workarounds if n in w.cures)) for n, f in enumerate(findings)]


@dataclass
class _Search:
    scene: Scene
    proof: Proof
    out: Path | None
    name: str

    def working(self, cases: Sequence[Case]) -> list[Fix]:
        """Every change of settings that works, and the first patch that does."""
        return [*self._that_work(settings_for(cases), cases), *islice(self._that_work(patches_for(cases), cases), 1)]

    def together(self, chosen: dict[int, tuple[Case, Fix]]) -> Fix | None:
        """Fixes of one kind are made again for all their culprits, since two values of one option don't add up."""
        by_kind: dict[object, list[Case]] = {}
        for case, fix in chosen.values():
            by_kind.setdefault(fix.kind, []).append(case)
        fixes = [
            fix
            for kind, cases in by_kind.items()
            for fix in (*settings_for(cases), *patches_for(cases))
            if fix.kind == kind
        ]
        whole = combined(fixes, self.scene.problem.suspect.settings)
        return next(self._that_work([whole], [case for case, _ in chosen.values()]), None)

    def described(self, fix: Fix, cured: tuple[int, ...], cures_all: bool, number: int) -> Workaround:
        problem, suspect = self.scene.problem, self.scene.problem.suspect
        model = None
        if fix.patches:
            assert self.out
            model = f"patched-{number + 1}.onnx"
            save(fix.patch(problem.graph).proto, self.out / model, self.scene.store)
        if suspect.runtime.command:
            # The summary names the flag, and a program's time is mostly that of its start.
            return Workaround(fix.summary, "", "", cured, model)
        baseline: Literal["suspect", "reference"] = "suspect"
        before = self._seconds(problem) if not self.scene.oracle.observe(problem).suspect.failure else None
        if before is None:
            baseline, before = "reference", self._seconds(replace(problem, suspect=problem.reference))
        after = self._seconds(fix.apply(problem)) if cures_all or baseline == "suspect" else None
        whereabouts = f"# Copy {model} here from the folder of the report.\n" if model else ""
        return Workaround(
            fix.summary,
            whereabouts + snippets.python(suspect.runtime, fix.settings, model or self.name),
            snippets.cpp(suspect.runtime, suspect.settings, fix.settings, model or self.name),
            cured,
            model,
            after / before if after and before else None,
            baseline,
        )

    def _that_work(self, fixes: Iterable[Fix], cases: Sequence[Case]) -> Iterator[Fix]:
        culprits = [culprit for culprit, _ in cases]
        for fix in fixes:
            try:
                promising = not fix.local or all(self._cures_cut(fix, culprit) for culprit in culprits)
                if promising and (self.out or not fix.patches) and cures(self.proof, culprits, fix.apply):
                    yield fix
            except ConnectionLost:
                raise
            except (ToolFailed, BisectError):
                # The provider would not start with these settings.
                continue

    def _cures_cut(self, fix: Fix, culprit: Culprit) -> bool:
        trial = culprit.trial
        if trial.plan.padded and fix.patches:
            return True
        seen = self.scene.oracle.observe(fix.apply(trial.problem), trial.symptom, expected=trial.seen.reference)
        return not self.scene.oracle.rejudge(seen, "slices").symptoms

    def _seconds(self, problem: Problem) -> float | None:
        if self.scene.problem.suspect.runtime.host:
            # It would be the time of the network.
            return None
        feed = problem.runs[max(problem.runs)]
        outcome = self.scene.oracle.execute(problem.suspect, problem.graph, dict.fromkeys(range(_TIMED_RUNS), feed))
        return None if outcome.failure else outcome.seconds
