"""The inputs of a decoder in each step, in the layouts of optimum, transformers.js and onnxruntime-genai's builder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import hub
from bisect_ort.tensors.inputs.gather import Generation, Inputs
from bisect_ort.tensors.inputs.slots import Slot, input_slots, listed, main_slots
from bisect_ort.tensors.store import Array, Feed, Store, Tensor

SCORES, ATTENTION = "logits", "GroupQueryAttention"
_POSITIONS, _CACHE_POSITION, _BRANCH, _TYPES = "position_ids", "cache_position", "use_cache_branch", "token_type_ids"
# Of how many of the last positions the model gives scores.
_KEPT = ("num_logits_to_keep", "logits_to_keep")
_OTHERWISE = "For another layout, record your own script with `bisect-ort record`."


def prompt_name(graph: onnx.GraphProto) -> str:
    slots = input_slots(graph)
    for name in ("decoder_input_ids", "input_ids"):
        if name in slots:
            return name
    raise BisectError(
        f"--generate fills input_ids, and the model takes: {listed(main_slots(slots.values()))}. {_OTHERWISE}"
    )


def with_generation(prompts: Inputs, steps: int, decoder: "Decoder", shares_buffer: bool) -> Inputs:
    """Each prompt is made a whole first feed, and the others follow from it."""
    if SCORES not in decoder.outputs:
        outputs = listed(decoder.outputs)
        raise BisectError(f"--generate picks tokens by {SCORES}, and the model gives: {outputs}. {_OTHERWISE}")
    links = []
    for step in range(steps):
        # The keys and values of the encoder are computed once.
        links.append({name: (0 if ".encoder." in name else step, output) for name, output in decoder.cache.items()})
    firsts = tuple(decoder.first(prompt, steps if shares_buffer else None) for prompt in prompts.feeds)
    generation = Generation(firsts, decoder.after)
    return replace(prompts, feeds=firsts[:1], links=({}, *links), generation=generation, samples=())


@dataclass(frozen=True)
class Decoder:
    """`tokens` is the name of an input, and `cache` has the output that feeds each of some others.

    `windows` are the sizes of the caches that hold only the latest positions.
    """

    slots: Mapping[str, Slot]
    outputs: Sequence[str]
    store: Store
    tokens: str
    cache: Mapping[str, str]
    windows: Mapping[str, int]
    head_size: int | None

    @classmethod
    def of(cls, graph: onnx.GraphProto, model: Path, store: Store, pairs: Mapping[str, str] | None = None) -> "Decoder":
        """`pairs` are more outputs to feed back, by input."""
        slots, outputs = input_slots(graph), [value.name for value in graph.output]
        cache = {name: hub.present_of(name) for name in slots if "past" in name and hub.present_of(name) in outputs}
        cache |= pairs or {}
        return cls(slots, outputs, store, prompt_name(graph), cache, _windows_in(graph), hub.head_size(model))

    @property
    def mask(self) -> str:
        return self.tokens.replace("input_ids", "attention_mask")

    def first(self, given: Feed, room: int | None = None, scored: int = 1) -> Feed:
        """With `room`, each cache is a buffer that takes so many tokens after the prompt.

        A model that lets one choose gives the scores of the last `scored` positions, or for 0 of all.
        """
        tokens = given.get(self.tokens)
        if not isinstance(tokens, Tensor) or len(tokens.shape) != 2 or not tokens.size:
            raise BisectError(f"--generate needs at least one token as {self.tokens}, in the shape [batch, length].")
        (batch, length), past = tokens.shape, self._past_length(given) if room is None else 0
        mask = self._array(given, self.mask) if self.mask in given else np.ones((batch, past + length), int)
        positions = np.maximum(mask.cumsum(-1)[:, -length:] - 1, 0)
        # Qwen counts time, height and width, which are the same for text.
        if _POSITIONS in self.slots and len(axes := self.slots[_POSITIONS].axes or ()) == 3:
            positions = np.stack([positions] * (axes[0] if isinstance(axes[0], int) else 3))
        known = {
            self.mask: mask,
            _POSITIONS: positions,
            _CACHE_POSITION: np.arange(past, past + length),
            _TYPES: np.zeros(tokens.shape),
            _BRANCH: np.array([past > 0]),
        }
        for name in self.slots.keys() & _KEPT:
            known[name] = np.full([1] * len(self.slots[name].axes or ()), scored)
        for name in self.cache:
            shape = self._first_shape(name, batch, 0 if room is None else mask.shape[-1] + room)
            if shape is not None:
                known[name] = np.zeros(shape)
        feed = {**self.fitted(known), **given}
        missing = [slot for slot in self.slots.values() if slot.required and slot.name not in feed]
        if missing:
            raise BisectError(
                f"The tokens alone can't fill {listed(missing, 3)}. Give it with the token ids as --input. {_OTHERWISE}"
            )
        return feed

    def after(self, feed: Feed, outputs: Feed) -> Feed:
        """An input that it does not know stays as it is."""
        picked = picked_tokens(self.store, outputs)[:, None]

        def grown(name: str, new: Array) -> Array:
            return new if self.cache else np.concatenate([self._array(feed, name), new], -1)

        known = {self.tokens: grown(self.tokens, picked), _BRANCH: np.array([True])}
        if self.mask in feed:
            known[self.mask] = np.concatenate([self._array(feed, self.mask), np.ones_like(picked)], -1)
        for name in feed.keys() & {_POSITIONS, _CACHE_POSITION}:
            known[name] = grown(name, self._array(feed, name)[..., -1:] + 1)
        if _TYPES in feed:
            known[_TYPES] = grown(_TYPES, self._array(feed, _TYPES)[..., -1:])
        return {name: value for name, value in feed.items() if name not in self.cache} | self.fitted(known)

    def fitted(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        """Those that the model takes, in its types."""
        types = {name: self.slots[name].element_type for name in arrays if name in self.slots}
        return {
            name: self.store.put(arrays[name].astype(helper.tensor_dtype_to_np_dtype(kind)))
            for name, kind in types.items()
        }

    def _past_length(self, given: Feed) -> int:
        """Only keys and values that grow tell how many tokens came before."""
        for name in self.cache:
            value = given.get(name)
            grows = ".encoder." not in name and name not in self.windows and not _is_state(self.slots[name])
            if grows and isinstance(value, Tensor) and len(value.shape) > 2:
                return value.shape[-2]
        return 0

    def _first_shape(self, name: str, batch: int, length: int) -> tuple[int, ...] | None:
        """Of a state, or of keys or values as [batch, heads, length, size] or both as one. None for another layout."""
        axes = list(self.slots[name].axes or ())
        if _is_state(self.slots[name]):
            return tuple(size if isinstance(size, int) else batch for size in axes)
        if len(axes) not in (4, 5) or isinstance(axes[-2], int):
            return None
        size = axes[-1] if isinstance(axes[-1], int) else self.head_size
        sizes = [*axes[:-4], batch, axes[-3], self.windows.get(name, length), size]
        known = [size for size in sizes if isinstance(size, int)]
        return tuple(known) if len(known) == len(sizes) else None

    def _array(self, values: Feed, name: str) -> Array:
        tensor = values[name]
        assert isinstance(tensor, Tensor)
        return self.store.get(tensor)


def picked_tokens(store: Store, outputs: Feed) -> Array:
    """For each text of the batch, the token that scores highest at the last position."""
    scores = outputs[SCORES]
    assert isinstance(scores, Tensor)
    return np.asarray(last_scores(store, scores).argmax(-1))


def last_scores(store: Store, scores: Tensor) -> Array:
    batch = scores.shape[0] if len(scores.shape) > 1 else 1
    return store.get(scores).reshape(batch, -1, scores.shape[-1])[:, -1]


def _is_state(slot: Slot) -> bool:
    """That of a convolution or a recurrence. It starts as zeros, and all its sizes are fixed but that of the batch."""
    open_axes = [axis for axis in slot.axes or () if not isinstance(axis, int)]
    is_named_so = any(word in slot.name for word in ("conv", "recurrent", "ssm"))
    return bool(slot.axes) and len(open_axes) <= 1 and is_named_so


def _windows_in(graph: onnx.GraphProto) -> dict[str, int]:
    windows: dict[str, int] = {}
    for node in graph.node:
        numbers = {each.name: each.i for each in node.attribute}
        if node.op_type == ATTENTION and numbers.get("sliding_window_cache"):
            past_key_and_value = node.input[3:5]
            windows |= dict.fromkeys(past_key_and_value, max(numbers.get("local_window_size", 0), 0))
    return windows
