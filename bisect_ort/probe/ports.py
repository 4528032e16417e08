"""How the inputs and outputs of a rewritten model answer to those of the original."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.graph import Graph
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, is_float


@dataclass(frozen=True)
class Ports:
    """`inputs` and `outputs` give the original's name for each of its own."""

    rewritten: Graph
    original: Graph
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]

    @classmethod
    def of(cls, graph: Graph, original: Graph) -> "Ports":
        inputs, outputs = _named(graph.inputs, original.inputs), _named(graph.outputs, original.outputs)
        if lacking := [name for name in graph.inputs if name not in inputs]:
            raise BisectError(
                f"The rewritten model takes {', '.join(lacking)}, and the original takes "
                f"{', '.join(original.inputs)}. Give both the same inputs, or cut the original to match."
            )
        if not outputs:
            raise BisectError(
                f"The models share no output: one gives {', '.join(original.outputs)}, and the other "
                f"{', '.join(graph.outputs)}. Give those to compare the same names."
            )
        return cls(graph, original, inputs, outputs)

    @property
    def lacking(self) -> list[str]:
        """The original's outputs that the rewritten model does not give."""
        return [name for name in self.original.outputs if name not in self.outputs.values()]

    @property
    def outline(self) -> object:
        """All that decides what `feed` and `results` give, beside the rewritten model."""
        return dict(self.inputs), {own: (name, _type(self.original, name)) for own, name in self.outputs.items()}

    def feed(self, store: Store, feed: Feed) -> Feed:
        return {own: converted(store, feed[name], _type(self.rewritten, own)) for own, name in self.inputs.items()}

    def results(self, store: Store, values: Feed) -> Feed:
        return {name: converted(store, values[own], _type(self.original, name)) for own, name in self.outputs.items()}


def converted(store: Store, value: Value, element_type: int) -> Value:
    """In another width. A float never becomes an integer here, nor the other way round."""
    if not isinstance(value, Tensor) or element_type in (0, value.type):
        return value
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    if not (is_float(value.type) and is_float(element_type)) and {value.dtype.kind, dtype.kind} - {"i", "u"}:
        return value
    with np.errstate(all="ignore"):
        return store.put(store.get(value).astype(dtype))


def _type(graph: Graph, value: str) -> int:
    return graph.declared[value].type.tensor_type.elem_type


def _named(own: Sequence[str], originals: Sequence[str]) -> dict[str, str]:
    """By name, and the rest by position if as many are left on both sides."""
    left, right = [name for name in own if name not in originals], [name for name in originals if name not in own]
    renamed = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
    return {name: renamed.get(name, name) for name in own if name in originals or name in renamed}
