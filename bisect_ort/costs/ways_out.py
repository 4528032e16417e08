"""A fix is a workaround if its own lines give right outputs, and win back half of a gap, in fresh processes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.costs.bench import Bench, Subject
from bisect_ort.costs.fixes import by_release, fixes_for
from bisect_ort.costs.gap import FEWEST_ROUNDS, Estimate, Round, cost_in
from bisect_ort.costs.locate import Nominee
from bisect_ort.costs.sides import SUSPECT, Sides
from bisect_ort.graph.weights import save
from bisect_ort.probe import Outcome
from bisect_ort.remedies.fixes import Fix
from bisect_ort.remedies.lines import copying, getting
from bisect_ort.remedies.shape_tools import ToolFailed
from bisect_ort.result import Workaround
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.pasted import named_unlike
from bisect_ort.targets.stopwatch import NotMeasured, Sample
from bisect_ort.targets.target import LEVELS, Target

_WON_BACK = 0.5
_MOST_ROUNDS, _MOST_OPTIMIZERS = 8, 2
# Where the suspect's outputs are beyond the limit already, as a quantized model's are, a fix may be so much further.
_FURTHER_OFF = 1.5


class WaysOut:
    """For one `gap`. Models are tried only if they can be written into `out`."""

    def __init__(self, bench: Bench, sides: Sides, gap: Estimate, out: Path | None) -> None:
        self._bench, self._sides, self._gap, self._out = bench, sides, gap, out
        self._suspect = sides.problem.suspect

    def found(self, culprits: Sequence[Nominee]) -> Iterator[Workaround]:
        """The first that keeps the release, and then the reference's release."""
        yield from self._first_of(fixes_for(self._sides, self._gap.kind, culprits))
        yield from self._first_of(by_release(self._sides))

    def _first_of(self, fixes: Iterable[Fix]) -> Iterator[Workaround]:
        for number, fix in enumerate(fixes):
            if number and self._bench.spent >= 1:
                return
            if fix.patches and not self._out:
                continue
            try:
                workaround = self._tried(fix)
            except (NotMeasured, ToolFailed):
                continue
            if workaround:
                narrower = self._by_optimizers(fix)
                yield (narrower and self._tried(narrower)) or workaround
                return

    def _tried(self, fix: Fix) -> Workaround | None:
        subject, file = self._sides.whole[SUSPECT], None
        subject = replace(subject, target=Target(fix.runner or self._suspect.runner, fix.settings))
        if fix.patches:
            names = (model.name for model in self._sides.models)
            file = named_unlike(f"patched-{self._gap.kind}.onnx", *names)
            subject = replace(subject, file=self._bench.oracle.store.folder / "candidate" / file)
            subject.file.parent.mkdir(exist_ok=True)
            save(fix.patch(self._suspect.graph).proto, subject.file, self._bench.oracle.store)
        first = self._bench.sample(subject, fresh=True, keep_outputs=True)
        if not (self._is_promising(first) and self._are_right(first)):
            return None
        rounds = self._winning_rounds(subject)
        if not rounds:
            return None
        if file and self._out:
            for written in subject.file.parent.glob(f"{file}*"):
                written.replace(self._out / written.name)
        return self._written(fix, subject.target, file, rounds)

    def _is_promising(self, sample: Sample) -> bool:
        """Generous, since it is one sample."""
        return cost_in(sample, self._gap.kind) < self._gap.suspect - _WON_BACK / 2 * self._gap.extra

    def _are_right(self, sample: Sample) -> bool:
        oracle, problem, ports = self._bench.oracle, self._sides.problem, self._suspect.ports
        outputs = [ports.results(oracle.store, each) if ports else each for each in sample.outputs]
        before = oracle.compare_at(oracle.observe(problem), "whole")
        outcome = Outcome(None, dict(zip(problem.runs, outputs, strict=True)))
        after = oracle.compare(before.reference, outcome, before.criterion)
        for key, difference in after.differences.items():
            was = before.differences[key]
            is_as_before = bool(ports) and not difference.mismatch and difference.error <= _FURTHER_OFF * was.error
            if not (difference.agrees or is_as_before):
                return False
        return True

    def _winning_rounds(self, subject: Subject) -> list[Round]:
        """Against the suspect as it is. Empty unless it wins beyond the noise."""
        most_ratio = 1 - _WON_BACK * self._gap.extra / self._gap.suspect
        rounds: list[Round] = []
        while len(rounds) < FEWEST_ROUNDS or (len(rounds) < _MOST_ROUNDS and self._bench.spent < 1):
            self._bench.take_turns((self._sides.whole[SUSPECT], subject), rounds, fresh=True)
            estimate = Estimate.of(self._gap.kind, rounds)
            if estimate.high <= most_ratio:
                return rounds
            if estimate.low > most_ratio:
                break
        return []

    def _by_optimizers(self, fix: Fix) -> Fix | None:
        """Where a lower level wins, leaving out one optimizer may do, and keep what the others gain."""
        settings, whole = self._suspect.settings, self._sides.whole[SUSPECT]
        if LEVELS.index(fix.settings.level) >= LEVELS.index(settings.level):
            return None

        def wins(names: list[str]) -> Answer:
            if self._bench.spent >= 1:
                return "other"
            target = Target(self._suspect.runner, replace(settings, disabled_optimizers=tuple(names)))
            try:
                sample = self._bench.sample(replace(whole, target=target), fresh=True)
            except NotMeasured:
                return "other"
            has_won = cost_in(sample, self._gap.kind) < self._gap.suspect - _WON_BACK * self._gap.extra
            return "same" if has_won else "gone"

        names = minimal(self._suspect.runner.optimizers(whole.file, settings), wins, most=_MOST_OPTIMIZERS)
        if not 0 < len(names) <= _MOST_OPTIMIZERS:
            return None
        return Fix("optimizers", f"Disable {' and '.join(names)}", replace(settings, disabled_optimizers=tuple(names)))

    def _written(self, fix: Fix, target: Target, file: str | None, rounds: Sequence[Round]) -> Workaround:
        model, setup = file or self._sides.models[SUSPECT].name, target.runner.setup_code(fix.settings)
        assert setup
        python, cpp = setup.script(model), target.runner.cpp_code(self._suspect.settings, fix.settings, model)
        release = target.runtime.release if fix.runner else None
        if file:
            python = f"# {copying([file])}\n{python}"
        if release:
            first = getting(target.runtime.package, release)
            python, cpp = f"{first.python}\n{python}", f"{first.cpp}\n{cpp}"
        run, own = Estimate.of("slow-run", rounds), Estimate.of(self._gap.kind, rounds)
        gain = {
            "slow-load": f", which loads in {own.ratio:.2f}x the time",
            "memory": f", with {own.ratio:.2f}x the peak",
        }
        slowdown = None if run.low <= 1 <= run.high else run.ratio
        return Workaround(fix.summary + gain.get(own.kind, ""), python, cpp, (), file, slowdown, release=release)
