"""The method from the first run to the verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from bisect_ort.method.audit import Audit
from bisect_ort.method.confirm import Confirmed, at_full_precision, confirm
from bisect_ort.method.coverage import hollow_outputs, idle_nodes
from bisect_ort.method.expected import Misses, against_expected, told
from bisect_ort.method.flakiness import both_sides_repeat, measure_rate, repeats_itself
from bisect_ort.method.locate_all import Inquiry
from bisect_ort.method.partial import Notebook
from bisect_ort.method.parts import Role, nodes_in_role
from bisect_ort.method.prove import Proof, Unsteady
from bisect_ort.method.verdict import Evidence, Reason, decide, in_words
from bisect_ort.parts.nodes.heal import heal
from bisect_ort.probe.loaded_model import LoadedModel
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Observation, Problem
from bisect_ort.probe.traced_model import TracedModel
from bisect_ort.result import Rate, Verdict
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Feed

_SET_ASIDE: dict[Role, str] = {
    "random": "are random by design",
    "unexamined": "may be random inside a body that could not be searched",
    "surgery": "fail, perhaps only because others are cut away,",
}


@dataclass
class Examination:
    """Filled in step by step, so that it can be reported wherever it was stopped."""

    oracle: Oracle
    loaded: LoadedModel
    blank: Problem
    notebook: Notebook = field(default_factory=Notebook)
    confirmed: Confirmed | None = None
    traced: TracedModel | None = None
    proof: Proof | None = None
    rate: Rate | None = None
    # The run in which both sides got the same random values, if there are any.
    shared: Observation | None = None
    expected: Feed | None = None
    misses: Misses = field(default_factory=dict)
    # The setting that gives float32, if the outputs agree with it.
    precise: Variant | None = None
    verdict: Verdict = "inconclusive"
    reason: str = ""
    probes: int | None = None

    def confirm(self, attempts: Iterable[Inputs]) -> Confirmed:
        self.confirmed = confirm(self.oracle, self.loaded, self.blank, attempts, self.notebook)
        self.loaded = self.confirmed.loaded
        self.notebook.placement = dict(self.confirmed.seen.suspect.placement or {})
        return self.confirmed

    def run(self, attempts: Iterable[Inputs]) -> None:
        confirmed = self.confirm(attempts)
        if self.expected:
            self.misses = against_expected(self.oracle.store, confirmed, self.expected)
            self.notebook.warn(told(self.misses))
        evidence = self._in_float32_first(confirmed)
        self.verdict, reason = decide(evidence)
        self.reason = self.reason or (self._in_words(reason) if reason else "")
        self.probes = len(self.oracle.log)
        if self.verdict == "agree":
            self.notebook.narrowed = []
            self._qualify(confirmed)

    def _in_words(self, reason: Reason) -> str:
        return in_words(reason, self.misses)

    def _in_float32_first(self, confirmed: Confirmed) -> Evidence:
        """A narrow format hides small faults, so it is searched only if it is all that differs."""
        found = at_full_precision(self.oracle, confirmed)
        if found is None:
            return self._evidence(confirmed)
        variant, precise = found
        self.confirmed, self.blank, blank = precise, replace(self.blank, suspect=precise.problem.suspect), self.blank
        first = self._evidence(precise)
        if decide(first)[0] in ("fault", "inconclusive"):
            self.notebook.warn(f"The outputs differ with {variant.summary} too, so the search used that setting.")
            return first
        self.confirmed, self.blank, self.traced, self.proof = confirmed, blank, None, None
        self.notebook.audits.clear()
        if not first.beyond_limit:
            self.precise = variant
            narrow = confirmed.problem.suspect.precision
            self.notebook.warn(f"With {variant.summary}, every output agrees: {narrow} is the whole difference.")
        return self._evidence(confirmed)

    def _evidence(self, confirmed: Confirmed) -> Evidence:
        seen = confirmed.seen
        untouched = Evidence(
            failed=any(symptom.failure for symptom in seen.symptoms),
            beyond_limit=bool(self.oracle.compare_at(seen, "whole").wrong()),
            runs_not_compared=len(seen.reference.outputs) < len(confirmed.problem.runs),
            misses_expected=bool(self.misses) and all(self.misses.values()),
        )
        return self.search(confirmed, untouched) if seen.symptoms else untouched

    def trace(self, attempts: Iterable[Inputs]) -> None:
        """Stops after the trace and the audit, of the first run that shows a symptom."""
        confirmed = self.confirm(attempts)
        shown = (symptom.run for symptom in confirmed.seen.symptoms if symptom.run is not None)
        last = next(shown, max(confirmed.seen.reference.outputs))
        self.oracle.step("Tracing")
        self.traced = TracedModel(self.oracle, confirmed.problem.only(range(last + 1)))
        audit = Audit(self.traced, self.traced.graph.nodes, self.traced.runs)
        self.notebook.audits.append(audit)
        self.oracle.step("Auditing")
        audit.replay(audit.nodes)
        for node, failure in audit.trace.failures.items():
            title = self.loaded.labels[node].title
            self.notebook.warn(f"The trace stops at {title}, which fails on the suspect: {failure.trimmed().message}")

    def search(self, confirmed: Confirmed, untouched: Evidence) -> Evidence:
        """Adds what the search shows to the evidence of the `untouched` model."""
        oracle, problem, seen = self.oracle, confirmed.problem, confirmed.seen
        if untouched.failed or untouched.beyond_limit:
            problem.suspect.runner.stand_by()
            if not repeats_itself(oracle, problem, seen):
                self.rate = measure_rate(oracle, problem, seen)
        try:
            proof = self._settled(problem, seen)
        except Unsteady:
            # Either the fault comes and goes, or a worker kept something from an earlier probe.
            oracle.forget()
            oracle.fresh_workers = True
            self.rate = self.rate or measure_rate(oracle, problem, seen)
            try:
                proof = self._settled(problem, seen)
            except Unsteady:
                return replace(untouched, unsteady=True)
        self._note_what_was_set_aside(proof)
        roles = {candidate.role for candidate in proof.kept}
        evidence = replace(
            untouched,
            culprits=bool(proof.culprits),
            rounding=bool(proof.rounding),
            unexamined=not roles.isdisjoint(("unexamined", "surgery")),
            complete=proof.complete,
        )
        if any(candidate.is_random for candidate in proof.kept):
            self.shared = heal(proof.traced, [candidate for candidate in proof.kept if candidate.is_random]).seen
            evidence = replace(evidence, beyond_limit=bool(oracle.compare_at(self.shared, "whole").wrong()))
        elif decide(evidence)[0] == "noise":
            evidence = replace(evidence, repeats_itself=not self.rate and both_sides_repeat(oracle, problem, seen))
        return evidence

    def _settled(self, problem: Problem, seen: Observation) -> Proof:
        self.notebook.unproven.clear()
        inquiry = Inquiry(self.oracle, problem, seen, self.notebook)
        self.traced = inquiry.traced
        self.proof = inquiry.settle()
        self.traced = inquiry.traced
        self.notebook.unproven.clear()
        if len(self.traced.runs) < len(problem.runs):
            runs = ", ".join(str(run + 1) for run in self.traced.runs)
            self.notebook.warn(f"The search used runs {runs}, and its result was tried on all {len(problem.runs)}.")
        return self.proof

    def _note_what_was_set_aside(self, proof: Proof) -> None:
        if proof.complete:
            self.notebook.narrowed = []
        for role, why in _SET_ASIDE.items():
            nodes = sorted(map(self.loaded.labels.__getitem__, nodes_in_role(proof.kept, role)), key=lambda n: n.id)
            if nodes:
                titles = ", ".join(node.title for node in nodes[:5])
                self.notebook.warn(f"Nodes that {why} were computed by the reference, and not examined: {titles}.")

    def _qualify(self, confirmed: Confirmed) -> None:
        for sentence in hollow_outputs(self.oracle.store, confirmed.problem, confirmed.seen):
            self.notebook.warn(sentence)
        if idle := idle_nodes(self.oracle, confirmed.problem):
            self.notebook.warn(
                f"{idle} of {len(self.loaded.labels)} nodes saw no data: "
                "their tensors were empty, or their branch was not taken."
            )
