"""The method from the first run to the verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bisect_ort.diagnosis.confirming.confirm import Confirmed, confirm
from bisect_ort.diagnosis.confirming.coverage import hollow_outputs, idle_nodes
from bisect_ort.diagnosis.confirming.precision import at_full_precision
from bisect_ort.diagnosis.confirming.steadiness import measure_rate, repeats_itself
from bisect_ort.diagnosis.locating.audit import Audit
from bisect_ort.diagnosis.locating.history import focus
from bisect_ort.diagnosis.locating.inquiry import Inquiry
from bisect_ort.diagnosis.locating.leads import nodes_of
from bisect_ort.diagnosis.locating.notebook import Notebook
from bisect_ort.diagnosis.locating.prove import Proof, Unsteady
from bisect_ort.diagnosis.locating.rounding import rounding_moves_as_far
from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Problem
from bisect_ort.diagnosis.probing.scene import Scene
from bisect_ort.diagnosis.result import Rate, Verdict
from bisect_ort.diagnosis.subject import Subject
from bisect_ort.tensors.inputs import Inputs


@dataclass
class Examination:
    """Filled in step by step, so that it can be reported wherever it was stopped."""

    oracle: Oracle
    subject: Subject
    blank: Problem
    notebook: Notebook = field(default_factory=Notebook)
    confirmed: Confirmed | None = None
    scene: Scene | None = None
    proof: Proof | None = None
    rate: Rate | None = None
    verdict: Verdict = "inconclusive"
    reason: str = ""
    probes: int | None = None

    def confirm(self, attempts: Iterable[Inputs]) -> Confirmed:
        self.confirmed = confirm(self.oracle, self.subject, self.blank, attempts, self.notebook)
        self.subject = self.confirmed.subject
        self.notebook.placement = dict(self.confirmed.seen.suspect.placement or {})
        return self.confirmed

    def run(self, attempts: Iterable[Inputs]) -> None:
        confirmed = self.confirm(attempts)
        if confirmed.seen.symptoms:
            self.search(confirmed)
        else:
            self.verdict = "agree"
        self.probes = len(self.oracle.log)
        if sentence := at_full_precision(self.oracle, confirmed.problem, confirmed.seen):
            self.notebook.warn(sentence)
        if self.verdict == "agree":
            self._qualify(confirmed)

    def trace(self, attempts: Iterable[Inputs]) -> None:
        """Stops after the trace and the audit, of the first run that shows a symptom."""
        confirmed = self.confirm(attempts)
        shown = (symptom.run for symptom in confirmed.seen.symptoms if symptom.run is not None)
        last = next(shown, max(confirmed.seen.reference.outputs))
        self.oracle.step("Tracing")
        self.scene = Scene(self.oracle, confirmed.problem.only(range(last + 1)))
        audit = Audit(self.scene, self.scene.graph.nodes, self.scene.runs, persist=True)
        self.notebook.audits.append(audit)
        self.oracle.step("Auditing")
        audit.replay(audit.nodes)
        for node, failure in audit.trace.failures.items():
            title = self.subject.labels[node].title
            self.notebook.warn(f"The trace stops at {title}, which fails on the suspect: {failure.trimmed().message}")

    def search(self, confirmed: Confirmed) -> None:
        oracle, problem, seen = self.oracle, confirmed.problem, confirmed.seen
        problem.suspect.runner.stand_by()
        if not repeats_itself(oracle, problem, seen):
            self.rate = measure_rate(oracle, problem, seen)
        focused = focus(oracle, problem, seen)
        if len(focused.runs) < len(problem.runs):
            runs = ", ".join(str(run + 1) for run in focused.runs)
            self.notebook.warn(f"All {len(problem.runs)} runs were compared, and the search used runs {runs}.")
        self.scene = Scene(oracle, focused)
        try:
            self.proof = Inquiry(self.scene, self.notebook).settle()
        except Unsteady:
            # Either the fault comes and goes, or a worker kept something from an earlier probe.
            oracle.forget()
            oracle.fresh_workers = True
            self.rate = self.rate or measure_rate(oracle, problem, seen)
            self.notebook.unproven.clear()
            try:
                self.proof = Inquiry(self.scene, self.notebook).settle()
            except Unsteady:
                self.reason = "The nodes that showed the symptom did not show it again in a fresh process."
                return
        self._conclude(self.scene, self.proof)

    def _conclude(self, scene: Scene, proof: Proof) -> None:
        self.notebook.unproven.clear()
        complete = not proof.healed.seen.symptoms
        if complete:
            self.notebook.window = []
        for role, why in (
            ("random", "are random by design"),
            ("surgery", "fail, perhaps only because others are cut away,"),
        ):
            if nodes := scene.graph.ordered(nodes_of(lead for lead in proof.kept if lead.role == role)):
                titles = ", ".join(self.subject.labels[node].title for node in nodes[:5])
                self.notebook.warn(f"Nodes that {why} were computed by the reference, and not examined: {titles}.")
        roles = {lead.role for lead in proof.kept}
        if proof.culprits:
            self.verdict = "fault"
        elif complete and proof.amplifiers and "surgery" not in roles:
            self.verdict = "noise"
            self.reason = (
                "No node is wrong beyond rounding. The amplifiers get inputs that differ only by rounding, "
                "and with them computed by the reference, every output agrees."
            )
        elif complete and roles == {"random"}:
            self.verdict = "agree"
        elif self._rounding_explains(scene):
            self.verdict = "noise"
            self.reason = "No node stands out, and disturbing the inputs by rounding moves the reference as far."
        else:
            self.reason = "No set of nodes that shows the symptom by itself could be shown to cause it in the model."

    def _rounding_explains(self, scene: Scene) -> bool:
        seen = self.oracle.observe(scene.problem)
        return bool(seen.symptoms) and all(
            symptom.run is not None
            and not symptom.failure
            and rounding_moves_as_far(self.oracle, scene.problem, seen, symptom.run)
            for symptom in seen.symptoms
        )

    def _qualify(self, confirmed: Confirmed) -> None:
        for sentence in hollow_outputs(self.oracle.store, confirmed.problem, confirmed.seen):
            self.notebook.warn(sentence)
        if idle := idle_nodes(self.oracle, confirmed.problem):
            self.notebook.warn(
                f"{idle} of {len(self.subject.labels)} nodes saw no data: "
                "their tensors were empty, or their branch was not taken."
            )
