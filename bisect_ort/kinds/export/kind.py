"""An export against its module. If the CPU gets PyTorch's outputs from it, only the suspect is in doubt."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bisect_ort.graph.labels import Labels
from bisect_ort.kinds.export.merged import in_the_branch_of
from bisect_ort.kinds.export.quantized import told_as_quantization
from bisect_ort.kinds.export.search import ModuleSearcher, Origin
from bisect_ort.kinds.findings import culprits_of, finding_of
from bisect_ort.kinds.nodes.kind import FollowUp, NodesKind
from bisect_ort.kinds.nodes.rounds import Rounds
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.events import Confirmed
from bisect_ort.method.kind import Kind, Wanted
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import NothingToExplain, Proof, SearchResult, Unexplained
from bisect_ort.method.run_history import worst_runs
from bisect_ort.notes import Note
from bisect_ort.probe import Deployment, Observation, Oracle, Problem, TracedModel
from bisect_ort.result import Diagnosis, Finding
from bisect_ort.targets.pytorch import TorchRunner
from bisect_ort.targets.target import Target

_DRIFTS = Note("The difference builds up in the state: given PyTorch's state, the steps that differ are right.")


class ExportKind(Kind):
    """The kind `of_runtime` takes over where the export is sound."""

    def __init__(self, of_runtime: NodesKind, on_cpu: Callable[[], Target]) -> None:
        super().__init__(of_runtime.original)
        self._of_runtime, self._on_cpu = of_runtime, on_cpu
        self._origins: dict[frozenset[str], Origin] = {}

    def problem(self, one_model: Problem) -> Problem:
        assert isinstance(one_model.reference.runner, TorchRunner)
        one_model.reference.runner.stand_for(self.original.graph)
        return one_model

    def prepare(self, oracle: Oracle, confirmed: Confirmed) -> Confirmed:
        """PyTorch can't run a cut, so for a sound export the CPU becomes the reference."""
        seen, plain = confirmed.seen, self._against_the_cpu(confirmed.problem)
        by_cpu = oracle.compare(seen.reference, oracle.expected(plain), plain.criterion.at("slices"))
        if by_cpu.symptoms or not oracle.compare_at(seen, "slices").symptoms:
            return confirmed
        oracle.warn("The export is sound: on the CPU it gives PyTorch's outputs. So the CPU became the reference.")
        return replace(confirmed, problem=plain, seen=oracle.observe(plain))

    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        problem, seen = confirmed.problem, confirmed.seen
        if not isinstance(problem.reference.runner, TorchRunner):
            return self._of_runtime.search(oracle, confirmed)
        beyond_limit = oracle.compare_at(seen, "whole").symptoms
        first = (beyond_limit or seen.symptoms)[0].run or 0
        # PyTorch can't compute a part of the model in every step, so only single steps are searched.
        steps = unrolled(oracle, problem, {0, first, *worst_runs(problem, seen)}) if problem.session.loop else problem
        searched = in_the_branch_of(steps, first, oracle.store)
        proof = self._search_modules(oracle, searched, seen if searched is problem else oracle.observe(searched))
        if not isinstance(proof, Proof):
            return proof
        if problem.session.loop and beyond_limit and proof.complete and not proof.culprits:
            return Unexplained(_DRIFTS)
        if len(searched.runs) == len(steps.runs):
            return proof
        return replace(proof, has_unsearched_runs=True) if proof.culprits or not beyond_limit else Unexplained()

    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        proof, labels = partial.examination.proof, partial.loaded.labels
        if proof:
            culprits = culprits_of(proof, labels)
            findings = [self._with_origin(finding_of(culprit, labels), culprit, labels) for culprit in culprits]
            FollowUp(proof, culprits, findings, partial, wanted).run()

    def describe(self, diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
        return self._of_runtime.describe(diagnosis, oracle, partial, out)

    def _against_the_cpu(self, problem: Problem) -> Problem:
        cpu = self._on_cpu()
        return replace(problem, reference=Deployment(cpu.runner, cpu.settings, problem.graph))

    def _search_modules(self, oracle: Oracle, problem: Problem, seen: Observation) -> SearchResult:
        assert isinstance(problem.reference.runner, TorchRunner)
        traced = TracedModel(oracle, self._against_the_cpu(problem))
        searcher = ModuleSearcher(problem, traced, problem.reference.runner, seen, origins=self._origins)
        proof = Rounds().in_few_runs_first(searcher, seen)
        if not searcher.quantized:
            return proof
        reason = told_as_quantization(list(searcher.quantized.values()))
        if proof.culprits:
            return replace(proof, reason=reason)
        return Unexplained(reason) if oracle.compare_at(seen, "slices").symptoms else NothingToExplain()

    def _with_origin(self, finding: Finding, culprit: Culprit, labels: Labels) -> Finding:
        if culprit.charge != "export":
            return finding
        origin = self._origins[culprit.cut.spec.nodes]
        leading = {labels[name] for name in origin.leading if name in labels}
        return replace(
            finding,
            nodes=tuple(sorted(finding.nodes, key=lambda node: node not in leading)),
            details=tuple(sorted(finding.details, key=lambda detail: detail.node not in leading)),
            module=origin.name,
            module_class=origin.type,
            module_source=origin.source,
            referee=origin.side_taken,
            cause=origin.cause,
        )
