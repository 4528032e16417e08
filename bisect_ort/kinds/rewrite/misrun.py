"""A region that is rewritten rightly and computed wrongly: a fault of the runtime, with a repro for its makers."""

from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.kinds.findings import finding_of
from bisect_ort.kinds.nodes.search import search_nodes
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import INTEGERS
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.method.kind import Wanted
from bisect_ort.notes import Note
from bisect_ort.probe import Oracle, Problem, Tolerance
from bisect_ort.probe.limits import BEYOND_ANOTHER_KERNEL
from bisect_ort.repro.write import with_repro
from bisect_ort.result import Finding
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.referee import RefereeRunner
from bisect_ort.targets.target import Settings, Target
from bisect_ort.tensors.compare import compare, distance
from bisect_ort.tensors.store import Feed, Value

# Quantized nodes are never quite right, so the third opinion must be this much nearer the original than the suspect.
_NEARER_BY = 3
_NOT_ALONE = Note("No repro was written: cut out of the model, the rewritten nodes did not show the fault.")


@dataclass(frozen=True)
class Misrun:
    """`problem` is the rewritten nodes, with the third opinion as their reference."""

    problem: Problem
    newer_release: str | None


def misrun_of(alignment: Alignment, region: Region) -> Misrun | None:
    """None unless a third opinion gets the original's results out of the rewritten nodes."""
    graph, oracle = alignment.pairing.rewritten, alignment.traced.oracle
    given = {value: alignment.given(value) for value in graph.needs(region.rewritten) if value not in graph.constants}
    if not region.rewritten or None in given.values() or not alignment.is_wrong(region):
        return None
    model = rewritten_alone(alignment, region, given)
    opinion = oracle.referee.opinion(oracle.file_of(model), given)
    if opinion is None or isinstance(opinion.result, Failure) or not opinion.result:
        return None
    if not all(_is_right(alignment, region, root, value) for root, value in opinion.result.items()):
        return None
    third = opinion.newer or Target(RefereeRunner(oracle.referee), Settings("disable"))
    problem = Problem.of_model(model, third, alignment.traced.problem.suspect, Tolerance()).fed({0: given})
    return Misrun(problem, opinion.newer.runtime.release if opinion.newer else None)


def rewritten_alone(alignment: Alignment, region: Region, feed: Feed) -> Graph:
    outputs = [ValueInfoProto(name=root) for root in region.made]
    return cut_out(alignment.pairing.rewritten, region.rewritten, outputs, Knowledge({}), [feed], alignment.store)


def _is_right(alignment: Alignment, region: Region, root: str, opinion: Value) -> bool:
    store, want = alignment.store, alignment.expected[alignment.pairing.pairs[root]]
    limit = alignment.traced.problem.criterion.tolerance.loosen(BEYOND_ANOTHER_KERNEL)
    if INTEGERS not in alignment.pairing.formats(region):
        return compare(store, want, opinion, limit).agrees
    of_suspect = distance(store, want, alignment.value(root, alignment.forced), limit)
    return _NEARER_BY * distance(store, want, opinion, limit) < of_suspect


def with_runtime_repro(
    oracle: Oracle, misrun: Misrun, finding: Finding, number: int, own_labels: Labels, out: Path, wanted: Wanted
) -> Finding:
    """By the usual search. What that finds is no news of the user's two models, so it is not announced."""
    oracle.references.add(misrun.problem.reference.runner)
    quiet = replace(oracle, progress=lambda event: None)
    proof = search_nodes(quiet, misrun.problem, quiet.observe(misrun.problem), model_runs=True)
    if not proof.culprits:
        return replace(finding, notes=(*finding.notes, _NOT_ALONE))
    culprit = proof.culprits[0]
    own = replace(finding_of(culprit, own_labels), notes=())
    own = with_repro(culprit, own, number, out, quick=wanted.quick, private=wanted.private)
    return replace(finding, repro=own.repro, repro_facts=own.repro_facts, notes=finding.notes + own.notes)
