"""A flaw of the user's file as a finding, with our mended copy as its workaround."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.describe.use_model import use_model
from bisect_ort.graph.flaws import NodePlace
from bisect_ort.graph.labels import Labels, Node
from bisect_ort.graph.noise import random_again
from bisect_ort.graph.weights import save
from bisect_ort.method.partial import PartialResult
from bisect_ort.probe import Oracle
from bisect_ort.result import Diagnosis, Finding

_MENDED = "mended.onnx"
# A Constant has no row in the table of nodes, and nor has a node of a second model.
_NO_ROW = -1


def with_file_fault(diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
    """Writes the copy into `out`."""
    fault, confirmed = partial.examination.file_fault, partial.confirmed
    if not (fault and confirmed):
        return diagnosis
    failure = fault.symptom.failure and fault.symptom.failure.trimmed()
    diagnosis = replace(diagnosis, failure=failure or diagnosis.failure)
    if not fault.flaws:
        return diagnosis
    labels = {} if partial.problem.has_two_models else partial.loaded.labels
    finding = Finding(
        failure.kind if failure else "wrong-result",
        tuple(dict.fromkeys(_node_at(place, labels) for flaw in fault.flaws for place in flaw.places)),
        heals=True,
        proof="separation",
        run=fault.symptom.run or 0,
        failure=failure,
        flaws=tuple(dict.fromkeys(flaw.kind for flaw in fault.flaws)),
    )
    is_only_fault = not (diagnosis.findings or oracle.compare_at(confirmed.seen, "whole").symptoms)
    # One that loads the user's own file cures nothing.
    others = [
        replace(each, workarounds=tuple(fix for fix in each.workarounds if fix.model or fix.stages))
        for each in diagnosis.findings
    ]
    for_all = tuple(fix for fix in diagnosis.workarounds if fix.model or fix.stages)
    if out:
        save(random_again(fault.model.graph).proto, out / _MENDED, oracle.store)
        summary = f"Use {_MENDED}: the same model, with its nodes in order and each named differently"
        fix = use_model(partial.problem.suspect, summary, _MENDED, [len(others)])
        finding = replace(finding, workarounds=(fix,))
        for_all = (fix,) if is_only_fault else for_all
    findings = (*others, finding)
    for_all = tuple(replace(fix, cures=tuple(range(len(findings)))) for fix in for_all)
    return replace(diagnosis, findings=findings, workarounds=for_all, complete=diagnosis.complete or is_only_fault)


def _node_at(place: NodePlace, labels: Labels) -> Node:
    rows = (node for node in labels.values() if (node.scope, node.index) == (place.scope, place.index))
    return next(rows, Node(place.name, place.op_type, place.scope, place.index, _NO_ROW))
