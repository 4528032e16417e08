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
        lacking = [name for name in graph.inputs if name not in inputs]
        if lacking:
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
        return dict(self.inputs), {own: (name, self.original.declared_type(name)) for own, name in self.outputs.items()}

    def feed(self, store: Store, feed: Feed) -> Feed:
        fed = {}
        for own, name in self.inputs.items():
            fed[own] = converted(store, feed[name], self.rewritten.declared_type(own))
        return fed

    def results(self, store: Store, values: Feed) -> Feed:
        results = {}
        for own, name in self.outputs.items():
            results[name] = converted(store, values[own], self.original.declared_type(name))
        return results


def converted(store: Store, value: Value, element_type: int) -> Value:
    """In another width. A float never becomes an integer here, nor the other way round."""
    if not isinstance(value, Tensor) or element_type in (0, value.type):
        return value
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    are_floats = is_float(value.type) and is_float(element_type)
    are_integers = value.dtype.kind in "iu" and dtype.kind in "iu"
    if not (are_floats or are_integers):
        return value
    with np.errstate(all="ignore"):
        return store.put(store.get(value).astype(dtype))


def _named(own: Sequence[str], originals: Sequence[str]) -> dict[str, str]:
    """By name, and the rest by position if as many are left on both sides."""
    left, right = [name for name in own if name not in originals], [name for name in originals if name not in own]
    renamed = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
    return {name: renamed.get(name, name) for name in own if name in originals or name in renamed}
