"""A whole diagnosis, and a trace: the steps in order, and what is written at the end."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from bisect_ort.api.context import JobContext, set_up
from bisect_ort.api.job import Job, no_recorded_run
from bisect_ort.api.output import check_writable, holds_any, publish
from bisect_ort.describe.assemble import culprits_of, finding_of
from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.shapes import infer_types
from bisect_ort.method.explain import explain, try_generated_input
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.saturation import saturation_in
from bisect_ort.method.steady_reference import with_steady_reference
from bisect_ort.method.steps import trace_only
from bisect_ort.notes import Note, Quoted
from bisect_ort.parts.regions.region_parts import RegionParts
from bisect_ort.probe import Oracle, OutOfTime
from bisect_ort.remedies.workarounds import with_workarounds
from bisect_ort.report.page import render
from bisect_ort.report.stored import to_json
from bisect_ort.repro.rewrite import with_rewrite_repro
from bisect_ort.repro.write import with_repro
from bisect_ort.result import Diagnosis, Finding
from bisect_ort.tensors.inputs import Given, read_expected
from bisect_ort.tensors.inputs.slots import listed
from bisect_ort.tensors.store import Feed, Store


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the reports were written with what was known."""

    def __init__(self, diagnosis: Diagnosis, out: Path | None) -> None:
        self.diagnosis, self.out = diagnosis, out


def run(job: Job, out: Path | None, quick: bool, private: bool) -> Diagnosis:
    if out:
        check_out(job, out)
    with set_up(replace(job, quick=quick)) as context:
        findings, store = list[Finding](), context.oracle.store
        staged = fresh_stage(context) if out else None
        saved = None if job.expected is None else _expected(job.expected, context.partial, store)

        def steps() -> None:
            context.examine(saved)
            if context.job.never_loaded and context.partial.verdict in ("agree", "noise"):
                raise no_recorded_run([Note("The model did not load in the script, and does load here.")])
            follow_up(context.partial, findings, staged, quick, private)
            if context.job.inputs and not quick:
                with _optional("Trying generated input", context.partial, context.oracle):
                    try_generated_input(context.oracle, context.partial)

        stop = _until_stopped(context, steps)
        diagnosis = replace(context.diagnosis(findings, staged), quick=quick, interrupted=stop is not None)
        diagnosis = replace(diagnosis, command=job.typed)
        diagnosis = context.finished(diagnosis, private)
        if out and staged:
            write_reports(diagnosis, staged)
            for log in store.folder.glob("*.log") if not private else ():
                if log.stat().st_size:
                    (staged / "logs").mkdir(exist_ok=True)
                    shutil.copyfile(log, staged / "logs" / log.name)
            publish(staged, out)
    if isinstance(stop, KeyboardInterrupt):
        raise Interrupted(diagnosis, out)
    return diagnosis


def _expected(given: Given, partial: PartialResult, store: Store) -> Feed:
    graph = partial.loaded.graph
    inner = {name: known for name, known in infer_types(graph).items() if name in graph.producer}
    saved = read_expected(given, graph.proto.graph, store, inner)
    if saved.unknown:
        partial.warn("Expected, and not compared, since the model lacks them: {names}.", names=listed(saved.unknown))
    return saved.feed


def trace(job: Job) -> Diagnosis:
    with set_up(job) as context:
        try:
            trace_only(context.oracle, context.attempts, context.partial)
        except OutOfTime:
            raise BisectError("The trace did not finish in time. Raise --max-time.") from None
        return context.finished(context.diagnosis((), None), private=False)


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
        # The time limit ends the workers, which a runner may take for an error.
        if isinstance(stop, BisectError) and not context.oracle.expired.is_set():
            raise
        context.scratch.keep = True
        context.oracle.expired.set()
        if context.partial.verdict == "inconclusive":
            cause = "It was interrupted" if isinstance(stop, KeyboardInterrupt) else "The time ran out"
            context.partial.reason = f"{cause} before anything was proven. The same command goes on from here."
        return stop
    return None


def follow_up(partial: PartialResult, findings: list[Finding], staged: Path | None, quick: bool, private: bool) -> None:
    """Each step improves `findings` in place, so that an interruption keeps what there is."""
    proof, culprits = partial.proof, culprits_of(partial)
    findings += [finding_of(culprit, partial.loaded.labels) for culprit in culprits]
    if proof is None:
        return
    # What a rewrite broke is no matter for a runtime's makers, and the mixed model is its workaround.
    if partial.problem.has_two_models:
        for number, culprit in enumerate(culprits):
            if staged and culprit.role == "fault" and isinstance(proof.parts, RegionParts):
                with _optional("Writing a repro", partial, proof.parts.oracle):
                    findings[number] = with_rewrite_repro(
                        proof.parts, culprit, findings[number], number, staged, private
                    )
        return
    oracle = proof.parts.oracle
    # Nor is a mistake of the export, which is mended in PyTorch.
    of_runtime = [(number, culprit) for number, culprit in enumerate(culprits) if culprit.role != "export"]
    for number, culprit in of_runtime:
        with _optional("Looking for saturation", partial, oracle):
            findings[number] = replace(findings[number], notes=saturation_in(culprit.cut) + findings[number].notes)
    if not quick:
        with _optional("Explaining", partial, oracle):
            if of_runtime:
                oracle.referee.start()
            oracle.step("Explaining")
            for audit in partial.audits[:1]:
                audit.replay(audit.nodes)
            for number, culprit in of_runtime:
                findings[number] = explain(proof, culprit, findings[number])
    for number, culprit in of_runtime:
        # An overflow is the model's own too.
        if staged and culprit.role != "overflow":
            with _optional("Writing a repro", partial, oracle):
                findings[number] = with_repro(culprit, findings[number], number, staged, quick=quick, private=private)
    if (
        partial.verdict in ("fault", "noise")
        and len(of_runtime) == len(culprits)
        and not (quick or partial.is_near_tie)
    ):
        with _optional("Trying workarounds", partial, oracle):
            if steady := with_steady_reference(proof, culprits, partial):
                findings[:], partial.workarounds = with_workarounds(steady, culprits, findings, staged, partial.loaded)


@contextlib.contextmanager
def _optional(step: str, partial: PartialResult, oracle: Oracle) -> Iterator[None]:
    """A step after the verdict must not lose it. A job that ran out of time or lost its connection can go on later."""
    try:
        yield
    except BisectError as error:
        if oracle.expired.is_set() or isinstance(error, ConnectionLost):
            raise
        partial.warn("{step} was given up: {error}", step=step, error=Quoted(error))
