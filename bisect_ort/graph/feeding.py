"""Feeding values into the middle of a graph."""

from collections.abc import Collection, Iterable, Sequence

from onnx import ValueInfoProto, helper

from bisect_ort.graph.cut import values_of, without_idle_nodes
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import renamed
from bisect_ort.graph.shapes import Shapes, declare, with_named_sizes
from bisect_ort.tensors.store import Feed


def given_name(value: str) -> str:
    """Of the input that stands for a value."""
    return f"{value}_given"


def as_given(values: Feed) -> Feed:
    """What the inputs of `reading_given` take."""
    return {given_name(name): value for name, value in values.items()}


def reading_given(
    graph: Graph,
    feeds: Collection[Feed],
    outputs: Sequence[ValueInfoProto],
    shapes: Shapes,
    spared: Collection[str] = (),
) -> Graph:
    """Each value of the `feeds` gets an input, which all nodes but the `spared` ones read in its place.

    The node that computes such a value stays, so an output of its name is still that node's result.
    """
    names = {name: given_name(name) for feed in feeds for name in feed}
    inputs = graph.declared_inputs
    for name, given in names.items():
        inputs.append(with_named_sizes(declare(given, None, values_of(name, feeds), shapes)))
    nodes = [node if name in spared else renamed(node, names, {}) for name, node in graph.nodes.items()]
    return graph.rebuilt(nodes, inputs, outputs)


def returning_given(graph: Graph, values: Iterable[str]) -> Graph:
    """For a graph from `reading_given`: the outputs among these values are the given ones too."""
    unused = {name: f"{name}_unused" for name in values if name in graph.outputs}
    nodes = [renamed(node, {}, unused) for node in graph.nodes.values()]
    nodes += [helper.make_node("Identity", [given_name(name)], [name], given_name(name)) for name in unused]
    return graph.with_nodes(nodes)


def computing(graph: Graph, names: Iterable[str], given: Collection[Feed]) -> Graph:
    """The nodes that compute these values from the inputs and the `given` values."""
    outputs = [graph.declared[name] if name in graph.outputs else ValueInfoProto(name=name) for name in names]
    return without_idle_nodes(reading_given(graph, given, outputs, "dynamic"))
