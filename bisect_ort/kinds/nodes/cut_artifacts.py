"""Faults that healing made: in the nodes that it leaves at the edge of the graph, or tells less than they knew."""

from collections.abc import Collection
from dataclasses import replace

from onnx import TensorProto

from bisect_ort.graph.cut import values_of
from bisect_ort.method.candidates import Blamed
from bisect_ort.probe import CutResult, TracedModel
from bisect_ort.tensors.store import Tensor

_LONGEST_SHAPE = 8


def is_cut_artifact(
    traced: TracedModel, candidate: Blamed, healed: frozenset[str], finished: Collection[int | None]
) -> bool:
    """`finished` are the runs that have finished on the suspect, and None if the model has loaded there."""
    graph, cut = traced.graph, candidate.cut
    if candidate.charge != "fault" or not candidate.is_bisected:
        return False
    if cut.symptom.failure and _needs_unknown_sizes(traced, cut, healed):
        return True
    touching = [node for node in candidate.nodes if not healed.isdisjoint(graph.sources(node) + graph.sinks(node))]
    if candidate.signature and cut.symptom.run in finished:
        # The run once finished. Only nodes that now get other values can have a failure that was hidden then.
        get_other_values = not candidate.nodes.isdisjoint(graph.descendants(healed))
        return cut.symptom.in_loading or bool(touching) or not get_other_values
    if not touching:
        return False
    new_edge = {value for node in healed for value in graph.reads[node] + graph.writes[node]}
    padded = cut.spec.padded | (traced.edges(candidate.nodes, touching) & new_edge)
    return traced.attempt(replace(cut.spec, padded=padded), cut.symptom).answer == "gone"


def _needs_unknown_sizes(traced: TracedModel, cut: CutResult, healed: frozenset[str]) -> bool:
    """A provider may have worked out sizes that the healed model gets as plain inputs. It must fail knowing them."""
    graph, nodes = traced.graph, cut.spec.nodes
    nodes |= graph.ancestors(graph.needs(nodes), graph.nodes.keys() - healed)
    given = graph.producer.keys() & graph.needs(nodes)
    sizes = frozenset(value for value in given - traced.known.folded if _may_hold_sizes(traced, value))
    if not sizes:
        return False
    return not traced.attempt(replace(cut.spec, nodes=nodes, constant=sizes), cut.symptom).seen.suspect.failure


def _may_hold_sizes(traced: TracedModel, name: str) -> bool:
    for value in values_of(name, traced.trace.values.values()):
        if isinstance(value, Tensor) and value.type == TensorProto.INT64 and value.size <= _LONGEST_SHAPE:
            return True
    return False
