"""Faults that healing made: in the nodes that it leaves at the edge of the graph, or tells less than they knew."""

from collections.abc import Collection
from dataclasses import replace

from onnx import TensorProto

from bisect_ort.graph.cut import values_of
from bisect_ort.method.parts import Candidate
from bisect_ort.probe import CutResult, TracedModel
from bisect_ort.tensors.store import Tensor

_LONGEST_SHAPE = 8


def is_cut_artifact(
    traced: TracedModel, candidate: Candidate, healed: frozenset[str], finished: Collection[int | None]
) -> bool:
    """`finished` are the runs that have finished on the suspect, and None if the model has loaded there."""
    graph, cut = traced.graph, candidate.cut
    if not (cut and candidate.role == "fault" and candidate.bisected):
        return False
    if cut.symptom.failure and _needs_unknown_sizes(traced, cut, healed):
        return True
    touching = [node for node in candidate.nodes if not healed.isdisjoint(graph.sources(node) + graph.sinks(node))]
    if candidate.signature and cut.symptom.run in finished:
        # The run once finished. Only nodes that now get other values can have a failure that was hidden then.
        return cut.symptom.in_loading or bool(touching) or candidate.nodes.isdisjoint(graph.descendants(healed))
    if not touching:
        return False
    cut_edge = {value for node in healed for value in graph.reads[node] + graph.writes[node]}
    padded = cut.spec.padded | (traced.edges(candidate.nodes, touching) & cut_edge)
    return traced.attempt(replace(cut.spec, padded=padded), cut.symptom).answer == "gone"


def _needs_unknown_sizes(traced: TracedModel, cut: CutResult, healed: frozenset[str]) -> bool:
    """A provider may have worked out sizes that the healed model gets as plain inputs. It must fail knowing them."""
    graph, nodes = traced.graph, cut.spec.nodes
    nodes |= graph.ancestors(graph.needs(nodes), graph.nodes.keys() - healed)
    given = (value for value in graph.needs(nodes) if value in graph.producer and value not in traced.known.folded)
    sizes = frozenset(
        value
        for value in given
        for seen in values_of(value, traced.trace.values.values())
        if isinstance(seen, Tensor) and seen.type == TensorProto.INT64 and seen.size <= _LONGEST_SHAPE
    )
    spec = replace(cut.spec, nodes=nodes, constant=sizes)
    return bool(sizes) and not traced.attempt(spec, cut.symptom).seen.suspect.failure
