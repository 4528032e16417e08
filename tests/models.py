"""Small models for tests: from ONNX text, and generated."""

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper, parser

from bisect_ort.graph.protos import walk

X = {"x": np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)}


def parse(text, opset=18):
    """Each node is named after its first output."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]> {text}')
    for graph in (model.graph, *model.functions):
        for node in walk(graph.node):
            node.name = node.name or node.output[0]
    return model


def save(folder, model, **options):
    onnx.save(parse(model, **options) if isinstance(model, str) else model, folder / "model.onnx")
    return folder / "model.onnx"


def chain(count, operators=("Sin", "Neg", "Tanh", "Sinh")):
    """x, n1, n2, ... y."""
    names = ["x", *(f"n{index}" for index in range(1, count)), "y"]
    lines = (f"{names[i + 1]} = {operators[i % len(operators)]}({names[i]})" for i in range(count))
    return "g (float[N, 3] x) => (float[N, 3] y) {" + "\n".join(lines) + "}"


def tensor(name, element_type=TensorProto.FLOAT, shape=("N", 3)):
    return helper.make_tensor_value_info(name, element_type, shape)


@st.composite
def generated_models(draw):
    """A model for `X` with Ifs and Loops that capture outer values, and the plain nodes of each body that runs."""
    count, scopes = iter(range(10_000)), []
    constants = {"half": np.float32(0.5), "yes": np.array(True), "twice": np.array(2)}

    def block(visible, depth, running, size):
        nodes, plain, unread = [], [], []
        for _ in range(draw(st.integers(1, size))):
            name = f"n{next(count)}"
            first, second = (draw(st.sampled_from(visible)) for _ in range(2))
            kind = draw(st.sampled_from(["Sin", "Tanh", "Add", "Add", "Mul", *["If", "Loop"] * (depth < 2)]))
            if kind == "If":
                branches = {
                    f"{side}_branch": body(visible, depth, running and side == "then") for side in ("then", "else")
                }
                nodes.append(helper.make_node("If", ["yes"], [name], name, **branches))
            elif kind == "Loop":
                inner = body([*visible, f"{name}_state"], depth, running)
                inner.input.extend([tensor(f"{name}_i", 7, []), tensor(f"{name}_go", 9, []), tensor(f"{name}_state")])
                inner.output.insert(0, tensor(f"{name}_go", 9, []))
                nodes.append(helper.make_node("Loop", ["twice", "yes", first], [name], name, body=inner))
            else:
                inputs = {"Add": [first, second], "Mul": [first, "half"]}.get(kind, [first])
                nodes.append(helper.make_node(kind, inputs, [name], name))
                plain.append(name)
            unread = [value for value in unread if value not in nodes[-1].input] + [name]
            visible = [*visible, name]
        if running and plain:
            scopes.append(plain)
        return nodes, unread

    def body(visible, depth, running):
        nodes, unread = block(visible, depth + 1, running, 3)
        name = f"n{next(count)}"
        return helper.make_graph([*nodes, helper.make_node("Mean", unread, [name], name)], name, [], [tensor(name)])

    nodes, unread = block(["x"], 0, True, 12)
    stored = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "generated", [tensor("x")], list(map(tensor, unread)), stored)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), scopes
