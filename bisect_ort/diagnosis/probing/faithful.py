"""The reference's trace, where exposing a tensor would change what the reference computes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx import TensorProto

from bisect_ort.diagnosis.probing.problem import Outcome, Problem
from bisect_ort.diagnosis.probing.trace import Trace, Tracer
from bisect_ort.graph.graph import Graph
from bisect_ort.tensors.compare import has_nonfinite
from bisect_ort.tensors.store import Feed, Store, Tensor


def faithful_trace(tracer: Tracer, problem: Problem, sizes: Mapping[str, int]) -> Trace:
    """A runtime may skip a float16 tensor that nobody asks for. If that overflows, the rest is traced without it."""
    graph, store, nodes = problem.graph, tracer.oracle.store, list(problem.graph.nodes)
    trace = tracer.trace(nodes, problem.runs, sizes)
    hidden: set[str] = set()
    without_hidden = replace(tracer, exposed=lambda value: tracer.exposed(value) and value not in hidden)
    while True:
        overflowing = {value for values in trace.values.values() for value in _overflowing(graph, store, values)}
        if overflowing <= hidden or _gives_the_untouched_outputs(tracer, problem, trace):
            return trace
        hidden |= overflowing
        for run, values in without_hidden.trace(nodes, problem.runs, sizes).values.items():
            trace.values[run].update(values)


def _overflowing(graph: Graph, store: Store, values: Feed) -> Iterator[str]:
    """The float16 values that hold NaN or Inf, and are made from none."""

    def is_nonfinite(name: str) -> bool:
        return isinstance(tensor := values.get(name), Tensor) and has_nonfinite(store, tensor)

    for name, value in values.items():
        is_half = isinstance(value, Tensor) and value.type == TensorProto.FLOAT16 and name in graph.producer
        if is_half and is_nonfinite(name) and not any(map(is_nonfinite, graph.reads[graph.producer[name]])):
            yield name


def _gives_the_untouched_outputs(tracer: Tracer, problem: Problem, trace: Trace) -> bool:
    outputs = problem.graph.outputs
    traced = {run: {name: values[name] for name in outputs if name in values} for run, values in trace.values.items()}
    oracle = tracer.oracle
    return not oracle.judge(oracle.expected(problem), Outcome(None, traced), problem.criterion.at("whole")).symptoms
