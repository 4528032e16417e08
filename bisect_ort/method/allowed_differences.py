"""Differences that an operator allows: a step at a rounding boundary, the order of ties, the winner of two writes."""

import numpy as np
from onnx import NodeProto, ValueInfoProto

from bisect_ort.graph.operators import OUTPUT_SCALE_AT
from bisect_ort.graph.protos import attribute, renamed
from bisect_ort.graph.shapes import declare
from bisect_ort.probe import Session, TracedModel
from bisect_ort.probe.limits import WIDE, rounding_of
from bisect_ort.tensors.scales import numbers, scale_of
from bisect_ort.tensors.store import Array, Feed, Tensor

# Exact on the inputs that they are given, unless the target computes those in a narrower type.
_EXACT_STEPS = ("Cast", "Ceil", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Sign")
# A quantized operator keeps the float that it rounds to itself, and may hold its scale in few bits.
_FUSED_ROUNDING = 2e-3


def is_free_choice(traced: TracedModel, name: str, inputs: Feed, expected: Feed, actual: Feed) -> bool:
    """Is each value that differs between the node's `expected` and `actual` results one that may differ?"""
    node, store = traced.graph.nodes[name], traced.store
    results: dict[int, tuple[Array, Array]] = {}
    for index, value in enumerate(node.output):
        if value in expected and value in actual:
            want, got = expected[value], actual[value]
            if not (isinstance(want, Tensor) and isinstance(got, Tensor)):
                return False
            if (want.type, want.shape) != (got.type, got.shape):
                return False
            results[index] = store.get(want), store.get(got)
    given = [value for value in node.input if value]
    if not results or not all(isinstance(inputs.get(v), Tensor) or traced.graph.constant(v) is not None for v in given):
        return False
    if node.op_type == "TopK":
        values = traced.array_of(node.input[0], inputs)
        return all(_same_top(node, values, index == 1, *pair) for index, pair in results.items())
    if 0 not in results:
        return False
    if node.op_type in ("ScatterND", "ScatterElements"):
        return _only_where_written_twice(node, traced.array_of(node.input[1], inputs), *results[0])
    if node.op_type == "DynamicQuantizeLinear":
        return _dynamic_steps_are_rounding(traced, name, inputs, results)
    return _steps_are_rounding(traced, name, inputs, *results[0])


def _steps_are_rounding(traced: TracedModel, name: str, inputs: Feed, want: Array, got: Array) -> bool:
    """Each value must lie between those that the reference gives with its input moved down and up by rounding."""
    node, is_narrowed = traced.graph.nodes[name], traced.problem.precision in ("float16", "bfloat16")
    if node.op_type in OUTPUT_SCALE_AT and len(node.input) > OUTPUT_SCALE_AT[node.op_type]:
        position = OUTPUT_SCALE_AT[node.op_type]
        array = traced.array_of(node.input[position], inputs)
        reach = _FUSED_ROUNDING * array
    elif node.op_type == "QuantizeLinear" or (node.op_type in _EXACT_STEPS and is_narrowed):
        position = 0
        array = traced.array_of(node.input[0], inputs)
        reach = _reach(traced, name, array)
    else:
        return False
    if not (traced.holds_floats(node.input[position]) and np.isfinite(numbers(got)).all()):
        return False
    bounds = [want]
    for sign in (-1, 1):
        other = traced.store.put(np.asarray(numbers(array) + sign * reach).astype(array.dtype))
        bounds.append(_result_with(traced, node, position, other, inputs))
    if any(bound.shape != want.shape for bound in bounds):
        return False
    stacked, got = numbers(np.stack(bounds)), numbers(got)
    return bool(((stacked.min(0) <= got) & (got <= stacked.max(0))).all())


def _result_with(traced: TracedModel, node: NodeProto, position: int, other: Tensor, inputs: Feed) -> Array:
    """The reference's first result, with one input replaced. The node may read the same value elsewhere too."""
    changed = renamed(node, {}, {})
    changed.input[position] = f"{node.name}_moved_0"
    feed = {value: inputs[value] for value in changed.input if value in inputs} | {changed.input[position]: other}
    declared = [declare(value, None, [feed[value]], "static") for value in feed]
    model = traced.graph.rebuilt([changed], declared, [ValueInfoProto(name=node.output[0])])
    outputs = traced.oracle.run(traced.problem.reference.of(model), Session({0: feed})).outputs
    return traced.array_of(node.output[0], outputs.get(0, {}))


def _dynamic_steps_are_rounding(
    traced: TracedModel, name: str, inputs: Feed, results: dict[int, tuple[Array, Array]]
) -> bool:
    """Its scale and its zero point follow from the data, and the zero point may be at a boundary too."""
    data = traced.array_of(traced.graph.nodes[name].input[0], inputs).astype(np.float64)
    low, high = data.min(initial=0), data.max(initial=0)
    scale = (high - low) / 255
    if not 0 < scale < np.inf or (1 in results and not np.isclose(results[1][1], scale, WIDE.node, 0)):
        return False
    near = 0.5 + _reach(traced, name, data) / scale
    zero_point = float(results[2][1]) if 2 in results else round(-low / scale)
    unrounded = np.clip(data / scale + zero_point, 0, 255)
    return bool(abs(zero_point + low / scale) <= near.max() and (np.abs(results[0][1] - unrounded) <= near).all())


def _reach(traced: TracedModel, name: str, array: Array) -> Array:
    """How far rounding may have moved each value."""
    step = rounding_of([traced.precision_of([name])]).step
    return np.asarray(step * np.abs(numbers(array)) + WIDE.node * scale_of(array))


def _same_top(node: NodeProto, values: Array, are_indices: bool, want: Array, got: Array) -> bool:
    axis = attribute(node, "axis", -1)
    if are_indices:
        if ((got < 0) | (got >= values.shape[axis])).any() or not np.diff(np.sort(got, axis), axis=axis).all():
            return False
        want, got = (np.take_along_axis(values, indices, axis) for indices in (want, got))
    if not attribute(node, "sorted", 1):
        want, got = np.sort(want, axis), np.sort(got, axis)
    return np.array_equal(want, got)


def _only_where_written_twice(node: NodeProto, indices: Array, want: Array, got: Array) -> bool:
    if attribute(node, "reduction", b"none") != b"none":
        return False
    if node.op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[attribute(node, "axis", 0)] = indices
    writes = np.zeros(want.shape, np.int32)
    np.add.at(writes, tuple(places), 1)
    return bool((writes[want != got] > 1).all())
