"""The nodes that make or read values outside float16's range, from one float32 session of the original."""

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import MEASURING, SQUARING
from bisect_ort.graph.weights import array_of
from bisect_ort.kinds.rewrite.conversions import element_types
from bisect_ort.notes import Note, Values
from bisect_ort.probe import Oracle, Problem
from bisect_ort.tensors.float16 import misfit_in_float16, overflows_float16
from bisect_ort.tensors.store import tensors_in

# Such a value is a mask, which tells less than one that was computed.
_A_MASK = 1e30


def misfits(oracle: Oracle, problem: Problem) -> dict[str, Note]:
    """Why each must stay in float32, with the largest values that were computed first."""
    graph, peaks, found = problem.graph, _peaks(oracle, problem), dict[str, Note]()
    for value in sorted(peaks, key=lambda value: (value in graph.constants, peaks[value] >= _A_MASK, -peaks[value])):
        for node, why in _because_of(graph, value, peaks[value]).items():
            found.setdefault(node, why)
    return found


def _because_of(graph: Graph, value: str, peak: float) -> dict[str, Note]:
    readers = [node for node in graph.readers.get(value, ()) if graph.nodes[node].op_type not in MEASURING]
    # An Inf counts as the largest number.
    size = np.nan_to_num(np.array([peak], np.float32)).astype(np.float64)
    misfit = misfit_in_float16(size, with_room=True)
    if misfit:
        found = {graph.producer[value]: misfit.told_of("its result")} if value in graph.producer else {}
        return found | dict.fromkeys(readers, misfit.told_of("its input"))
    if overflows_float16(size**2, with_room=True):
        why = Note("it squares values of up to {size}, and float16 ends at 65504", size=Values(f"{peak:.3g}"))
        return {node: why for node in readers if graph.nodes[node].op_type in SQUARING}
    return {}


def _peaks(oracle: Oracle, problem: Problem) -> dict[str, float]:
    """The largest size of each float32 value in any run."""
    graph, store, computed, stored = problem.graph, oracle.store, [], {}
    for value, element_type in element_types(graph).items():
        if element_type != TensorProto.FLOAT or not (value in graph.readers or value in graph.outputs):
            continue
        constant = graph.constant(value)
        if constant is not None:
            stored[value] = float(np.nanmax(np.abs(array_of(constant, store)), initial=0))
        elif value not in graph.constants:
            computed.append(value)
    runs = oracle.run(problem.reference.of(_watching(problem, computed)), problem.session).outputs.values()
    peaks = {}
    for value in computed:
        seen = tensors_in(tuple(outputs.get(_peak_of(value)) for outputs in runs))
        # An empty tensor gives -Inf.
        peaks[value] = float(np.nanmax([0, *(store.get(tensor).item() for tensor in seen)]))
    return peaks | stored


def _watching(problem: Problem, values: list[str]) -> Graph:
    """Only the peaks leave the runtime, and the state of a loop."""
    graph, loop = problem.graph, problem.session.loop
    nodes, outputs = list(graph.nodes.values()), []
    for value in values:
        sizes, peak = f"{value}_abs_0", _peak_of(value)
        nodes.append(helper.make_node("Abs", [value], [sizes], sizes))
        nodes.append(helper.make_node("ReduceMax", [sizes], [peak], peak, keepdims=0))
        outputs.append(ValueInfoProto(name=peak))
    if loop:
        outputs += [graph.declared[name] for name in loop.state]
    return graph.rebuilt(nodes, graph.declared_inputs, outputs)


def _peak_of(value: str) -> str:
    return f"{value}_peak_0"
