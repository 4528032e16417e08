"""Faults that healing made: in the nodes that it leaves at the edge of the graph, or tells less than they knew."""

from collections.abc import Collection
from dataclasses import replace

from onnx import TensorProto

from bisect_ort.diagnosis.locating.leads import Lead
from bisect_ort.diagnosis.probing.scene import Scene, Trial
from bisect_ort.graph.cut import values_of
from bisect_ort.tensors.store import Tensor

_LONGEST_SHAPE = 8


def is_from_surgery(scene: Scene, lead: Lead, aside: frozenset[str], passed: Collection[int | None]) -> bool:
    """`passed` are the runs that have finished on the suspect, and None if the model has loaded there."""
    graph, trial = scene.graph, lead.trial
    if not (trial and lead.role == "fault" and lead.bisected):
        return False
    if trial.symptom.failure and _needs_unknown_sizes(scene, trial, aside):
        return True
    touching = [node for node in lead.nodes if not aside.isdisjoint(graph.sources(node) + graph.sinks(node))]
    if lead.signature and trial.symptom.run in passed:
        # The run once finished. Only nodes that now get other values can have a failure that was hidden then.
        return bool(touching) or lead.nodes.isdisjoint(graph.descendants(aside))
    if not touching:
        return False
    cut_edge = {value for node in aside for value in graph.reads[node] + graph.writes[node]}
    padded = trial.plan.padded | (scene.edges(lead.nodes, touching) & cut_edge)
    return scene.attempt(replace(trial.plan, padded=padded), trial.symptom).answer == "gone"


def _needs_unknown_sizes(scene: Scene, trial: Trial, aside: frozenset[str]) -> bool:
    """A provider may have worked out sizes that the healed model gets as plain inputs. It must fail knowing them."""
    graph, nodes = scene.graph, trial.plan.nodes
    nodes |= graph.ancestors(graph.needs(nodes), graph.nodes.keys() - aside)
    healed = (value for value in graph.needs(nodes) if value in graph.producer and value not in scene.known.folded)
    sizes = frozenset(
        value
        for value in healed
        for seen in values_of(value, scene.trace.values.values())
        if isinstance(seen, Tensor) and seen.type == TensorProto.INT64 and seen.size <= _LONGEST_SHAPE
    )
    plan = replace(trial.plan, nodes=nodes, constant=sizes)
    return bool(sizes) and not scene.attempt(plan, trial.symptom).seen.suspect.failure
