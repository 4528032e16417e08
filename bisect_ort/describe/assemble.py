"""A `PartialResult` as a `Diagnosis`, and a `Culprit` as a `Finding`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import msgspec

from bisect_ort.describe import table
from bisect_ort.describe.details import detail
from bisect_ort.describe.top_class import top_of
from bisect_ort.graph.labels import Labels, Node, labelled
from bisect_ort.graph.protos import walk
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Culprit, nodes_in_role, nodes_of
from bisect_ort.notes import Note
from bisect_ort.probe import Observation, Oracle, Outcome
from bisect_ort.probe.limits import is_coarse
from bisect_ort.result import Comparison, Cost, Diagnosis, Finding, Kind, Leeway, Probe, Row, Run, Side
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.store import Store, describe

_MOST_EXCERPTS = 4
_PADDED = Note("By itself it needs a neighbour to show this, so its cut is padded with a plain copy (Concat).")


def culprits_of(partial: PartialResult) -> list[Culprit]:
    """In the order of the graph."""
    labels = partial.loaded.labels
    found = partial.proof.culprits if partial.proof else []
    return sorted(found, key=lambda culprit: labelled(culprit.cut.spec.nodes, labels)[0].id)


def finding_of(culprit: Culprit, labels: Labels) -> Finding:
    traced, cut, outer = culprit.traced, culprit.cut, culprit.outer
    # Behind a node that no side can run, a failure to load has no run.
    failure, (*earlier, run) = cut.symptom.failure, outer.spec.runs or (0,)
    nodes = traced.graph.ordered(node for node in cut.spec.nodes if node in labels)
    notes = list(culprit.notes)
    if cut.spec.padded:
        notes.append(_PADDED)
    for number in earlier:
        if isinstance(result := outer.seen.suspect.results.get(number), Failure):
            notes.append(Note("The earlier run {run} fails: {message}", run=number + 1, message=result.quoted))
    finding = Finding(
        _kind(culprit),
        labelled(nodes, labels),
        culprit.heals,
        culprit.proof,
        run,
        tuple(earlier),
        culprit.iterations,
        tuple(labelled(others, labels) for others in _repeats(culprit)),
        failure and failure.trimmed(),
        tuple(c for c in _comparisons(traced.store, cut.seen) if c.run == cut.symptom.run),
        tuple(detail(traced, node, cut.spec.runs[-1] if cut.spec.runs else 0, labels) for node in nodes),
        tuple(notes),
        unsteady=culprit.unsteady if _kind(culprit) in ("nondeterministic", "wrong-result") else (),
    )
    if origin := culprit.origin:
        finding = replace(finding, module=origin.name, module_class=origin.type, module_source=origin.source)
        return replace(finding, referee=origin.referee, cause=origin.cause)
    return finding


def _repeats(culprit: Culprit) -> Iterator[frozenset[str]]:
    yield from culprit.repeats
    for other in culprit.elsewhere:
        yield from (other.cut.spec.nodes, *other.repeats)


def _kind(culprit: Culprit) -> Kind:
    failure = culprit.cut.symptom.failure
    if culprit.role == "export":
        return "export"
    if failure:
        return failure.kind
    if culprit.role == "overflow":
        return "overflow"
    if len(culprit.outer.spec.runs) > 1:
        return "stateful"
    return "nondeterministic" if culprit.unsteady and not culprit.is_steadily_wrong else "wrong-result"


def assemble(oracle: Oracle, partial: PartialResult, findings: Iterable[Finding], seconds: float) -> Diagnosis:
    loaded, proof = partial.loaded, partial.proof
    labels, suspect, confirmed = loaded.labels, partial.problem.suspect, partial.confirmed
    findings = tuple(findings)
    provider = suspect.runtime.provider
    left = _left_to_others(suspect, partial.placement, labels)
    placed = bool(partial.placement) or (confirmed is not None and confirmed.seen.suspect.placement is not None)
    rows = table.rows(loaded, partial.audits, partial.placement, provider if placed and not partial.placement else None)
    first = table.first_divergence(rows)
    rounding = proof.rounding if proof and partial.verdict != "agree" else []
    sources, amplifiers = (labelled(nodes_in_role(rounding, role), labels) for role in ("source", "amplifier"))
    harmless = labelled(_harmless(partial), labels)
    warnings = [*partial.problem.reference.runner.notes, *suspect.runner.notes, *partial.warnings]
    can, label = suspect.runner.capabilities, suspect.runtime.label
    if left:
        sentence = "{it} did not run {left} of {all} nodes: another provider took them."
        warnings.append(Note(sentence, it=label, left=left, all=len(labels)))
    if confirmed and not placed and not (can.placement and confirmed.seen.suspect.failure):
        warnings.append(Note("{it} does not tell where each node ran.", it=label))
    if not can.state:
        warnings.append(Note("{it} keeps no state between runs, so no fault of run history can show.", it=label))
    probes = len(oracle.log) if partial.probes is None else partial.probes
    failure = confirmed and confirmed.seen.suspect.failure
    return Diagnosis(
        verdict=partial.verdict,
        reason=partial.reason,
        model=loaded.summary(),
        reference=_side(partial.problem.reference, confirmed.seen.reference.placement if confirmed else None, labels),
        suspect=_side(suspect, partial.placement if placed else None, labels),
        alone=oracle.alone,
        judge=judge.name if (judge := partial.problem.criterion.tolerance.judge) else None,
        runs=tuple(_runs(partial)),
        warnings=tuple(warnings),
        failure=failure.trimmed()
        if failure and confirmed and any(s.failure for s in confirmed.seen.symptoms)
        else None,
        outputs=_outputs(oracle, partial),
        first_divergence=first.node if first else None,
        first_divergence_note=_why_no_culprit(first, findings, sources, amplifiers, harmless)
        if first and proof
        else "",
        first_nonfinite=table.first_nonfinite(partial.audits, labels),
        findings=findings,
        workarounds=partial.workarounds,
        sources=sources,
        amplifiers=amplifiers,
        leeway=leeway_of(partial) if partial.verdict == "noise" else None,
        harmless=harmless,
        narrowed=labelled({*partial.narrowed, *partial.unproven}, labels) if partial.verdict != "noise" else (),
        complete=proof.is_exhaustive if proof else partial.verdict == "agree",
        rate=partial.rate,
        cost=Cost(probes, len(oracle.log) - probes, seconds),
        probes=tuple(Probe(e.step, _ranges(e.nodes, labels), e.answer, e.seconds) for e in oracle.log),
        nodes=rows,
    )


def _harmless(partial: PartialResult) -> Collection[str]:
    proof = partial.proof
    return set(proof.harmless).difference(*(culprit.healed for culprit in proof.culprits)) if proof else ()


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
    shared = partial.shared
    seen = oracle.compare_at(shared if shared and shared.differences else confirmed.seen, "slices")
    declared = confirmed.problem.graph.outputs
    differences = {key: found for key, found in seen.differences.items() if key[1] in declared}
    if partial.verdict == "agree":
        differences = {key: replace(found, agrees=True, wrong=0) for key, found in differences.items()}
    found = []
    for each in _comparisons(oracle.store, replace(seen, differences=differences)):
        sides = seen.reference.outputs[each.run][each.name], seen.suspect.outputs[each.run][each.name]
        found.append(replace(each, top=top_of(confirmed.problem.graph, oracle.store, each.name, *sides)))
    return tuple(found)


def _comparisons(store: Store, seen: Observation) -> Iterator[Comparison]:
    room = _MOST_EXCERPTS
    for (run, name), difference in seen.differences.items():
        picture = None
        if room and not difference.agrees:
            room -= 1
            sides = seen.reference.outputs[run][name], seen.suspect.outputs[run][name]
            picture = excerpt(store, *sides, seen.criterion.limit(name))
        yield Comparison(name, run, difference, picture)


def _why_no_culprit(
    row: Row,
    findings: Iterable[Finding],
    sources: Collection[Node],
    amplifiers: Collection[Node],
    harmless: Collection[Node],
) -> str:
    blamed = [node for finding in findings for group in (finding.nodes, *finding.repeats) for node in group]
    if row.node in blamed:
        return ""
    if any((scope.name, scope.index) == (row.node.name, row.node.index) for node in blamed for scope in node.scope):
        return "It only encloses the culprit."
    if row.node in sources:
        return "It rounds otherwise than the reference, within its limit."
    if row.node in amplifiers:
        return "It computes correctly, and only amplifies rounding."
    if row.node in harmless:
        return "It is wrong by itself, but the outputs are no better when the reference computes it."
    if row.own and row.own.agrees:
        return "It computes correctly, and only passes on a difference in its inputs."
    return "It could not be shown to cause the symptom by itself."


def _ranges(names: Iterable[str], labels: Labels) -> tuple[tuple[int, int], ...]:
    ids = sorted(labels[name].id for name in names if name in labels)
    stretches = (list(pairs) for _, pairs in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]))
    return tuple((stretch[0][1], stretch[-1][1]) for stretch in stretches)


def leeway_of(partial: PartialResult) -> Leeway | None:
    proof = partial.proof
    if proof is None:
        return None
    traced, graph = proof.parts.traced, proof.parts.traced.graph
    names = nodes_of(proof.rounding)
    feeding = graph.ancestors([value for name in names for value in graph.writes[name]], graph.nodes)
    if precise := partial.precise or next((each.precise for each in proof.rounding if each.precise), None):
        return Leeway("option", precise.summary)
    sources = [candidate for candidate in proof.rounding if candidate.role == "source"]
    if sources and all(source.cleared == "float64" for source in sources):
        return Leeway("reference", "float64")
    if any(map(is_coarse, walk(graph.nodes[name] for name in feeding))):
        return Leeway("attribute", "accuracy_level")
    for name in graph.ordered(nodes_of(source for source in sources if source.cleared == "open")):
        return Leeway("choice", graph.nodes[name].op_type)
    if any(map(traced.is_approximated, names)):
        return None
    return Leeway("type", traced.precision_of(feeding))


def worded(diagnosis: Diagnosis) -> Diagnosis:
    """With plain text in place of each note."""
    return msgspec.convert(msgspec.to_builtins(diagnosis, enc_hook=str), Diagnosis)
