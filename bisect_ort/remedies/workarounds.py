"""Ways to ship today: each fix is run on the whole model, and those that work are ranked by their cost."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, product
from pathlib import Path

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.cure import cures, cures_everything
from bisect_ort.method.proof import Change, Proof
from bisect_ort.method.run_history import MOST_RUNS
from bisect_ort.probe import LoadedModel, TracedModel
from bisect_ort.remedies.fixes import Accused, Fix, combined, on_a_copy, settings_for
from bisect_ort.remedies.last_resorts import by_branches, by_release, for_rounding, staged
from bisect_ort.remedies.lines import as_pasted
from bisect_ort.remedies.model_patches import ModelPatches
from bisect_ort.remedies.node_patches import node_patches
from bisect_ort.remedies.shape_tools import ToolFailed
from bisect_ort.remedies.written import Written, written
from bisect_ort.result import Finding, Workaround

_MOST_COMBINATIONS = 8
_MAY_HIDE_A_CRASH = "A copy lies otherwise in memory, so a read beyond a tensor may now go unnoticed."


def with_workarounds(
    proof: Proof, culprits: Sequence[Culprit], findings: Sequence[Finding], out: Path | None, loaded: LoadedModel
) -> tuple[list[Finding], tuple[Workaround, ...]]:
    """The findings with theirs, and those that cure the whole model. Files are tried only if they can go to `out`."""
    proof.oracle.step("Trying workarounds")
    search = _Search(proof, list(zip(culprits, findings, strict=True)), out is not None, loaded)
    everything = tuple(range(len(findings)))
    found = search.for_findings()
    for_all = search.for_the_whole_model([fix for fix, cured in found if cured == everything])
    others = [(fix, cured) for fix, cured in found if fix not in for_all]
    listed = [
        written(proof, fix, cured, fix in for_all, out, number + 1, loaded)
        for number, (fix, cured) in enumerate([*((fix, everything) for fix in for_all), *others])
    ]
    ranked = _ranked(listed, for_all)
    findings = [
        replace(finding, workarounds=tuple(each for each in ranked if number in each.cures))
        for number, finding in enumerate(findings)
    ]
    return findings, tuple(ranked[: len(for_all)])


def _ranked(listed: Sequence[Written], for_all: Sequence[Fix]) -> list[Workaround]:
    """One that keeps the release and the provider, and holds for any input comes first. Ties keep their order."""

    def merit(each: Written) -> tuple[int, ...]:
        fix, workaround, _ = each
        drawbacks = bool(workaround.release), fix.is_mostly_on_cpu, bool(workaround.condition)
        return fix not in for_all, -len(workaround.cures), *drawbacks

    def cost(each: Written) -> int:
        return each.timing.steps_behind(rival.timing for rival in listed if merit(rival) == merit(each))

    return [each.workaround for each in sorted(listed, key=lambda each: (merit(each), cost(each)))]


class _Search:
    def __init__(self, proof: Proof, blamed: list[Accused], can_write: bool, loaded: LoadedModel) -> None:
        self._proof, self._blamed, self._can_write, self._loaded = proof, blamed, can_write, loaded
        self._base = proof.healer.problem.suspect.settings

    def for_findings(self) -> list[tuple[Fix, tuple[int, ...]]]:
        """Each fix that works, with the numbers of the findings that it cures while all else is healed."""
        found: list[tuple[Fix, tuple[int, ...]]] = []
        best: dict[tuple[int, ...], Fix] = {}
        for numbers in self._inseparable():
            for fix in self._working([self._blamed[number] for number in numbers]):
                found.append((fix, numbers))
                best.setdefault(numbers, fix)
        if len(best) > 1:
            curable = tuple(sorted(chain(*best)))
            together = self._together(best)
            found[:0] = [(fix, curable) for fix in self._that_cure([together], [self._blamed[n] for n in curable])]
        return found

    def for_the_whole_model(self, for_all_findings: list[Fix]) -> list[Fix]:
        """Nothing is healed here, so rounding that the search had set aside must be cured as well."""
        proof = self._proof

        def first_of(fixes: Iterable[Fix]) -> list[Fix]:
            return list(islice(self._verified(fixes, partial(cures_everything, proof)), 1))

        working = [found for fix in for_all_findings for found in first_of([fix])]
        if not working and proof.rounding and (for_all_findings or not self._blamed):
            fixes = for_rounding(proof, self._traced)
            working = first_of(combined([*for_all_findings[:1], fix], self._base) for fix in fixes)
        for last_resort in (by_branches, staged):
            if self._can_write and all(fix.condition for fix in working):
                working += first_of(last_resort(proof, self._traced))
        return working + first_of(by_release(proof))

    def _inseparable(self) -> list[tuple[int, ...]]:
        """Findings inside one If or Loop are healed together, and so can only be cured together."""
        groups: dict[frozenset[str], list[int]] = {}
        for number, (culprit, _) in enumerate(self._blamed):
            groups.setdefault(culprit.healed, []).append(number)
        return [tuple(numbers) for numbers in groups.values()]

    def _working(self, blamed: list[Accused]) -> list[Fix]:
        """Every change of settings that works, and the first patch that does."""
        fixes = [
            *self._that_cure(settings_for(blamed), blamed),
            *islice(self._that_cure(self._patches(blamed), blamed), 1),
        ]
        if fixes or len(blamed) == 1:
            return fixes
        choices = [list(islice(self._promising(each), 2)) for each in blamed]
        mixed = (combined(some, self._base) for some in islice(product(*choices), _MOST_COMBINATIONS))
        return list(islice(self._that_cure(mixed, blamed), 1))

    def _promising(self, blamed: Accused) -> Iterator[Fix]:
        """Those that cure one culprit's cut."""
        fixes = chain(settings_for([blamed]), self._patches([blamed]))
        return self._passing(fixes, lambda fix: self._cures_cut(fix, blamed[0]))

    def _together(self, best: dict[tuple[int, ...], Fix]) -> Fix:
        """Fixes of one kind are made again for all their culprits, since two values of one option don't add up."""
        by_kind: dict[object, list[tuple[int, ...]]] = {}
        for numbers, fix in best.items():
            by_kind.setdefault(fix.kind, []).append(numbers)
        fixes = []
        for kind, groups in by_kind.items():
            blamed = [self._blamed[number] for number in chain(*groups)]
            again = (fix for fix in chain(settings_for(blamed), self._patches(blamed)) if fix.kind == kind)
            fixes += (list(islice(again, 1)) if len(groups) > 1 else []) or [best[numbers] for numbers in groups]
        return combined(fixes, self._base)

    def _patches(self, blamed: list[Accused]) -> Iterator[Fix]:
        if not self._can_write:
            return
        # With outputs to compare, a wrong read would show.
        may_hide_it = self._proof.oracle.alone and any(finding.kind == "crash" for _, finding in blamed)
        for fix in chain(self._model_patches.first(), node_patches(blamed), self._model_patches.later(blamed)):
            yield replace(fix, condition=f"{fix.condition} {_MAY_HIDE_A_CRASH}".strip()) if may_hide_it else fix

    def _that_cure(self, fixes: Iterable[Fix], blamed: list[Accused]) -> Iterator[Fix]:
        culprits = [culprit for culprit, _ in blamed]

        def is_promising(fix: Fix) -> bool:
            return not fix.local or all(self._cures_cut(fix, culprit) for culprit in culprits)

        def is_cure(change: Change) -> bool:
            return cures(self._proof, culprits, change) is not None

        return self._verified(self._passing(fixes, is_promising), is_cure)

    def _verified(self, fixes: Iterable[Fix], is_cure: Callable[[Change], bool]) -> Iterator[Fix]:
        """Those that cure in the worker, which is quick, and then through their own lines in a fresh process."""
        parts = self._proof.healer

        def cures_as_pasted(fix: Fix) -> bool:
            if not (fix.runner or parts.problem.suspect.runner).capabilities.pasting:
                return True
            return is_cure(partial(as_pasted, fix, self._loaded, parts.problem.graph, parts.oracle.store))

        for fix in self._passing(fixes, lambda fix: is_cure(fix.apply)):
            forms = [fix]
            # The worker ran our copy of the model, and the user's own file may not do as well.
            if not (fix.patches or fix.split or parts.problem.graph.file):
                forms.append(on_a_copy(fix))
            yield from islice(self._passing(forms, cures_as_pasted), 1)

    def _passing(self, fixes: Iterable[Fix], test: Callable[[Fix], bool]) -> Iterator[Fix]:
        for fix in fixes:
            try:
                if (self._can_write or not fix.patches) and test(fix):
                    yield fix
            except ConnectionLost:
                raise
            except (ToolFailed, BisectError):
                # The provider would not start with these settings.
                continue

    def _cures_cut(self, fix: Fix, culprit: Culprit) -> bool:
        cut, oracle = culprit.cut, self._proof.oracle
        # In these the cut can't tell, and the whole model decides.
        if (cut.spec.padded and fix.patches and fix.local) or "reference" in culprit.unsteady:
            return True
        seen = oracle.observe(fix.apply(cut.problem), cut.symptom, expected=cut.seen.reference)
        return not oracle.compare_at(seen, "slices").symptoms

    @cached_property
    def _traced(self) -> TracedModel:
        """A search that was verified on many runs has traced only a few tensors of them."""
        parts = self._proof.healer
        runs = list(parts.traced.runs)
        return (
            parts.traced if len(runs) <= MOST_RUNS else TracedModel(parts.oracle, parts.problem.only(runs[:MOST_RUNS]))
        )

    @cached_property
    def _model_patches(self) -> ModelPatches:
        return ModelPatches(self._traced, self._loaded.labels)
