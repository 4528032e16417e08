"""Other places in a graph where the same nodes stand in the same way."""

from collections.abc import Collection, Hashable, Sequence

from onnx import AttributeProto, NodeProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies

_MODES = (AttributeProto.INT, AttributeProto.STRING)


def kind_of(node: NodeProto) -> Hashable:
    """The operator and its modes, without the sizes that vary from layer to layer. A node with bodies is unique."""
    modes = frozenset((found.name, found.i, found.s) for found in node.attribute if found.type in _MODES)
    return node.name if bodies(node) else (node.domain, node.op_type, modes)


def twins(graph: Graph, pattern: Sequence[str], within: Collection[str]) -> list[frozenset[str]]:
    """Disjoint sets of nodes in `within` that have the kinds and the edges of `pattern`."""
    free = set(within).difference(pattern)
    found = []
    for name in graph.ordered(free):
        if match := _extend(graph, pattern, {}, pattern[0], name, free):
            found.append(frozenset(match.values()))
            free -= found[-1]
    return found


def _extend(
    graph: Graph, pattern: Sequence[str], match: dict[str, str], model: str, node: str, free: set[str]
) -> dict[str, str] | None:
    """Match `model` to `node`, then the rest of the pattern along its edges."""
    if node not in free or node in match.values() or kind_of(graph.nodes[node]) != kind_of(graph.nodes[model]):
        return None
    for neighbours in (graph.sources, graph.sinks):
        if any(match[other] not in neighbours(node) for other in neighbours(model) if other in match):
            return None
    match = {**match, model: node}
    if len(match) == len(pattern):
        return match
    for matched, image in match.items():
        for neighbours in (graph.sources, graph.sinks):
            for following in neighbours(matched):
                if following in pattern and following not in match:
                    tries = (_extend(graph, pattern, match, following, other, free) for other in neighbours(image))
                    return next(filter(None, tries), None)
    return None
