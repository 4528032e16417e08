"""The body of an If, Loop or Scan as a model of its own, and the inputs that it gets."""

from collections.abc import Generator
from typing import TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute, captured_by
from bisect_ort.graph.shapes import declare
from bisect_ort.graph.weights import array_of
from bisect_ort.tensors.store import Feed, Store, Tensor, Value

# Yields the inputs of each iteration, and is sent its outputs.
Iterations: TypeAlias = Generator[Feed, Feed, None]


def can_lift(node: NodeProto, opset: int) -> bool:
    return node.op_type in ("If", "Loop") or (node.op_type == "Scan" and opset >= 9)


def lift(outer: Graph, body: GraphProto, first: Feed) -> Graph:
    """`outer` holds the enclosing node alone. What the body captures stays the input or constant that it is there."""
    inputs = [declare(value.name, value.type, [first[value.name]] if first else []) for value in body.input]
    inputs += [outer.declared[value] for value in captured_by(body) if value in outer.inputs]
    outputs = list({value.name: ValueInfoProto(name=value.name, type=value.type) for value in body.output}.values())
    lifted = outer.rebuilt(list(body.node), inputs, outputs, list(body.initializer)).proto
    lifted.graph.value_info.extend(value for value in body.value_info if value.name not in {o.name for o in outputs})
    return Graph(lifted)


def iterations(outer: Graph, node: NodeProto, role: str, body: GraphProto, feed: Feed, store: Store) -> Iterations:
    """What `node` hands to its body `role`, given the `feed` of `outer`."""

    def value_of(name: str) -> Value:
        constant = outer.constant(name)
        return feed.get(name) if name in feed or constant is None else store.put(array_of(constant, store))

    def scalar(value: Value, default: float) -> float:
        return store.get(value).reshape(-1)[0].item() if isinstance(value, Tensor) else default

    captured = {name: feed[name] for name in captured_by(body) if name in feed}
    arguments = [value_of(name) for name in node.input]
    inputs, outputs = [value.name for value in body.input], [value.name for value in body.output]
    if node.op_type == "If":
        if bool(scalar(arguments[0], 0)) == (role == "then_branch"):
            yield captured
    elif node.op_type == "Loop":
        trips, going, state = scalar(arguments[0], np.inf), bool(scalar(arguments[1], 1)), arguments[2:]
        ranks = [len(value.type.tensor_type.shape.dim) for value in body.input[:2]]
        count = 0
        while going and count < trips:
            head = [store.put(np.full([1] * ranks[0], count, np.int64)), store.put(np.full([1] * ranks[1], True))]
            results = yield captured | dict(zip(inputs, [*head, *state], strict=True))
            going, state = bool(scalar(results[outputs[0]], 1)), [results[name] for name in outputs[1 : len(state) + 1]]
            count += 1
    else:
        scanned = attribute(node, "num_scan_inputs")
        state, arrays = arguments[:-scanned], [store.get(v) for v in arguments[-scanned:] if isinstance(v, Tensor)]
        axes, backwards = (
            attribute(node, name, [0] * scanned) for name in ("scan_input_axes", "scan_input_directions")
        )
        rows = [
            np.moveaxis(a, axis, 0)[:: -1 if back else 1] for a, axis, back in zip(arrays, axes, backwards, strict=True)
        ]
        for step in zip(*rows, strict=True):
            results = yield captured | dict(zip(inputs, [*state, *(store.put(np.array(s)) for s in step)], strict=True))
            state = [results[name] for name in outputs[: len(state)]]
