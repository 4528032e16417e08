"""A `Culprit` as a `Finding`, as far as all kinds tell it alike."""

from collections.abc import Iterator

from bisect_ort.describe.comparisons import comparisons
from bisect_ort.graph.labels import Labels, labelled
from bisect_ort.kinds.details import detail
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.proof import Proof
from bisect_ort.notes import Note
from bisect_ort.result import Finding, FindingKind
from bisect_ort.targets.failure import Failure

_PADDED = Note("By itself it needs a neighbour to show this, so its cut is padded with a plain copy (Concat).")


def culprits_of(proof: Proof, labels: Labels) -> list[Culprit]:
    """In the order of the graph."""
    return sorted(proof.culprits, key=lambda culprit: labelled(culprit.cut.spec.nodes, labels)[0].id)


def finding_of(culprit: Culprit, labels: Labels) -> Finding:
    traced, cut, kind = culprit.traced, culprit.cut, _kind(culprit)
    # Behind a node that no side can run, a failure to load has no run.
    *earlier_runs, run = culprit.outer.spec.runs or (0,)
    run_of_the_cut = cut.spec.runs[-1] if cut.spec.runs else 0
    nodes = traced.graph.ordered(cut.spec.nodes & labels.keys())
    return Finding(
        kind,
        labelled(nodes, labels),
        culprit.heals,
        culprit.proof,
        run=run,
        earlier_runs=tuple(earlier_runs),
        iterations=culprit.iterations,
        repeats=tuple(labelled(others, labels) for others in _repeats(culprit)),
        failure=cut.symptom.failure and cut.symptom.failure.trimmed(),
        tensors=tuple(each for each in comparisons(traced.store, cut.seen) if each.run == cut.symptom.run),
        details=tuple(detail(traced, node, run_of_the_cut, labels) for node in nodes),
        notes=(*culprit.notes, *_notes(culprit, earlier_runs)),
        unsteady=culprit.unsteady if kind in ("nondeterministic", "wrong-result") else (),
    )


def _notes(culprit: Culprit, earlier_runs: list[int]) -> Iterator[Note]:
    if culprit.cut.spec.padded:
        yield _PADDED
    for run in earlier_runs:
        result = culprit.outer.seen.suspect.results.get(run)
        if isinstance(result, Failure):
            yield Note("The earlier run {run} fails: {message}", run=run + 1, message=result.quoted)


def _repeats(culprit: Culprit) -> Iterator[frozenset[str]]:
    yield from culprit.repeats
    for other in culprit.elsewhere:
        yield other.cut.spec.nodes
        yield from other.repeats


def _kind(culprit: Culprit) -> FindingKind:
    failure = culprit.cut.symptom.failure
    if culprit.charge == "export":
        return "export"
    if failure:
        return failure.kind
    if culprit.charge == "overflow":
        return "overflow"
    if len(culprit.outer.spec.runs) > 1:
        return "stateful"
    return "nondeterministic" if culprit.unsteady and not culprit.is_steadily_wrong else "wrong-result"
