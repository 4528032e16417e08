"""Copies of the model in which the culprits are written in another way."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from onnx import NodeProto, TensorProto, TypeProto

from bisect_ort.graph.cut import values_of
from bisect_ort.graph.explicit_pads import PADDED, depends_on_size, with_explicit_pads
from bisect_ort.graph.patch import (
    as_comparison,
    expanded,
    fenced,
    in_float32,
    patched,
    retyped,
    twin,
    with_named_outputs,
)
from bisect_ort.graph.shapes import static_shape
from bisect_ort.method.candidates import Culprit
from bisect_ort.remedies.fixes import Accused, Fix, all_nodes, places
from bisect_ort.tensors.store import Tensor

_Way: TypeAlias = Callable[[Culprit, NodeProto], list[NodeProto] | None]

_TO_FLOAT32: dict[int, int] = dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), TensorProto.FLOAT)
_TO_FLOAT64: dict[int, int] = {TensorProto.FLOAT: TensorProto.DOUBLE}
_TO_INT32: dict[int, int] = dict.fromkeys(
    (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16), TensorProto.INT32
)
_TO_INT64: dict[int, int] = dict.fromkeys((TensorProto.INT32, TensorProto.UINT32), TensorProto.INT64)
_NARROWED: dict[int, int] = {TensorProto.DOUBLE: TensorProto.FLOAT, TensorProto.INT64: TensorProto.INT32}
_FOR_THESE_SIZES = "The pads are those for inputs of the sizes that you gave."
_IN_32_BITS = "The values there must fit 32 bits."


def node_patches(blamed: Sequence[Accused]) -> Iterator[Fix]:
    """The least intrusive first."""
    settings, first, culprits = blamed[0][0].traced.problem.suspect.settings, blamed[0][1], places(blamed)
    several = len(blamed) > 1 or len(first.nodes) > 1 or first.repeats
    what = "the culprits" if several else first.nodes[0].title
    nodes = [(culprit, culprit.traced.graph.nodes[name]) for culprit in culprits for name in all_nodes(culprit)]
    if all(culprit.charge == "overflow" for culprit in culprits):
        types = {value: known for culprit, node in nodes for value, known in _types(culprit, node).items()}
        widened = partial(in_float32, nodes=[node.name for _, node in nodes], types=types)
        yield Fix("overflow", f"Use a copy of the model that computes {what} in float32", settings, (widened,))
    fence_off = partial(_fence, inner=False)
    sized = _FOR_THESE_SIZES if any(_pads_hold_for_one_size(*each) for each in nodes) else ""
    ways: list[tuple[str, _Way, str]] = [
        (f"names the omitted outputs of {what}", lambda culprit, node: with_named_outputs(node), ""),
        (f"blocks the fusion of {what}", partial(_fence, inner=True), ""),
        (f"computes {what} in float32", partial(_retyped, _TO_FLOAT32), ""),
        (f"replaces {what} by the ONNX function body", _expanded, ""),
        (f"fences {what} off from fusions and from the provider's partitions", fence_off, ""),
        (f"spells out the padding of {what}", _with_explicit_pads, sized),
        (f"computes {what} in float64", partial(_retyped, _TO_FLOAT64), ""),
        (f"replaces {what} by the com.microsoft operator of the same name", lambda culprit, node: twin(node), ""),
        (f"writes {what} as a comparison and a Where", lambda culprit, node: as_comparison(node), ""),
        (f"casts to int32 around {what}", partial(_retyped, _TO_INT32), ""),
        (f"casts to int64 around {what}", partial(_retyped, _TO_INT64), ""),
    ]
    if all(culprit.cut.symptom.failure and culprit.cut.symptom.failure.missing_operator for culprit in culprits):
        ways.append((f"casts to 32 bits around {what}", partial(_retyped, _NARROWED), _IN_32_BITS))
    for number, (summary, way, condition) in enumerate(ways):
        rewritten = {node.name: way(culprit, node) for culprit, node in nodes}
        replacements = {name: new for name, new in rewritten.items() if new}
        if replacements:
            patch = partial(patched, replacements=replacements)
            # A provider partitions a cut differently from the whole model.
            local = way is not fence_off
            yield Fix(number, f"Use a copy of the model that {summary}", settings, (patch,), local, condition=condition)


def _types(culprit: Culprit, node: NodeProto) -> dict[str, TypeProto]:
    return culprit.traced.types_at([node.name])


def _retyped(wider: dict[int, int], culprit: Culprit, node: NodeProto) -> list[NodeProto] | None:
    return retyped(node, _types(culprit, node), wider, culprit.traced.graph.opset)


def _expanded(culprit: Culprit, node: NodeProto) -> list[NodeProto] | None:
    return expanded(node, _types(culprit, node), culprit.traced.graph.opset)


def _with_explicit_pads(culprit: Culprit, node: NodeProto) -> list[NodeProto] | None:
    if node.op_type not in PADDED:
        return None
    typed = [culprit.traced.typed(value) for value in (node.input[0], node.output[0], *node.input[1:2])]
    known = [each for each in typed if each]
    if len(known) < len(typed):
        return None
    return with_explicit_pads(node, known[0][0], [shape for _, shape in known], culprit.traced.graph.opset)


def _pads_hold_for_one_size(culprit: Culprit, node: NodeProto) -> bool:
    is_sized = node.op_type in PADDED and depends_on_size(node)
    return is_sized and static_shape(culprit.traced.known.types.get(node.input[0])) is None


def _fence(culprit: Culprit, node: NodeProto, inner: bool) -> list[NodeProto] | None:
    """The edges between the culprits, or all of their edges."""
    traced, nodes = culprit.traced, set(all_nodes(culprit))
    edges = [v for v in node.input if traced.graph.producer.get(v) in nodes] if inner else [*node.input, *node.output]
    seen_at = {
        value: values_of(value, traced.trace.values.values()) for value in edges if value not in traced.known.folded
    }
    tensors = [value for value, seen in seen_at.items() if seen and isinstance(seen[0], Tensor)]
    return fenced(node, tensors, traced.graph.opset)
