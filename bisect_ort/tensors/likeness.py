"""How alike two tensors are, by a sample of their values: enough to recognise a tensor, not to call it right."""

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import TensorProto

from bisect_ort.tensors.float16 import FLOAT16_MAX
from bisect_ort.tensors.store import Array, Store, Tensor, Value, is_float

_SAMPLE = 512
_TELLING_VALUES = 8


class Likeness:
    """Tensors within `near` of each other count as the same."""

    def __init__(self, store: Store, near: float) -> None:
        self._store, self.near = store, near
        self._samples: dict[Tensor, Array] = {}

    def distance(self, one: Value, other: Value) -> float:
        """From 0 for equal tensors to 1 for unrelated ones."""
        if one is None or other is None or not (kind := _kind(one)) or kind != _kind(other):
            return float(one is None or one != other)
        return float(_distances(self._sample(one), self._sample(other)[None])[0])

    def near_pairs(self, ones: Mapping[str, Value], others: Mapping[str, Value]) -> Iterator[tuple[str, str, float]]:
        by_kind: dict[object, list[str]] = {}
        for name, value in others.items():
            by_kind.setdefault(_kind(value), []).append(name)
        wanted = set(map(_kind, ones.values())) - {None}
        stacks = {
            kind: np.stack([self._sample(others[name]) for name in names])
            for kind, names in by_kind.items()
            if kind in wanted
        }
        for name, value in ones.items():
            if (kind := _kind(value)) in stacks:
                distances = _distances(self._sample(value), stacks[kind])
                for index in np.flatnonzero(distances <= self.near):
                    yield name, by_kind[kind][index], float(distances[index])

    def is_telling(self, value: Value) -> bool:
        """Does it hold enough different values that no other tensor is like it by chance?"""
        return bool(_kind(value)) and len(np.unique(self._sample(value))) >= _TELLING_VALUES

    def _sample(self, tensor: Value) -> Array:
        assert isinstance(tensor, Tensor)
        if tensor not in self._samples:
            flat = self._store.get(tensor).reshape(-1)
            if flat.size > _SAMPLE:
                flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLE)]
            # An attention mask of -3e38 is the same mask at float16's -65504.
            self._samples[tensor] = np.nan_to_num(flat.real.astype(np.float64).clip(-FLOAT16_MAX, FLOAT16_MAX))
        return self._samples[tensor]


def _kind(value: Value) -> object:
    if not isinstance(value, Tensor) or value.type == TensorProto.STRING or not value.size:
        return None
    return value.shape, TensorProto.FLOAT if is_float(value.type) else value.type


def _distances(one: Array, others: Array) -> Array:
    """The mean relative gap. Small values count by their size beside a typical one, and shared zeros don't count."""
    sizes = np.abs(one)
    typical = np.quantile(sizes[sizes > 0], 0.25) if sizes.any() else 0.0
    sums = np.abs(others) + sizes
    gaps = np.abs(others - one) / np.where(sums > 0, sums + typical, 1)
    distances: Array = gaps.sum(axis=1) / np.maximum(np.count_nonzero(sums, axis=1), 1)
    return distances
