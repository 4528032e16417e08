"""A `PartialResult` as a `Diagnosis`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby

import msgspec

from bisect_ort.describe import table
from bisect_ort.describe.comparisons import of_outputs
from bisect_ort.describe.leeway import leeway_of
from bisect_ort.graph.labels import Labels, Node, labelled
from bisect_ort.method.candidates import nodes_cleared_as
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import Proof
from bisect_ort.notes import Note
from bisect_ort.probe import Oracle, Outcome
from bisect_ort.result import Comparison, Cost, Diagnosis, Probe, Row, Run, Side
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import describe


def assemble(oracle: Oracle, partial: PartialResult, seconds: float) -> Diagnosis:
    loaded, confirmed, examination = partial.loaded, partial.confirmed, partial.examination
    labels, verdict, proof = loaded.labels, examination.verdict, examination.proof
    reference, suspect = partial.problem.reference, partial.problem.suspect
    is_placed = bool(partial.placement) or (confirmed is not None and confirmed.seen.suspect.placement is not None)
    # A provider that compiles the whole model names none of its nodes.
    took_all = suspect.runtime.provider if is_placed and not partial.placement else None
    rounding = proof.rounding if proof and verdict != "agree" else ()
    probes = len(oracle.log) if examination.probes is None else examination.probes
    failure = confirmed.seen.suspect.failure if confirmed and confirmed.seen.failure else None
    judge = partial.problem.criterion.tolerance.judge
    diagnosis = Diagnosis(
        verdict=verdict,
        reason=examination.reason,
        model=loaded.summary(),
        reference=_side(reference, confirmed.seen.reference.placement if confirmed else None, labels),
        suspect=_side(suspect, partial.placement if is_placed else None, labels),
        alone=oracle.alone,
        judge=judge.name if judge else None,
        runs=tuple(_runs(partial)),
        warnings=(*reference.runner.notes, *suspect.runner.notes, *partial.warnings, *_limits(partial, is_placed)),
        failure=failure and failure.trimmed(),
        outputs=_outputs(oracle, partial),
        first_nonfinite=table.first_nonfinite(partial.audits, labels),
        findings=partial.found.findings,
        workarounds=partial.found.workarounds,
        sources=labelled(nodes_cleared_as(rounding, "source"), labels),
        amplifiers=labelled(nodes_cleared_as(rounding, "amplifier"), labels),
        leeway=leeway_of(proof, examination.precise) if proof and verdict == "noise" else None,
        harmless=labelled(_harmless(proof), labels) if proof else (),
        narrowed=labelled(_narrowed(partial), labels),
        complete=proof.is_exhaustive if proof else verdict == "agree",
        rate=examination.rate,
        cost=Cost(probes, len(oracle.log) - probes, seconds),
        probes=tuple(Probe(each.step, _ranges(each.nodes, labels), each.answer, each.seconds) for each in oracle.log),
        nodes=table.rows(loaded, partial.audits, partial.placement, took_all),
    )
    first = table.first_divergence(diagnosis.nodes)
    if first is None:
        return diagnosis
    note = _why_no_culprit(first, diagnosis) if proof else ""
    return replace(diagnosis, first_divergence=first.node, first_divergence_note=note)


def _limits(partial: PartialResult, is_placed: bool) -> Iterator[Note]:
    """Of what the suspect can show."""
    suspect, labels, confirmed = partial.problem.suspect, partial.loaded.labels, partial.confirmed
    can, label = suspect.runner.capabilities, suspect.runtime.label
    left = _left_to_others(suspect, partial.placement, labels)
    if left:
        sentence = "{it} did not run {left} of {all} nodes: another provider took them."
        yield Note(sentence, it=label, left=left, all=len(labels))
    if confirmed and not is_placed and not (can.placement and confirmed.seen.suspect.failure):
        yield Note("{it} does not tell where each node ran.", it=label)
    if not can.state:
        yield Note("{it} keeps no state between runs, so no fault of run history can show.", it=label)


def _narrowed(partial: PartialResult) -> Collection[str]:
    """Where a search stood that left a symptom unexplained."""
    if partial.examination.verdict in ("agree", "noise"):
        return ()
    return partial.narrowed if partial.examination.proof else {*partial.narrowed, *partial.unproven}


def _harmless(proof: Proof) -> Collection[str]:
    return set(proof.harmless).difference(*(culprit.healed for culprit in proof.culprits))


def _left_to_others(target: Target, placement: Mapping[str, str], labels: Labels) -> int:
    return sum(node in labels and provider != target.runtime.provider for node, provider in placement.items())


def _side(target: Target, placement: Mapping[str, str] | None, labels: Labels) -> Side:
    nodes_run = None if placement is None else len(labels) - _left_to_others(target, placement, labels)
    return Side(target.runtime, target.settings, target.precision, nodes_run)


def _runs(partial: PartialResult) -> Iterator[Run]:
    if confirmed := partial.confirmed:
        sources, outcome = confirmed.inputs.sources, confirmed.seen.suspect
        for run, feed in confirmed.problem.runs.items():
            source = sources[run] if run < len(sources) else f"{sources[0]}, again"
            yield Run(source, {name: describe(value) for name, value in feed.items()}, _failure_of(outcome, run))


def _failure_of(outcome: Outcome, run: int) -> Failure | None:
    result = outcome.results.get(run)
    return result.trimmed() if isinstance(result, Failure) else None


def _outputs(oracle: Oracle, partial: PartialResult) -> tuple[Comparison, ...]:
    """By the verdict's limit. A slice beyond it passes where the verdict has shown it to be rounding."""
    confirmed = partial.confirmed
    if confirmed is None:
        return ()
    shared = partial.examination.shared
    seen = oracle.compare_at(shared if shared and shared.differences else confirmed.seen, "slices")
    declared = confirmed.problem.graph.outputs
    differences = {key: found for key, found in seen.differences.items() if key[1] in declared}
    if partial.examination.verdict == "agree":
        differences = {key: replace(found, agrees=True, wrong=0) for key, found in differences.items()}
    return tuple(of_outputs(oracle.store, confirmed.problem, replace(seen, differences=differences)))


def _why_no_culprit(row: Row, diagnosis: Diagnosis) -> str:
    blamed: list[Node] = []
    for finding in diagnosis.findings:
        blamed += chain(finding.nodes, *finding.repeats)
    if row.node in blamed:
        return ""
    if any((scope.name, scope.index) == (row.node.name, row.node.index) for node in blamed for scope in node.scope):
        return "It only encloses the culprit."
    if row.node in diagnosis.sources:
        return "It rounds otherwise than the reference, within its limit."
    if row.node in diagnosis.amplifiers:
        return "It computes correctly, and only amplifies rounding."
    if row.node in diagnosis.harmless:
        return "It is wrong by itself, but the outputs are no better when the reference computes it."
    if row.own and row.own.agrees:
        return "It computes correctly, and only passes on a difference in its inputs."
    return "It could not be shown to cause the symptom by itself."


def _ranges(names: Iterable[str], labels: Labels) -> tuple[tuple[int, int], ...]:
    ids = sorted(labels[name].id for name in names if name in labels)
    stretches = (list(pairs) for _, pairs in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]))
    return tuple((stretch[0][1], stretch[-1][1]) for stretch in stretches)


def worded(diagnosis: Diagnosis) -> Diagnosis:
    """With plain text in place of each note."""
    return msgspec.convert(msgspec.to_builtins(diagnosis, enc_hook=str), Diagnosis)
