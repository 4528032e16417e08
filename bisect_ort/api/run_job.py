"""A whole diagnosis, and a trace: the steps in order, and what is written at the end."""

import contextlib
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bisect_ort.api.context import JobContext, set_up
from bisect_ort.api.job import Job
from bisect_ort.api.output import check_writable, holds_any, publish
from bisect_ort.describe.assemble import assemble, culprits_of, finding_of
from bisect_ort.describe.two_models import with_rewrite
from bisect_ort.errors import BisectError
from bisect_ort.method.explain import explain
from bisect_ort.method.other_input import try_generated_input
from bisect_ort.method.steps import Examination
from bisect_ort.parts.regions.region_parts import RewriteExamination
from bisect_ort.probe.oracle import OutOfTime
from bisect_ort.remedies.workarounds import with_workarounds
from bisect_ort.report.page import render
from bisect_ort.report.stored import to_json
from bisect_ort.repro.write import with_repro
from bisect_ort.result import Diagnosis, Finding
from bisect_ort.targets.referee import Referee
from bisect_ort.tensors.inputs import read_expected


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the reports were written with what was known."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis


def run(job: Job, out: Path | None, quick: bool, private: bool, expected: Path | None) -> Diagnosis:
    started = time.monotonic()
    if out:
        check_out(job, out)
    with set_up(job) as context:
        examination, findings = context.examination, list[Finding]()
        store, staged = examination.oracle.store, fresh_stage(context)
        if expected:
            examination.expected = read_expected(expected, examination.loaded.source.graph, store)

        def steps() -> None:
            examination.run(context.attempts)
            follow_up(examination, findings, staged if out else None, quick, private)
            if context.job.inputs and not quick:
                try_generated_input(examination)

        stop = _until_stopped(context, steps)
        diagnosis = assemble(examination, findings, time.monotonic() - started, private)
        diagnosis = replace(diagnosis, quick=quick, interrupted=stop is not None)
        if isinstance(examination, RewriteExamination):
            diagnosis = with_rewrite(diagnosis, examination, staged if out else None)
        if out:
            write_reports(diagnosis, staged)
            for log in store.folder.glob("*.log") if not private else ():
                if log.stat().st_size:
                    (staged / "logs").mkdir(exist_ok=True)
                    shutil.copyfile(log, staged / "logs" / log.name)
            publish(staged, out, job.notify)
    if isinstance(stop, KeyboardInterrupt):
        raise Interrupted(diagnosis)
    return diagnosis


def trace(job: Job) -> Diagnosis:
    started = time.monotonic()
    with set_up(job) as context:
        try:
            context.examination.trace(context.attempts)
        except OutOfTime:
            raise BisectError("The trace did not finish in time. Raise --max-time.") from None
        return assemble(context.examination, (), time.monotonic() - started, private=True)


def check_out(job: Job, out: Path) -> None:
    check_writable(out)
    if holds_any(out, job.files):
        raise BisectError(f"The new result would replace the one in {out} that you are running. Name another --out.")


def fresh_stage(context: JobContext) -> Path:
    """Where files wait until the whole result is ready."""
    staged = context.scratch.folder / "out"
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    return staged


def write_reports(diagnosis: Diagnosis, folder: Path) -> None:
    (folder / "report.json").write_bytes(to_json(diagnosis))
    (folder / "report.html").write_bytes(render(diagnosis).encode())


def _until_stopped(context: JobContext, steps: Callable[[], None]) -> BaseException | None:
    try:
        steps()
    except (OutOfTime, KeyboardInterrupt, BisectError) as stop:
        examination = context.examination
        # The time limit ends the workers, which a runner may take for an error.
        if isinstance(stop, BisectError) and not examination.oracle.expired.is_set():
            raise
        context.scratch.keep = True
        examination.oracle.expired.set()
        if examination.verdict == "inconclusive":
            cause = "It was interrupted" if isinstance(stop, KeyboardInterrupt) else "The time ran out"
            examination.reason = f"{cause} before anything was proven. The same command goes on from here."
        return stop
    return None


def follow_up(
    examination: Examination, findings: list[Finding], staged: Path | None, quick: bool, private: bool
) -> None:
    """Each step improves `findings` in place, so that an interruption keeps what there is."""
    oracle, traced, proof, culprits = (
        examination.oracle,
        examination.traced,
        examination.proof,
        culprits_of(examination),
    )
    findings += [finding_of(culprit, examination.loaded.labels, private) for culprit in culprits]
    if not (traced and proof):
        return
    if not quick:
        with contextlib.closing(Referee(oracle.store.folder)) as referee:
            if culprits:
                referee.start()
            oracle.step("Explaining")
            for audit in examination.notebook.audits[:1]:
                audit.replay(audit.nodes)
            for number, culprit in enumerate(culprits):
                findings[number] = explain(traced, proof, culprit, findings[number], referee)
    if staged:
        for number, culprit in enumerate(culprits):
            # An overflow is the model's own, and nothing to report to the runtime's makers.
            if not culprit.overflows:
                findings[number] = with_repro(culprit, findings[number], number, staged, quick=quick, private=private)
    if culprits and not quick:
        findings[:] = with_workarounds(proof.traced, proof, culprits, findings, staged, examination.loaded.name)
