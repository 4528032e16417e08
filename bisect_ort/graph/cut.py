"""A set of nodes as a model of its own."""

from collections.abc import Collection, Iterable, Sequence

from onnx import NodeProto, ValueInfoProto, helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import renamed
from bisect_ort.graph.shapes import Knowledge, Shapes, declare, with_named_sizes
from bisect_ort.graph.weights import initializer
from bisect_ort.tensors.store import Feed, Store, Tensor, Value

PADDING = "bisect_ort_padding_"


def cut_out(
    graph: Graph,
    nodes: Iterable[str],
    outputs: Sequence[ValueInfoProto],
    known: Knowledge,
    traces: Collection[Feed],
    store: Store,
    shapes: Shapes = "known",
) -> Graph:
    """What the nodes read from outside becomes an input that admits its traced values, or a constant if it folds.

    An initializer that is an input too stays both, as runtimes treat it unlike either.
    """
    names = graph.ordered(nodes)
    inputs, initializers = [], []
    for value in graph.needs(names):
        seen = values_of(value, traces)
        if value in known.folded and len(set(seen)) == 1 and isinstance(seen[0], Tensor):
            initializers.append(initializer(store, seen[0], value))
        elif value not in graph.constants or (seen and not _can_override(graph, value, seen[0])):
            declared = declare(value, known.types.get(value), seen, shapes)
            # An input of the model stays as the user has it, since a missing name may be the very fault.
            inputs.append(declared if value in graph.inputs else with_named_sizes(declared))
    return graph.rebuilt([graph.nodes[name] for name in names], inputs, outputs, initializers)


def _can_override(graph: Graph, name: str, value: Value) -> bool:
    return name in graph.overridable and isinstance(value, Tensor) and graph.declared_type(name) == value.type


def without_unread(graph: Graph) -> Graph:
    """Without the inputs and constants that nothing reads. Such an input is a corner with bugs of its own."""
    inputs = [graph.declared[value] for value in graph.inputs if value in graph.readers or value in graph.outputs]
    return graph.rebuilt(list(graph.nodes.values()), inputs, list(graph.proto.graph.output))


def without_idle_nodes(graph: Graph) -> Graph:
    """Without those that no output depends on."""
    needed = graph.ordered(graph.ancestors(graph.outputs, graph.nodes))
    return graph.with_nodes(graph.nodes[name] for name in needed)


def values_of(name: str, traces: Iterable[Feed]) -> list[Value]:
    return [trace[name] for trace in traces if name in trace]


def pad(graph: Graph, values: Collection[str]) -> Graph:
    """Pass these inputs and outputs through a Concat of one tensor, which copies it and which no optimizer drops.

    A provider may leave a lone node to the CPU, and a fusion may behave differently at the edge of a graph.
    """
    # A graph that is padded again must get new names.
    numbers = (int(name.removeprefix(PADDING)) for name in graph.nodes if name.startswith(PADDING))
    first = max(numbers, default=-1) + 1
    inner = {value: f"{value}_padded_{first}" for value in (*graph.inputs, *graph.outputs) if value in values}
    if not inner:
        return graph

    def copy(source: str, target: str, value: str) -> NodeProto:
        return helper.make_node("Concat", [source], [target], f"{PADDING}{first + list(inner).index(value)}", axis=0)

    nodes = [copy(value, inner[value], value) for value in graph.inputs if value in inner]
    nodes += [renamed(node, inner, inner) for node in graph.nodes.values()]
    nodes += [copy(inner[value], value, value) for value in graph.outputs if value in inner]
    return graph.with_nodes(nodes)


def apart(graph: Graph, nodes: Iterable[str], known: Knowledge, values: Feed) -> tuple[Graph, dict[str, str]]:
    """The nodes side by side, each reading `values` and not its neighbours. Also the new name of each result."""
    names = graph.ordered(nodes)
    results = {value: f"{value}_replayed_0" for name in names for value in graph.writes[name]}
    fed = dict.fromkeys(value for name in names for value in graph.reads[name] if value in values)
    inputs = [declare(value, known.types.get(value), [values[value]], "static") for value in fed]
    outputs = [ValueInfoProto(name=value) for value in results.values()]
    return graph.rebuilt([renamed(graph.nodes[name], {}, results) for name in names], inputs, outputs), results
