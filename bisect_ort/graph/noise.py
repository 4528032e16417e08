"""Fixed values in place of random nodes, so that two models can be compared. And the way back."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from bisect_ort.graph.cut import without_idle_nodes
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute, keep_only
from bisect_ort.graph.shapes import infer_types

_OPERATORS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# A prime, so that the rows of a tensor don't repeat one another.
_VALUES = 16381
_RANGE_SINCE = 11
_MARK = "bisect_ort_noise:"


def random_names(model: ModelProto) -> list[str]:
    """Of the nodes that can be given fixed values."""
    is_able = Graph(model).opset >= _RANGE_SINCE
    return [node.name for node in model.graph.node if node.op_type in _OPERATORS and is_able]


def with_fixed_noise(model: ModelProto, names: Sequence[str]) -> ModelProto:
    """A node gets the values of its namesake among `names`, or else those of its position."""
    types, nodes, count = infer_types(Graph(model)), [], 0
    for node in model.graph.node:
        if node.op_type not in _OPERATORS:
            nodes.append(node)
            continue
        like = types[node.input[0]].tensor_type.elem_type if node.input and node.input[0] in types else 0
        seed = names.index(node.name) if node.name and node.name in names else count
        nodes += _stand_in(node, seed, attribute(node, "dtype", like or TensorProto.FLOAT))
        count += 1
    copy = deepcopy(model)
    keep_only(copy.graph.node, nodes)
    return copy


def random_again(graph: Graph) -> Graph:
    """For a model that is handed over."""
    if _MARK.encode() not in graph.serialized:
        return graph
    nodes = []
    for node in graph.nodes.values():
        if node.doc_string.startswith(_MARK):
            random = NodeProto.FromString(bytes.fromhex(node.doc_string.removeprefix(_MARK)))
            if random.input:
                random.input[0] = graph.nodes[graph.producer[node.input[1]]].input[0]
            random.name, random.output[0] = node.name, node.output[0]
            node = random
        nodes.append(node)
    return without_idle_nodes(graph.with_nodes(nodes))


def _stand_in(node: NodeProto, seed: int, element_type: int) -> list[NodeProto]:
    """It fills any shape from one table. The last node has the random one's name, and carries it along."""
    random, nodes = np.random.default_rng(seed), list[NodeProto]()
    if "Normal" in node.op_type:
        table = random.normal(attribute(node, "mean", 0.0), attribute(node, "scale", 1.0), _VALUES)
    else:
        table = random.uniform(attribute(node, "low", 0.0), attribute(node, "high", 1.0), _VALUES)

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"fixed_noise_{seed}_{len(nodes)}_{operator}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def constant(values: object, dtype: type = np.int64) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    shape = add("Shape", node.input[0]) if node.input else constant(attribute(node, "shape", []))
    places = add("Range", constant(0), add("ReduceProd", shape, keepdims=0), constant(1))
    values = add("Gather", constant(table, np.float32), add("Mod", places, constant(_VALUES)))
    typed = deepcopy(node)
    if not attribute(node, "dtype", 0):
        typed.attribute.append(helper.make_attribute("dtype", element_type))
    inputs = [add("Cast", values, to=element_type), shape]
    return [
        *nodes,
        helper.make_node("Reshape", inputs, node.output, node.name, _MARK + typed.SerializeToString().hex()),
    ]
