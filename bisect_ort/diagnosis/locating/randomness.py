"""Nodes that are random by design. The reference computes them for both sides."""

from collections.abc import Collection

from bisect_ort.diagnosis.probing.scene import Scene
from bisect_ort.graph.cut import values_of
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.weights import array_of
from bisect_ort.tensors.store import Tensor


def random_nodes(scene: Scene, nodes: Collection[str]) -> frozenset[str]:
    """Not a node that only encloses one, since its other nodes must be examined."""
    graph = scene.graph
    random = (node for node in nodes if may_be_random(graph.nodes[node]) and not bodies(graph.nodes[node]))
    return frozenset(node for node in random if _is_on(scene, node))


def _is_on(scene: Scene, name: str) -> bool:
    node = scene.graph.nodes[name]
    if node.op_type != "Dropout":
        return True
    traced = values_of(node.input[2], scene.trace.values.values())
    if not traced and (constant := scene.graph.constant(node.input[2])) is not None:
        return bool(array_of(constant, scene.store).any())
    return any(scene.store.get(value).any() for value in traced if isinstance(value, Tensor))
