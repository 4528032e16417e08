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
from bisect_ort.probe import Deployment, Session
from bisect_ort.remedies.fixes import Blamed, Fix, combined, patches_for, settings_for
from bisect_ort.remedies.shape_tools import ToolFailed
from bisect_ort.result import Finding, Workaround

_TIMED_RUNS = 3
# Timings this close are ties, which keep the less intrusive fix first.
_RANKING_STEP = 0.1


def with_workarounds(
    proof: Proof,
    culprits: Sequence[Culprit],
    findings: Sequence[Finding],
    out: Path | None,
    name: str,
) -> list[Finding]:
    """`name` is that of the user's model file. Patched copies are tried only if they can be written to `out`."""
    proof.parts.oracle.step("Trying workarounds")
    blamed = list(zip(culprits, findings, strict=True))
    search = _Search(proof, out, name)
    working = [search.working([each]) for each in blamed]
    found: list[tuple[Fix, tuple[int, ...]]] = [
        (fix, (number,)) for number, fixes in enumerate(working) for fix in fixes
    ]
    curable = tuple(number for number, fixes in enumerate(working) if fixes)
    if len(curable) > 1 and (together := search.together({n: (blamed[n], working[n][0]) for n in curable})):
        found.insert(0, (together, curable))
    workarounds = [search.described(fix, cured, len(cured) == len(blamed), n) for n, (fix, cured) in enumerate(found)]
    workarounds.sort(key=lambda each: (-len(each.cures), round((each.slowdown or 1) / _RANKING_STEP)))
    return [replace(f, workarounds=tuple(w for w in workarounds if n in w.cures)) for n, f in enumerate(findings)]


@dataclass
class _Search:
    proof: Proof
    out: Path | None
    name: str

    def working(self, blamed: Sequence[Blamed]) -> list[Fix]:
        """Every change of settings that works, and the first patch that does."""
        return [
            *self._that_work(settings_for(blamed), blamed),
            *islice(self._that_work(patches_for(blamed), blamed), 1),
        ]

    def together(self, chosen: dict[int, tuple[Blamed, Fix]]) -> Fix | None:
        """Fixes of one kind are made again for all their culprits, since two values of one option don't add up."""
        by_kind: dict[object, list[Blamed]] = {}
        for each, fix in chosen.values():
            by_kind.setdefault(fix.kind, []).append(each)
        fixes = [
            fix
            for kind, blamed in by_kind.items()
            for fix in (*settings_for(blamed), *patches_for(blamed))
            if fix.kind == kind
        ]
        whole = combined(fixes, self.proof.parts.problem.suspect.settings)
        return next(self._that_work([whole], [each for each, _ in chosen.values()]), None)

    def described(self, fix: Fix, cured: tuple[int, ...], cures_all: bool, number: int) -> Workaround:
        problem, suspect = self.proof.parts.problem, self.proof.parts.problem.suspect
        model = None
        if fix.patches:
            assert self.out
            model = f"patched-{number + 1}.onnx"
            save(fix.patch(problem.graph).proto, self.out / model, self.proof.parts.oracle.store)
        baseline: Literal["suspect", "reference"] = "suspect"
        before = after = None
        if suspect.runner.capabilities.timing:
            before = None if self.proof.parts.oracle.observe(problem).suspect.failure else self._seconds(suspect)
            if before is None:
                baseline, before = "reference", self._seconds(problem.reference)
            after = self._seconds(fix.apply(problem).suspect) if cures_all or baseline == "suspect" else None
        # Without code to paste, the summary names the flag.
        setup = suspect.runner.setup_code(fix.settings)
        whereabouts = f"# Copy {model} here from the folder of the report.\n" if model else ""
        return Workaround(
            fix.summary,
            whereabouts + setup.script(model or self.name) if setup else "",
            suspect.runner.cpp_code(suspect.settings, fix.settings, model or self.name),
            cured,
            model,
            after / before if after and before else None,
            baseline,
        )

    def _that_work(self, fixes: Iterable[Fix], blamed: Sequence[Blamed]) -> Iterator[Fix]:
        culprits = [culprit for culprit, _ in blamed]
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
        seen = self.proof.parts.oracle.observe(fix.apply(cut.problem), cut.symptom, expected=cut.seen.reference)
        return not self.proof.parts.oracle.compare_at(seen, "slices").symptoms

    def _seconds(self, deployment: Deployment) -> float | None:
        runs = self.proof.parts.problem.runs
        outcome = self.proof.parts.oracle.run(deployment, Session(dict.fromkeys(range(_TIMED_RUNS), runs[max(runs)])))
        return None if outcome.failure else outcome.seconds
