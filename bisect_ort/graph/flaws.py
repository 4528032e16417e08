"""What `prepare` mends in a model, one flaw at a time, since a runtime may refuse the user's file for any of them."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnx import GraphProto, ModelProto

from bisect_ort.graph.labels import Scope
from bisect_ort.graph.prepare import sorted_order
from bisect_ort.graph.protos import bodies, keep_only, reads

FlawKind: TypeAlias = Literal["no name", "same name", "out of order"]
Scopes: TypeAlias = tuple[Scope, ...]


@dataclass(frozen=True)
class NodePlace:
    """Of a node in the user's file."""

    scope: Scopes
    index: int
    name: str
    op_type: str


@dataclass(frozen=True)
class Flaw:
    """Nodes that share a name, a node without one, or the nodes of one graph that stand before what they read."""

    kind: FlawKind
    places: tuple[NodePlace, ...]


def flaws_in(model: ModelProto) -> list[Flaw]:
    flaws = []
    by_name: dict[str, list[NodePlace]] = {}
    for scope, graph in _graphs(model.graph, ()):
        places = [NodePlace(scope, index, node.name, node.op_type) for index, node in enumerate(graph.node)]
        for place in places:
            by_name.setdefault(place.name, []).append(place)
        too_early = tuple(places[index] for index in _before_their_inputs(graph))
        if too_early:
            flaws.append(Flaw("out of order", too_early))
    flaws += [Flaw("no name", (place,)) for place in by_name.pop("", []) if place.op_type != "Constant"]
    return flaws + [Flaw("same name", tuple(places)) for places in by_name.values() if len(places) > 1]


def without_flaws(model: ModelProto, flaws: Collection[Flaw]) -> ModelProto:
    """A copy that keeps all others."""
    copy = deepcopy(model)
    graphs = dict(_graphs(copy.graph, ()))
    badly_named = (place for flaw in flaws if flaw.kind != "out of order" for place in flaw.places)
    for number, place in enumerate(badly_named):
        graphs[place.scope].node[place.index].name = f"bisect_ort_{place.op_type}_{number}"
    for flaw in flaws:
        if flaw.kind == "out of order":
            nodes = graphs[flaw.places[0].scope].node
            keep_only(nodes, [nodes[index] for index in sorted_order(nodes)])
    return copy


def _graphs(graph: GraphProto, scope: Scopes) -> Iterator[tuple[Scopes, GraphProto]]:
    """The innermost first, so that sorting one leaves those before it as they are."""
    for index, node in enumerate(graph.node):
        for role, body in bodies(node).items():
            yield from _graphs(body, (*scope, Scope(node.name, node.op_type, index, role)))
    yield scope, graph


def _before_their_inputs(graph: GraphProto) -> Iterator[int]:
    producer = {value: index for index, node in enumerate(graph.node) for value in node.output}
    for index, node in enumerate(graph.node):
        if any(producer.get(value, -1) > index for value in reads(node)):
            yield index
