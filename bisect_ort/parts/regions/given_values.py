"""The control of two models: a mixed model that is fed some of its own results."""

from dataclasses import replace

from onnx import helper

from bisect_ort.graph.cut import values_of, without_idle_nodes
from bisect_ort.graph.protos import renamed
from bisect_ort.graph.shapes import declare
from bisect_ort.parts.regions.alignment import GIVEN
from bisect_ort.probe import Problem, RunValues


def with_given_values(mixed: Problem, values: RunValues) -> Problem:
    """In the runs that have `values`, with inputs in place of the nodes that compute them."""
    graph, ports = mixed.suspect.graph, mixed.suspect.ports
    assert ports
    given = {name: GIVEN.format(name) for feed in values.values() for name in feed if name in graph.producer}
    unused = {name: f"{name}_unused" for name in given}
    nodes = [helper.make_node("Identity", [given[name]], [name], given[name]) for name in given]
    nodes += [renamed(node, {}, unused) for node in graph.nodes.values()]
    inputs = [declare(given[name], None, values_of(name, values.values())) for name in given]
    graph = without_idle_nodes(graph.rebuilt(nodes, graph.declared_inputs + inputs, list(graph.proto.graph.output)))
    ports = replace(ports, rewritten=graph, inputs={**ports.inputs, **{own: own for own in given.values()}})
    feeds = {run: {**mixed.runs[run], **{given[name]: feed[name] for name in given}} for run, feed in values.items()}
    return mixed.fed(feeds).with_suspect(graph=graph, ports=ports)
