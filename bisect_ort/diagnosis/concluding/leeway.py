"""What allows the rounding behind a verdict of noise, and so what the user can change."""

from bisect_ort.diagnosis.locating.leads import nodes_of
from bisect_ort.diagnosis.method import Examination
from bisect_ort.diagnosis.probing.limits import is_coarse
from bisect_ort.diagnosis.result import Leeway
from bisect_ort.graph.protos import walk

_CHOOSING = ("ScatterElements", "ScatterND", "TopK")


def leeway_of(examination: Examination) -> Leeway | None:
    proof = examination.proof
    if proof is None:
        return None
    scene, graph = proof.scene, proof.scene.graph
    names = nodes_of(proof.rounding)
    feeding = graph.ancestors([value for name in names for value in graph.writes[name]], graph.nodes)
    if examination.precise:
        return Leeway("option", examination.precise.summary)
    if any(map(is_coarse, walk(graph.nodes[name] for name in feeding))):
        return Leeway("attribute", "accuracy_level")
    for name in graph.ordered(nodes_of(lead for lead in proof.rounding if lead.role == "source")):
        if graph.nodes[name].op_type in _CHOOSING:
            return Leeway("choice", graph.nodes[name].op_type)
    return Leeway("type", scene.precision_of(feeding))
