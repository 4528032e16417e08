"""What allows the rounding behind a verdict of noise, and so what the user can change."""

from bisect_ort.graph.protos import walk
from bisect_ort.method.candidates import nodes_of
from bisect_ort.method.proof import Proof
from bisect_ort.probe.limits import is_coarse
from bisect_ort.result import Leeway
from bisect_ort.targets.target import Variant


def leeway_of(proof: Proof, precise: Variant | None) -> Leeway | None:
    """`precise` is a setting with which the whole model agrees."""
    for setting in (precise, *(candidate.precise for candidate in proof.rounding)):
        if setting:
            return Leeway("option", setting.summary)
    sources = [candidate for candidate in proof.rounding if candidate.why == "source"]
    if sources and all(source.excuse == "float64" for source in sources):
        return Leeway("reference", "float64")
    traced, names = proof.healer.traced, nodes_of(proof.rounding)
    graph = traced.graph
    feeding = graph.ancestors([value for name in names for value in graph.writes[name]], graph.nodes)
    if any(map(is_coarse, walk(graph.nodes[name] for name in feeding))):
        return Leeway("attribute", "accuracy_level")
    left_open = graph.ordered(nodes_of(source for source in sources if source.excuse == "open"))
    if left_open:
        return Leeway("choice", graph.nodes[left_open[0]].op_type)
    if any(map(traced.is_approximated, names)):
        return None
    return Leeway("type", traced.precision_of(feeding))
