"""The models that run once before a decoder's loop: its encoder, and the decoder that fills its cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.graph.weights import file_of
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, converted
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import hub
from bisect_ort.tensors.inputs.decoder import Decoder
from bisect_ort.tensors.store import Feed, Store, Tensor

STATES = "encoder_hidden_states"
T = TypeVar("T")


def prompts_after(
    files: Sequence[Path], feeds: Sequence[Feed], decoder: Decoder, target: Target, store: Store
) -> tuple[Feed, ...]:
    """What the `decoder` is given, once each of the `feeds` of the first file has gone through them all."""
    for file in files:
        model = LoadedModel.of(read_model(file), store)
        if hub.role_of(file) == "encoder":
            results = _run(model, feeds, target, store)
            feeds = [_after_encoder(*pair, file, store) for pair in zip(feeds, results, strict=True)]
        else:
            first = Decoder.of(model.source.graph, file, store)
            feeds = [first.first(_taken_by(first, feed)) for feed in feeds]
            results = _run(model, feeds, target, store)
            feeds = [_after_first_step(decoder, *pair) for pair in zip(feeds, results, strict=True)]
    return tuple(_taken_by(decoder, feed) for feed in feeds)


def states_among(outputs: Mapping[str, T]) -> T:
    """The output of an encoder that its decoder takes."""
    return outputs.get("last_hidden_state", next(iter(outputs.values())))


def _after_encoder(feed: Feed, outputs: Feed, file: Path, store: Store) -> Feed:
    states = states_among(outputs)
    start = np.full((states.shape[0] if isinstance(states, Tensor) else 1, 1), hub.start_token(file))
    prompt = {"input_ids": store.put(start), STATES: states}
    if "attention_mask" in feed:
        prompt["encoder_attention_mask"] = feed["attention_mask"]
    return prompt


def _after_first_step(decoder: Decoder, feed: Feed, outputs: Feed) -> Feed:
    cache = {name: outputs[hub.present_of(name)] for name in decoder.slots if hub.present_of(name) in outputs}
    return {**decoder.after(feed, outputs), **cache}


def _taken_by(decoder: Decoder, feed: Feed) -> Feed:
    slots = (slot for slot in decoder.slots.values() if slot.name in feed)
    return {slot.name: converted(decoder.store, feed[slot.name], slot.element_type) for slot in slots}


def _run(model: LoadedModel, feeds: Sequence[Feed], target: Target, store: Store) -> list[Feed]:
    graph, runner = model.graph, target.runner
    file = file_of(graph, store)
    failure, results = runner.load(file, target.settings), []
    for feed in feeds:
        fitted = {
            name: converted(store, feed[name], graph.declared_type(name)) for name in graph.inputs if name in feed
        }
        result = failure or runner.run(fitted)
        if isinstance(result, Failure):
            sentence = "{name} runs before the decoder, and fails on {it}: {message}\nExamine that file first."
            raise BisectError(Note(sentence, name=model.name, it=target.runtime.label, message=result.quoted))
        results.append(result)
    runner.unload()
    return results
