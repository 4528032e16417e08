"""Ways to ship today: each fix is run on the whole model, and those that work are ranked by their cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.weights import save
from bisect_ort.method.cure import cures
from bisect_ort.method.parts import Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.probe.problem import Problem
from bisect_ort.probe.traced_model import TracedModel
from bisect_ort.remedies import snippets
from bisect_ort.remedies.fixes import Blamed, Fix, combined, patches_for, settings_for
from bisect_ort.remedies.shape_tools import ToolFailed
from bisect_ort.result import Finding, Workaround

_TIMED_RUNS = 3
# Timings this close are ties, which keep the less intrusive fix first.
_RANKING_STEP = 0.1


def with_workarounds(
    traced: TracedModel,
    proof: Proof,
    culprits: Sequence[Culprit],
    findings: Sequence[Finding],
    out: Path | None,
    name: str,
) -> list[Finding]:
    """`name` is that of the user's model file. Patched copies are tried only if they can be written to `out`."""
    traced.oracle.step("Trying workarounds")
    cases = list(zip(culprits, findings, strict=True))
    search = _Search(traced, proof, out, name)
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
    traced: TracedModel
    proof: Proof
    out: Path | None
    name: str

    def working(self, cases: Sequence[Blamed]) -> list[Fix]:
        """Every change of settings that works, and the first patch that does."""
        return [*self._that_work(settings_for(cases), cases), *islice(self._that_work(patches_for(cases), cases), 1)]

    def together(self, chosen: dict[int, tuple[Blamed, Fix]]) -> Fix | None:
        """Fixes of one kind are made again for all their culprits, since two values of one option don't add up."""
        by_kind: dict[object, list[Blamed]] = {}
        for case, fix in chosen.values():
            by_kind.setdefault(fix.kind, []).append(case)
        fixes = [
            fix
            for kind, cases in by_kind.items()
            for fix in (*settings_for(cases), *patches_for(cases))
            if fix.kind == kind
        ]
        whole = combined(fixes, self.traced.problem.suspect.settings)
        return next(self._that_work([whole], [case for case, _ in chosen.values()]), None)

    def described(self, fix: Fix, cured: tuple[int, ...], cures_all: bool, number: int) -> Workaround:
        problem, suspect = self.traced.problem, self.traced.problem.suspect
        model = None
        if fix.patches:
            assert self.out
            model = f"patched-{number + 1}.onnx"
            save(fix.patch(problem.graph).proto, self.out / model, self.traced.store)
        if suspect.runtime.command:
            # The summary names the flag, and a program's time is mostly that of its start.
            return Workaround(fix.summary, "", "", cured, model)
        baseline: Literal["suspect", "reference"] = "suspect"
        before = self._seconds(problem) if not self.traced.oracle.observe(problem).suspect.failure else None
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

    def _that_work(self, fixes: Iterable[Fix], cases: Sequence[Blamed]) -> Iterator[Fix]:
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
        cut = culprit.cut
        if cut.spec.padded and fix.patches:
            return True
        seen = self.traced.oracle.observe(fix.apply(cut.problem), cut.symptom, expected=cut.seen.reference)
        return not self.traced.oracle.compare_at(seen, "slices").symptoms

    def _seconds(self, problem: Problem) -> float | None:
        if self.traced.problem.suspect.runtime.host:
            # It would be the time of the network.
            return None
        feed = problem.runs[max(problem.runs)]
        outcome = self.traced.oracle.execute(problem.suspect, problem.graph, dict.fromkeys(range(_TIMED_RUNS), feed))
        return None if outcome.failure else outcome.seconds
