"""What the page tells of a finding's nodes: which of many come first, and what the trace fails to show of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bisect_ort.graph.labels import Node
from bisect_ort.result import Deviation, Diagnosis, Finding, Loss, Row
from bisect_ort.tensors.compare import worst_of

_MOST_DESCRIBED, _WORST = 4, 2

_ENDS = {"crash": "crashes", "hang": "hangs"}
_FUSED = (
    "A trace makes every tensor an output of the model. That can keep the runtime from fusing or rewriting nodes, "
    "and so hides a fault that arises there."
)


@dataclass(frozen=True)
class Hidden:
    """A culprit that looks right in the trace. `error` is that of its finding's nodes, run by themselves."""

    error: Deviation | None
    fails: bool
    reason: str


def is_ranked(diagnosis: Diagnosis, finding: Finding) -> bool:
    """Whether its nodes stand worst first, each with an error of its own, and not as one faulty group."""
    return finding.kind == "precision" or bool(diagnosis.rewrite and diagnosis.rewrite.converted)


def leading(diagnosis: Diagnosis, finding: Finding) -> Sequence[Node]:
    """The nodes that are described before the fold."""
    is_long_list = is_ranked(diagnosis, finding) and len(finding.nodes) > _MOST_DESCRIBED
    return finding.nodes[: _WORST if is_long_list else _MOST_DESCRIBED]


def numbers(diagnosis: Diagnosis) -> dict[int, int]:
    """By node id, the number of its finding, from 1."""
    return {
        node.id: number
        for number, finding in enumerate(diagnosis.findings, 1)
        for group in (finding.nodes, *finding.repeats)
        for node in group
    }


def losses(diagnosis: Diagnosis) -> dict[int, Loss]:
    """By node id, its place in the ranking of a converted model."""
    ranking = diagnosis.rewrite.ranking if diagnosis.rewrite else ()
    return {node.id: loss for loss in ranking for node in loss.nodes}


def proven_error(diagnosis: Diagnosis, finding: Finding) -> Deviation | None:
    """The error of its nodes when they ran by themselves. The tensors of a ranked list are only those of its top."""
    if not finding.tensors or is_ranked(diagnosis, finding):
        return None
    worst = worst_of(each.difference for each in finding.tensors)
    return None if worst.agrees else Deviation(False, worst.error, worst.limit, worst.mismatch)


def in_place_of_own_error(diagnosis: Diagnosis) -> dict[int, Deviation | str]:
    """By node id, for a culprit whose own error the trace did not measure: its finding's error, or else a word."""
    found: dict[int, Deviation | str] = {}
    for finding in diagnosis.findings:
        if is_ranked(diagnosis, finding):
            continue
        word = _ENDS.get(finding.failure.kind, "fails") if finding.failure else "at fault"
        found |= {node.id: word for group in finding.repeats for node in group}
        found |= {node.id: proven_error(diagnosis, finding) or word for node in finding.nodes}
    return found


def hidden(diagnosis: Diagnosis) -> dict[int, Hidden]:
    """By node id."""
    rows = {row.node.id: row for row in diagnosis.nodes}
    found: dict[int, Hidden] = {}
    for finding in diagnosis.findings:
        if is_ranked(diagnosis, finding):
            continue
        for group in (finding.nodes, *finding.repeats):
            if _looks_right(rows, group):
                error = proven_error(diagnosis, finding) if group is finding.nodes else None
                told = Hidden(error, finding.failure is not None, _reason(diagnosis, finding))
                found |= {node.id: told for node in group}
    return found


def _looks_right(rows: Mapping[int, Row], nodes: Sequence[Node]) -> bool:
    nearest = (rows[node.id].own or rows[node.id].accumulated for node in nodes if node.id in rows)
    measured = [each for each in nearest if each]
    return bool(measured) and all(each.agrees for each in measured)


def _reason(diagnosis: Diagnosis, finding: Finding) -> str:
    """Empty where nothing that was found accounts for it."""
    if diagnosis.rewrite:
        return ""
    if finding.optimizers or finding.level not in (None, "disable") or len(finding.nodes) > 1:
        return _FUSED
    if finding.earlier_runs:
        return "The fault depends on earlier runs in the same session."
    if diagnosis.rate or finding.kind == "nondeterministic":
        return "The fault comes and goes, so one trace can miss it."
    return ""
