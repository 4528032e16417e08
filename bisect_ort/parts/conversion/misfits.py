"""The nodes that make or read values outside float16's range, from one float32 session of the original."""

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from bisect_ort.graph.operators import MEASURING, SQUARING
from bisect_ort.graph.weights import array_of
from bisect_ort.notes import Note, Values
from bisect_ort.parts.regions.conversions import element_types
from bisect_ort.probe import Oracle, Problem
from bisect_ort.probe.limits import FLOAT16_MAX
from bisect_ort.tensors.store import tensors_in

# Other inputs give somewhat larger values.
_LARGEST = FLOAT16_MAX / 2
_SMALLEST = float(np.finfo(np.float16).smallest_normal)


def misfits(oracle: Oracle, problem: Problem) -> dict[str, Note]:
    """Why each must stay in float32, with the largest values that were computed first."""
    graph, found = problem.graph, dict[str, Note]()
    peaks = _peaks(oracle, problem)
    for value in sorted(peaks, key=lambda value: (value in graph.constants, not peaks[value] < 1e30, -peaks[value])):
        peak, size = peaks[value], Values(f"{peaks[value]:.3g}")
        readers = [node for node in graph.readers.get(value, ()) if graph.nodes[node].op_type not in MEASURING]
        makers = [graph.producer[value]] if value in graph.producer else []
        if peak > _LARGEST or 0 < peak < _SMALLEST:
            sentence = (
                "reaches {size}, and float16 ends at 65504" if peak > 1 else "stays below {size}, where float16 fades"
            )
            for role, nodes in (("its result", makers), ("its input", readers)):
                for node in nodes:
                    found.setdefault(node, Note("{role} " + sentence, role=role, size=size))
        elif peak**2 > _LARGEST:
            for node in (node for node in readers if graph.nodes[node].op_type in SQUARING):
                found.setdefault(node, Note("it squares values of up to {size}, and float16 ends at 65504", size=size))
    return found


def _peaks(oracle: Oracle, problem: Problem) -> dict[str, float]:
    """The largest size of each float32 value in any run. Only those numbers leave the runtime."""
    graph, store = problem.graph, oracle.store
    floats = [value for value, kind in element_types(graph).items() if kind == TensorProto.FLOAT]
    computed = [
        value for value in floats if value not in graph.constants and (value in graph.readers or value in graph.outputs)
    ]
    added = []
    for value in computed:
        added.append(helper.make_node("Abs", [value], [f"{value}_abs_0"], f"{value}_abs_0"))
        added.append(
            helper.make_node("ReduceMax", [f"{value}_abs_0"], [f"{value}_peak_0"], f"{value}_peak_0", keepdims=0)
        )
    measures = [ValueInfoProto(name=f"{value}_peak_0") for value in computed]
    state = [graph.declared[name] for name in problem.session.loop.state] if problem.session.loop else []
    watched = graph.rebuilt([*graph.nodes.values(), *added], graph.declared_inputs, [*measures, *state])
    runs = oracle.run(problem.reference.of(watched), problem.session).outputs.values()
    peaks = {}
    for value in computed:
        seen = [store.get(tensor).item() for outputs in runs for tensor in tensors_in(outputs.get(f"{value}_peak_0"))]
        peaks[value] = max((peak for peak in seen if peak >= 0), default=0.0)
    for value in graph.constants.intersection(floats, graph.readers):
        if (stored := graph.constant(value)) is not None:
            peaks[value] = float(np.nanmax(np.abs(array_of(stored, store)), initial=0))
    return peaks
