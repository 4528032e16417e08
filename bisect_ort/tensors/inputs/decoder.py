"""The inputs of a decoder in each step, in the layouts of optimum and of onnxruntime-genai's builder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.formats import read_json
from bisect_ort.tensors.inputs.gather import Inputs
from bisect_ort.tensors.inputs.slots import Slot, input_slots, listed, main_slots
from bisect_ort.tensors.store import Array, Feed, Store, Tensor

SCORES = "logits"
_POSITIONS, _CACHE_POSITION, _BRANCH = "position_ids", "cache_position", "use_cache_branch"
_OTHERWISE = "For another layout, record your own script with `bisect-ort record`."


def prompt_name(graph: onnx.GraphProto) -> str:
    slots = input_slots(graph)
    for name in ("decoder_input_ids", "input_ids"):
        if name in slots:
            return name
    raise BisectError(
        f"--generate fills input_ids, and the model takes: {listed(main_slots(slots.values()))}. {_OTHERWISE}"
    )


def with_generation(
    prompt: Inputs, steps: int, pairs: Mapping[str, str], graph: onnx.GraphProto, model: Path, store: Store
) -> Inputs:
    """`pairs` are more outputs to feed back, by input. The first feed is made whole, and the others follow from it."""
    if len(prompt.feeds) > 1:
        raise BisectError(f"--generate starts from one prompt, and --input holds {len(prompt.feeds)} runs. Give one.")
    slots, outputs = input_slots(graph), [value.name for value in graph.output]
    name = prompt_name(graph)
    tokens = prompt.feeds[0][name]
    if not isinstance(tokens, Tensor) or len(tokens.shape) != 2 or not tokens.size:
        raise BisectError(f"--generate needs at least one token as {name}, in the shape [batch, length].")
    if SCORES not in outputs:
        raise BisectError(f"--generate picks tokens by {SCORES}, and the model gives: {listed(outputs)}. {_OTHERWISE}")
    presents = {name: re.sub("past_key_values|past", "present", name, count=1) for name in slots if "past" in name}
    cache = {name: output for name, output in presents.items() if output in outputs} | dict(pairs)
    decoder = _Decoder(slots, store, name, name.replace("input_ids", "attention_mask"), tuple(cache))
    # The keys and values of the encoder are computed once.
    links = (
        {name: (0 if ".encoder." in name else step, output) for name, output in cache.items()} for step in range(steps)
    )
    return replace(
        prompt,
        feeds=(decoder.first(prompt.feeds[0], _head_size(model)),),
        sources=(*prompt.sources, *["generated"] * steps),
        links=({}, *links),
        follow=decoder.after,
    )


@dataclass(frozen=True)
class _Decoder:
    """`tokens`, `mask` and `cache` are names of inputs."""

    slots: Mapping[str, Slot]
    store: Store
    tokens: str
    mask: str
    cache: tuple[str, ...]

    def first(self, given: Feed, head_size: int | None) -> Feed:
        batch, length = self._array(given, self.tokens).shape
        own_cache = (given.get(name) for name in self.cache if ".encoder." not in name)
        past = next((each.shape[-2] for each in own_cache if isinstance(each, Tensor) and len(each.shape) > 2), 0)
        mask = self._array(given, self.mask) if self.mask in given else np.ones((batch, past + length), int)
        known = {
            self.mask: mask,
            _POSITIONS: np.maximum(mask.cumsum(-1)[:, -length:] - 1, 0),
            _CACHE_POSITION: np.arange(past, past + length),
            _BRANCH: np.array([past > 0]),
        }
        for name in self.cache:
            if (shape := _empty_cache(self.slots[name], batch, head_size)) is not None:
                known[name] = np.zeros(shape)
        feed = {**self._fitted(known), **given}
        if missing := [slot for slot in self.slots.values() if slot.required and slot.name not in feed]:
            raise BisectError(f"--generate can't fill {listed(missing, 3)}. Add it to --input. {_OTHERWISE}")
        return feed

    def after(self, feed: Feed, outputs: Feed) -> Feed:
        """An input that it does not know stays as it is."""
        tokens, scores = self._array(feed, self.tokens), self._array(outputs, SCORES)
        picked = scores.reshape(len(tokens), -1, scores.shape[-1])[:, -1:].argmax(-1)

        def grown(name: str, new: Array) -> Array:
            return new if self.cache else np.concatenate([self._array(feed, name), new], -1)

        known = {self.tokens: grown(self.tokens, picked), _BRANCH: np.array([True])}
        if self.mask in feed:
            known[self.mask] = np.concatenate([self._array(feed, self.mask), np.ones_like(picked)], -1)
        for name in feed.keys() & {_POSITIONS, _CACHE_POSITION}:
            known[name] = grown(name, self._array(feed, name)[..., -1:] + 1)
        return {name: value for name, value in feed.items() if name not in self.cache} | self._fitted(known)

    def _array(self, values: Feed, name: str) -> Array:
        tensor = values[name]
        assert isinstance(tensor, Tensor)
        return self.store.get(tensor)

    def _fitted(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        """Those that the model takes, in its types."""
        types = {name: self.slots[name].element_type for name in arrays if name in self.slots}
        return {
            name: self.store.put(arrays[name].astype(helper.tensor_dtype_to_np_dtype(kind)))
            for name, kind in types.items()
        }


def _empty_cache(slot: Slot, batch: int, head_size: int | None) -> tuple[int, ...] | None:
    """For keys or values as [batch, heads, length, size], or both as one tensor. None for any other layout."""
    axes = list(slot.axes or ())
    if len(axes) not in (4, 5) or isinstance(axes[-2], int):
        return None
    sizes = [*axes[:-4], batch, axes[-3], 0, axes[-1] if isinstance(axes[-1], int) else head_size]
    known = [size for size in sizes if isinstance(size, int)]
    return tuple(known) if len(known) == len(sizes) else None


def _head_size(model: Path) -> int | None:
    """genai's builder may leave it open in the model."""
    file = model.with_name("genai_config.json")
    match read_json(file) if file.is_file() else None:
        case {"model": {"decoder": {"head_size": int(size) | float(size)}}} if size % 1 == 0:
            return int(size)
        case {"model": {"decoder": {"head_size": other}}}:
            raise BisectError(f"{file} gives the head_size {other!r:.40}. Write a whole number there, without quotes.")
    return None
