"""The method for costs on one page: is the gap real, where is it, the proof, and what follows it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import get_args

from bisect_ort.costs.bench import Bench
from bisect_ort.costs.causes import causes
from bisect_ort.costs.device_memory import is_higher_on_device, peak_on_device
from bisect_ort.costs.gap import FEWEST_ROUNDS, Estimate, Round
from bisect_ort.costs.locate import by_bisection, by_profile
from bisect_ort.costs.profiles import Timed, profiled
from bisect_ort.costs.prove import Culprits, Proof, prove
from bisect_ort.costs.repro import with_repro
from bisect_ort.costs.sides import REFERENCE, SUSPECT, Sides
from bisect_ort.costs.ways_out import WaysOut
from bisect_ort.graph.labels import labelled
from bisect_ort.kinds.findings import detail
from bisect_ort.method.kind import Wanted, optional_step
from bisect_ort.notes import Note
from bisect_ort.repro.folder import folder_name
from bisect_ort.result import CostKind, Costs, Diagnosis, Finding, Gap, NodeTime, Speed, Verdict, Workaround

_WORDS: dict[CostKind, str] = {"slow-run": "run time", "slow-load": "load time", "memory": "peak memory"}
# The rounds may take the whole budget while no cost is known to be higher, and else this share.
_MOST_ROUNDS, _BUDGET_BESIDE_A_SEARCH = 60, 0.2
_BUSY = Note(
    "Other processes held the cores that its threads needed. Run again on an idle machine, or give both sides one "
    "thread: --reference-session intra_op_num_threads=1 --suspect-session intra_op_num_threads=1."
)


class Examination:
    """It holds what is known so far, so that a job that is cut short can report it."""

    def __init__(self, bench: Bench, sides: Sides) -> None:
        self._bench, self._sides, self._oracle = bench, sides, bench.oracle
        self._rounds: list[Round] = []
        self._profile: list[Timed] = []
        self._on_device: list[int | None] = [None, None]
        self._proofs: dict[CostKind, Proof] = {}
        self._findings: list[Finding] = []
        self._workarounds: list[Workaround] = []

    def run(self, wanted: Wanted) -> None:
        self._measure()
        self._on_device = [peak_on_device(self._bench, side) for side in self._sides.whole]
        higher = sorted((gap for gap in self._gaps() if gap.is_higher), key=lambda gap: -gap.ratio)
        if any(gap.kind == "slow-run" and gap.is_higher is not False for gap in self._gaps()):
            self._oracle.step("Profiling")
            self._profile = profiled(self._bench, self._sides) if self._sides.can_be_cut else []
        for gap in higher:
            if self._sides.can_be_cut:
                with optional_step(f"The search for the {_WORDS[gap.kind]}", self._oracle):
                    self._search(gap)
            if gap.kind in self._proofs and wanted.out and not self._sides.problem.has_two_models:
                with optional_step("Writing a repro", self._oracle):
                    self._write_repros(self._proofs[gap.kind], wanted)
            if not wanted.quick:
                with optional_step("Trying workarounds", self._oracle):
                    self._find_ways_out(gap, wanted)

    def _measure(self) -> None:
        self._oracle.step("Measuring")
        while True:
            self._bench.take_turns(self._sides.whole, self._rounds, fresh=True)
            self._bench.allow_for(self._rounds[0])
            answers = [gap.is_higher for gap in self._gaps()]
            allowed = _BUDGET_BESIDE_A_SEARCH if True in answers else 1
            is_over = len(self._rounds) >= _MOST_ROUNDS or self._bench.spent >= allowed
            if answers and (is_over or None not in answers):
                return

    def _gaps(self) -> list[Estimate]:
        if len(self._rounds) < FEWEST_ROUNDS:
            return []
        reference, suspect = self._sides.whole
        return [Estimate.of(kind, self._rounds, reference.is_like(suspect)) for kind in get_args(CostKind)]

    def _search(self, gap: Estimate) -> None:
        self._oracle.step(f"Locating the {_WORDS[gap.kind]}")
        proof = None
        if gap.kind == "slow-run" and self._profile:
            proof = prove(self._bench, self._sides, gap, by_profile(self._sides, self._profile))
        # A profile can mislead: on a GPU, it may show when work was queued.
        proof = proof or prove(self._bench, self._sides, gap, by_bisection(self._bench, self._sides, gap))
        if proof:
            self._proofs[gap.kind] = proof
            self._findings += map(self._finding_of, proof.culprits)

    def _finding_of(self, culprits: Culprits) -> Finding:
        sides, labels = self._sides, self._sides.models[REFERENCE].labels
        worst, *others = culprits.members
        run, provider = min(sides.problem.runs), sides.problem.suspect.runtime.provider
        nodes = sides.graphs[REFERENCE].ordered(worst.nodes)
        return Finding(
            culprits.alone.kind,
            labelled(nodes, labels),
            heals=True,
            proof="separation",
            repeats=tuple(sorted((labelled(each.nodes, labels) for each in others), key=lambda group: group[0].id)),
            details=tuple(detail(sides.traced[REFERENCE], node, run, labels) for node in nodes),
            rewritten=labelled(worst.part.suspect, sides.models[SUSPECT].labels) * sides.problem.has_two_models,
            changes=tuple(causes(worst.timed, provider)) if worst.timed else (),
            alone=_as_gap(culprits.alone),
        )

    def _write_repros(self, proof: Proof, wanted: Wanted) -> None:
        assert wanted.out
        self._oracle.step("Writing the repro")
        for number, culprits in zip(self._numbers(proof.gap.kind), proof.culprits, strict=True):
            finding = self._findings[number]
            # The worst always gets one.
            if culprits is proof.culprits[0] or self._bench.spent < _BUDGET_BESIDE_A_SEARCH * 2:
                operator = "nodes" if self._sides.graphs[REFERENCE].proto.functions else finding.nodes[-1].op_type
                folder = wanted.out / folder_name(number, operator)
                self._findings[number] = with_repro(self._bench, self._sides, culprits, finding, folder, wanted.private)

    def _find_ways_out(self, gap: Estimate, wanted: Wanted) -> None:
        self._oracle.step("Trying workarounds")
        culprits = self._proofs[gap.kind].members if gap.kind in self._proofs else []
        for found in WaysOut(self._bench, self._sides, gap, wanted.out).found(culprits):
            known = [each.python for each in self._workarounds]
            if found.python not in known:
                self._workarounds.append(found)
            at = [*known, found.python].index(found.python)
            cures = (*self._workarounds[at].cures, *self._numbers(gap.kind))
            self._workarounds[at] = replace(self._workarounds[at], cures=cures)

    def _numbers(self, kind: CostKind) -> list[int]:
        return [number for number, finding in enumerate(self._findings) if finding.kind == kind]

    def told_in(self, diagnosis: Diagnosis) -> Diagnosis:
        """`diagnosis` has the model, the sides and the inputs. This runs nothing."""
        gaps, findings = self._gaps(), []
        for number, finding in enumerate(self._findings):
            findings.append(replace(finding, workarounds=tuple(w for w in self._workarounds if number in w.cures)))
        verdict: Verdict = "fault" if findings else "inconclusive"
        if gaps and all(gap.is_higher is False for gap in gaps) and not is_higher_on_device(*self._on_device):
            verdict = "agree"
        doubts = list(self._doubts(gaps))
        return replace(
            diagnosis,
            verdict=verdict,
            reason=reduce(lambda one, other: Note("{one} {other}", one=one, other=other), doubts) if doubts else "",
            speed=self._speed(gaps),
            findings=tuple(findings),
            workarounds=tuple(self._workarounds),
            complete=bool(gaps) and not doubts and all(proof.leaves_no_gap for proof in self._proofs.values()),
            outputs=(),
            probes=(),
            cost=replace(diagnosis.cost, probes=self._bench.samples, later_probes=0),
        )

    def _doubts(self, gaps: Sequence[Estimate]) -> Iterator[Note]:
        unsettled = [gap for gap in gaps if gap.is_higher is not False and gap.kind not in self._proofs]
        unproven = " or ".join(_WORDS[gap.kind] for gap in unsettled if gap.is_higher)
        unknown = " or ".join(_WORDS[gap.kind] for gap in unsettled if gap.is_higher is None)
        if unproven and not self._sides.can_be_cut:
            yield Note("A .ort file can't be cut. Pass the .onnx file that it was made from.")
        elif unproven:
            yield Note("No nodes were shown to account for half of the gap in the {costs}.", costs=unproven)
        if unknown:
            yield Note("Whether the gap in the {costs} reaches the limit is within the noise.", costs=unknown)
        if is_higher_on_device(*self._on_device):
            yield Note("The device's own memory is higher, and no nodes are sought for that.")
        if any(gap.is_crowded for gap in unsettled):
            yield _BUSY

    def _speed(self, gaps: Sequence[Estimate]) -> Speed:
        if not gaps:
            return Speed()
        run, load, memory = gaps
        labels = self._sides.models[REFERENCE].labels
        times = [NodeTime(labelled(t.nodes, labels), t.seconds(REFERENCE), t.seconds(SUSPECT)) for t in self._profile]
        explained = {kind: proof.explained for kind, proof in self._proofs.items()}
        return Speed(
            Costs(run.reference, load.reference, round(memory.reference), self._on_device[REFERENCE]),
            Costs(run.suspect, load.suspect, round(memory.suspect), self._on_device[SUSPECT]),
            tuple(_as_gap(gap, explained.get(gap.kind)) for gap in gaps),
            tuple(times),
        )


def _as_gap(gap: Estimate, explained: float | None = None) -> Gap:
    return Gap(gap.kind, gap.reference, gap.ratio, gap.low, gap.high, gap.rounds, gap.is_higher, explained)
