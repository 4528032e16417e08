"""The sizes that a model's inputs leave open, and a feed at other sizes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.tensors.inputs.slots import Slot
from bisect_ort.tensors.store import Array, Feed, Store, Tensor, is_float

# Exporters make these names up for each input anew.
_MADE_UP = re.compile(r"|\?|None|-1|unk__\d+|s\d+|.*_dynamic_axes_\d+|.*DynamicDimension.*")
_MASK = re.compile(r"(?<![a-z])masks?(?![a-z])", re.IGNORECASE)
_FINDING = ("NonMaxSuppression", "NonZero")


@dataclass(frozen=True)
class OpenSizes:
    """`axes` has the name of each open axis, by input. The input `mask` tells real positions from padding."""

    axes: Mapping[str, Mapping[int, str]]
    batch: str | None
    mask: str | None
    # Some node lists what it finds, each with the number of its sample.
    numbers_samples: bool = False

    @classmethod
    def of(cls, graph: Graph) -> Self:
        axes = _open_axes(graph)
        names = [name for of_input in axes.values() for name in of_input.values()]
        leading = [of_input[0] for of_input in axes.values() if 0 in of_input]
        batch = next((name for name in names if "batch" in name.lower()), max(leading, key=names.count, default=None))
        numbers_samples = any(node.op_type in _FINDING for node in graph.nodes.values())
        for name, of_input in axes.items():
            has_two_axes = len(Slot(name, graph.declared[name].type).axes or ()) == 2
            if not (_MASK.search(name) and has_two_axes and of_input.get(1, batch) != batch):
                continue
            # A decoder's mask is named for its cache and its tokens together.
            lengths = [other[1] for other in axes.values() if other is not of_input and other.get(1, batch) != batch]
            if names.count(of_input[1]) == 1 and lengths:
                of_input[1] = lengths[0]
            return cls(axes, batch, name, numbers_samples)
        return cls(axes, batch, None, numbers_samples)

    def holders(self, feed: Feed) -> dict[str, tuple[str, int]]:
        """For each size, the first input and axis that has it."""
        found: dict[str, tuple[str, int]] = {}
        for name, of_input in self.axes.items():
            for axis, size in of_input.items():
                if isinstance(feed.get(name), Tensor):
                    found.setdefault(size, (name, axis))
        return found

    def sizes(self, feed: Feed) -> dict[str, int]:
        return {size: shape_of(feed, name)[axis] for size, (name, axis) in self.holders(feed).items()}

    def real(self, store: Store, feed: Feed) -> Array:
        """A row for each sample, true at its real positions. Without a mask, a row has one position."""
        sizes = self.sizes(feed)
        samples, mask = sizes.get(self.batch or "", 1), feed.get(self.mask or "")
        if self.mask and isinstance(mask, Tensor) and mask.shape == (samples, sizes[self.axes[self.mask][1]]):
            values = store.get(mask)
            if np.isin(values, (0, 1)).all():
                return np.asarray(values == self._mark_of_real)
        return np.ones((samples, 1), bool)

    def masks_that_stay(self, store: Store, feed: Feed) -> Iterator[str]:
        """The inputs that seem to mark padding which a sample alone still has."""
        for name, value in feed.items():
            if not (_MASK.search(name) and isinstance(value, Tensor)):
                continue
            is_taken_off = name == self.mask and not self.real(store, feed).all()
            is_image = len(value.shape) > 2 and is_float(value.type)
            if not (is_taken_off or is_image) and len(np.unique(store.get(value))) > 1:
                yield name

    def sample(self, store: Store, feed: Feed, row: int, real: Array | None = None) -> Feed:
        """With only its `real` positions, if those are given."""
        picks = {self.batch or "": np.array([row])}
        if self.mask and real is not None and not real.all():
            picks[self.axes[self.mask][1]] = np.flatnonzero(real)
        return self._picked(store, feed, picks)

    def resized(self, store: Store, feed: Feed, sizes: Mapping[str, int]) -> Feed:
        """Cropped or repeated. The positions that a longer feed gains are its only padding."""
        before = self.sizes(feed)
        picks = {name: np.arange(size) % before[name] for name, size in sizes.items() if before[name]}
        resized = dict(self._picked(store, feed, picks))
        mask = resized.get(self.mask or "")
        if self.mask and isinstance(mask, Tensor):
            is_real = np.arange(mask.shape[1]) < shape_of(feed, self.mask)[1]
            resized[self.mask] = store.put(
                np.broadcast_to(is_real == self._mark_of_real, mask.shape).astype(mask.dtype)
            )
        return resized

    def varied(self, store: Store, feed: Feed) -> Feed:
        """Each sample is shifted by its number along its last axis, since copies would hide that they are mixed."""
        varied = dict(feed)
        for name, of_input in self.axes.items():
            value, is_batch = feed.get(name), of_input.get(0, "") == self.batch and name != self.mask
            if is_batch and isinstance(value, Tensor) and value.shape[1:] and value.size:
                rows = [np.roll(sample, row, -1) for row, sample in enumerate(store.get(value))]
                varied[name] = store.put(np.stack(rows))
        return varied

    @property
    def _mark_of_real(self) -> bool:
        return "padding" not in (self.mask or "").lower()

    def _picked(self, store: Store, feed: Feed, picks: Mapping[str, Array]) -> Feed:
        sizes, picked = self.sizes(feed), dict(feed)
        for name, of_input in self.axes.items():
            for axis, size in of_input.items():
                value = picked.get(name)
                if isinstance(value, Tensor) and size in picks and value.shape[axis] == sizes[size]:
                    picked[name] = store.put(store.get(value).take(picks[size], axis))
        return picked


def shape_of(values: Feed, name: str) -> tuple[int, ...]:
    """Empty if it is no tensor."""
    value = values.get(name)
    return value.shape if isinstance(value, Tensor) else ()


def in_words(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _open_axes(graph: Graph) -> dict[str, dict[int, str]]:
    """An axis without a name of its own goes by that of an earlier input's axis in the same place."""
    declared = {name: Slot(name, graph.declared[name].type).axes or () for name in graph.inputs}
    all_names = [size for sizes in declared.values() for size in sizes]
    axes: dict[str, dict[int, str]] = {name: {} for name in declared}
    first_at: dict[int, str] = {}
    for name, sizes in declared.items():
        for axis, size in enumerate(sizes):
            if isinstance(size, int):
                continue
            is_shared = size[-1:].isdigit() and size != "-1" and all_names.count(size) > 1
            if _MADE_UP.fullmatch(size) and not is_shared:
                size = first_at.get(axis, f"axis {axis}")
            axes[name][axis] = size
            first_at.setdefault(axis, size)
    return axes
