"""Lines of text as a model's inputs, through its own tokenizer."""

import contextlib
import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import hub
from bisect_ort.tensors.inputs.decoder import Decoder
from bisect_ort.tensors.inputs.foreign import check_readable
from bisect_ort.tensors.inputs.formats import read_json
from bisect_ort.tensors.inputs.gather import Inputs
from bisect_ort.tensors.inputs.slots import input_slots, listed, main_slots
from bisect_ort.tensors.store import Feed, Store

_TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class Sentences:
    """The lines of a file as tokens, by their numbers in it."""

    encodings: Mapping[int, Any]
    notes: tuple[str, ...]
    model: Path
    graph: onnx.GraphProto
    store: Store

    def as_samples(self) -> Inputs:
        """Each line alone, without padding."""
        feeds = tuple(self.batch([number]) for number in self.encodings)
        names = tuple(f"line {number}" for number in self.encodings)
        return Inputs(feeds, names, self.notes, samples=names)

    def as_batches(self) -> Inputs:
        """All lines as one padded batch. A model that takes one at a time gets each, padded to the longest."""
        slots, lengths = input_slots(self.graph), {len(each.ids) for each in self.encodings.values()}
        axes = slots["input_ids"].axes or ("",)
        if "attention_mask" not in slots and len(lengths) > 1 and not isinstance(axes[-1], int):
            raise BisectError(
                f"{self.model.name} takes no attention_mask, so the padding of a batch can't be taken off again. "
                "Give lines with the same number of tokens."
            )
        if axes[0] == 1:
            feeds = tuple(self.batch([number], max(lengths)) for number in self.encodings)
            return replace(self.as_samples(), feeds=feeds)
        return Inputs((self.batch(list(self.encodings)),), ("all lines",), self.notes)

    def batch(self, numbers: Sequence[int], least_length: int = 0) -> Feed:
        """The tokenizer's part of a feed for these lines, padded on the right."""
        rows, slots = [self.encodings[number] for number in numbers], input_slots(self.graph)
        length = max(least_length, *(len(row.ids) for row in rows))
        # A model of one length takes them padded to it.
        axes = slots["input_ids"].axes or ("",)
        if isinstance(axes[-1], int):
            length = max(length, axes[-1])

        def padded(field: str, filler: int = 0) -> Any:
            values = [list(getattr(row, field)) for row in rows]
            return np.array([each + [filler] * (length - len(each)) for each in values])

        arrays = {
            "input_ids": padded("ids", hub.pad_token(self.model)),
            "attention_mask": padded("attention_mask"),
            "token_type_ids": padded("type_ids"),
        }
        return Decoder.of(self.graph, self.model, self.store).fitted(arrays)


def read_text(file: Path, model: Path, graph: onnx.GraphProto, store: Store) -> Sentences:
    slots = input_slots(graph)
    if "input_ids" not in slots:
        raise BisectError(f"--text fills input_ids, and {model.name} takes: {listed(main_slots(slots.values()))}.")
    lines, notes = _lines_of(file), []
    texts: list[str | tuple[str, ...]] = list(lines.values())
    if _takes_pairs(graph) and any("\t" in line for line in lines.values()):
        texts = [tuple(line.split("\t", 1)) if "\t" in line else line for line in lines.values()]
        notes.append("A line with a tab was read as a pair of texts.")
    most = hub.most_tokens(model)
    encodings = dict(zip(lines, _tokenizer_of(model, most).encode_batch(texts), strict=True))
    empty = [number for number, each in encodings.items() if not len(each.ids)]
    if empty:
        raise BisectError(f"The tokenizer makes no token of line {empty[0]} of {file}. Remove that line.")
    full = [number for number, each in encodings.items() if len(each.ids) == most]
    if full:
        notes.append(f"These lines reach the tokenizer's model_max_length, and were cut there: {listed(full)}.")
    return Sentences(encodings, tuple(notes), model, graph, store)


def text_of_tokens(model: Path) -> Callable[[Sequence[int]], str]:
    """It gives no text where there is no tokenizer."""
    with contextlib.suppress(BisectError):
        decode = _tokenizer_of(model, None).decode
        return lambda ids: str(decode(list(ids), skip_special_tokens=False))
    return lambda ids: ""


def _lines_of(file: Path) -> dict[int, str]:
    head = check_readable(file)
    try:
        text = file.read_text(json.detect_encoding(head))
    except UnicodeError:
        raise BisectError(f"{file} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not lines:
        raise BisectError(f"{file} holds only blank lines. Write a sentence on each line.")
    return lines


def _takes_pairs(graph: onnx.GraphProto) -> bool:
    """A cross-encoder gives a row of scores for a sample, and a model that answers questions one for each end."""
    return any(each.name.endswith("logits") and len(each.type.tensor_type.shape.dim) == 2 for each in graph.output)


def _tokenizer_of(model: Path, most: int | None) -> Any:
    file = hub.beside(model, _TOKENIZER)
    if file is None:
        raise BisectError(f"--text needs the model's {_TOKENIZER}, in the folder of {model} or the one above.")
    try:
        tokenizers = importlib.import_module("tokenizers")
    except ImportError:
        raise BisectError("--text needs the extra `text`, or `pip install tokenizers`.") from None
    settings: Any = read_json(file)
    # The file keeps the padding and the cut of whoever used it last, and transformers sets both anew.
    cut = most and {"max_length": most, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": cut}))
        # From release 1 on, it works only once it is compiled.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # It raises plain exceptions.
        raise BisectError(f"{file} is no tokenizer that can be read: {error}. Download it again.") from error
