"""One model on two targets: the search, and all that follows a fault of a runtime."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.kinds.findings import culprits_of, finding_of
from bisect_ort.kinds.nodes.explain import explain
from bisect_ort.kinds.nodes.saturation import saturation_in
from bisect_ort.kinds.nodes.search import search_nodes
from bisect_ort.kinds.nodes.steady_reference import with_steady_reference
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.events import Confirmed, Found
from bisect_ort.method.kind import Kind, Wanted, optional_step
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import Proof, SearchResult
from bisect_ort.probe import Oracle
from bisect_ort.remedies.workarounds import with_workarounds
from bisect_ort.repro.write import with_repro
from bisect_ort.result import Finding


class NodesKind(Kind):
    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        return search_nodes(oracle, confirmed.problem, confirmed.seen, model_runs=not confirmed.seen.suspect.failure)

    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        proof, labels = partial.examination.proof, partial.loaded.labels
        if proof:
            culprits = culprits_of(proof, labels)
            FollowUp(proof, culprits, [finding_of(culprit, labels) for culprit in culprits], partial, wanted).run()


class FollowUp:
    """Each step improves a finding and announces it, so that an interruption keeps what there is."""

    def __init__(
        self, proof: Proof, culprits: Sequence[Culprit], findings: list[Finding], partial: PartialResult, wanted: Wanted
    ) -> None:
        self._proof, self._culprits, self._findings = proof, culprits, findings
        self._oracle, self._partial, self._wanted = proof.oracle, partial, wanted
        # A mistake of an export is mended in PyTorch.
        self._of_runtime = {number: each for number, each in enumerate(culprits) if each.charge != "export"}

    def run(self) -> None:
        self._oracle.progress(Found(tuple(self._findings)))
        self._look_for_saturation()
        if not self._wanted.quick:
            with optional_step("Explaining", self._oracle):
                self._explain()
        self._write_repros()
        if self._needs_workarounds():
            with optional_step("Trying workarounds", self._oracle):
                self._try_workarounds()

    def _improve(self, number: int, finding: Finding) -> None:
        self._findings[number] = finding
        self._oracle.progress(Found(tuple(self._findings)))

    def _look_for_saturation(self) -> None:
        for number, culprit in self._of_runtime.items():
            with optional_step("Looking for saturation", self._oracle):
                finding = self._findings[number]
                self._improve(number, replace(finding, notes=saturation_in(culprit.cut) + finding.notes))

    def _explain(self) -> None:
        if self._of_runtime:
            self._oracle.referee.start()
        self._oracle.step("Explaining")
        # The table of nodes gets the own error of each.
        for audit in self._partial.audits[:1]:
            audit.replay(audit.nodes)
        for number, culprit in self._of_runtime.items():
            self._improve(number, explain(self._proof, culprit, self._findings[number]))

    def _write_repros(self) -> None:
        out, quick, private = self._wanted.out, self._wanted.quick, self._wanted.private
        for number, culprit in self._of_runtime.items():
            # An overflow is the model's own matter.
            if out and culprit.charge != "overflow":
                with optional_step("Writing a repro", self._oracle):
                    finding = with_repro(culprit, self._findings[number], number, out, quick=quick, private=private)
                    self._improve(number, finding)

    def _needs_workarounds(self) -> bool:
        examination = self._partial.examination
        if self._wanted.quick or examination.is_near_tie or len(self._of_runtime) < len(self._culprits):
            return False
        return examination.verdict in ("fault", "noise")

    def _try_workarounds(self) -> None:
        proof = with_steady_reference(self._proof, self._culprits)
        if proof:
            out, loaded = self._wanted.out, self._partial.loaded
            findings, for_all = with_workarounds(proof, self._culprits, self._findings, out, loaded)
            self._oracle.progress(Found(tuple(findings), for_all))
