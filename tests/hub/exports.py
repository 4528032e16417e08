"""Tiny models in the folders and layouts that optimum and onnxruntime-genai's builder write."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from bisect_ort.report.terminal import summary
from tests.models import parse

WORDS = ["[PAD]", "[END]", "[UNK]", *"abcdefghü"]
EMBEDDER = """g (int64[B, L] input_ids, int64[B, L] attention_mask) => (float[B, L, 8] last_hidden_state) {
    word = Gather(words, input_ids)  mixed = MatMul(word, w)  last_hidden_state = Tanh(mixed) }"""
_PAST = 'float[B, 1, P, 8] "past_key_values.0.decoder.key"'
_PRESENT = 'float[B, 1, T, 8] "present.0.decoder.key"'
_STEP = """word{0} = Gather(words, input_ids)  new{0} = Unsqueeze(word{0}, one)  {1} = Concat <axis = 2> ({2} new{0})
    before{0} = ReduceSum <keepdims = 0> ({1}, two)  source{0} = ReduceMean(encoder_hidden_states, one)
    both{0} = Add(before{0}, source{0})  state{0} = Sin(both{0})  {3} = MatMul(state{0}, head)"""
_KEY, _OLD = '"present.0.decoder.key"', '"past_key_values.0.decoder.key",'
_DECODER = "g (int64[B, L] input_ids, float[B, E, 8] encoder_hidden_states{}) => (float[B, 1, 12] logits, {}) {{ {} }}"
_BRANCH = "b () => (float[B, 1, 12] scores{0}, float[B, 1, T, 8] keys{0}, float[N, 8] once{0}) {{ {1}  once{0} = {2} }}"
# What is computed once from the encoder's result is an empty constant in later steps.
_LATER = _BRANCH.format(1, _STEP.format(1, "keys1", _OLD, "scores1"), "Constant <value = float[0, 8] {}> ()")
_FIRST = _BRANCH.format(0, _STEP.format(0, "keys0", "", "scores0"), "Squeeze(source0, one)")
_IF = f"logits, {_KEY}, once = If(use_cache_branch) <then_branch = {_LATER}, else_branch = {_FIRST}>"
TRANSLATOR = {
    "encoder_model": EMBEDDER,
    "decoder_model": _DECODER.format("", _PRESENT, _STEP.format("", _KEY, "", "logits")),
    "decoder_with_past_model": _DECODER.format(f", {_PAST}", _PRESENT, _STEP.format("", _KEY, _OLD, "logits")),
    "decoder_model_merged": _DECODER.format(
        f", {_PAST}, bool[1] use_cache_branch", f"{_PRESENT}, float[N, 8] once", _IF
    ),
}


def weights():
    random = np.random.default_rng(0)
    sizes = {"words": (12, 8), "w": (8, 8), "head": (8, 12), "wq": (8, 32), "wk": (8, 16), "out": (32, 12)}
    drawn = {name: random.normal(0, 1, size).astype(np.float32) for name, size in sizes.items()}
    return {**drawn, "one": np.int64([1]), "two": np.int64([2])}


def export(folder, models, suffix="", config=None, **changed):
    """`changed` are weights in the place of the usual ones."""
    folder.mkdir(exist_ok=True, parents=True)
    for stem, text in ({"model": models} if isinstance(models, str) else models).items():
        model = parse(text)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        for name, values in {**weights(), **changed}.items():
            if any(f"{before}{name}{after}" in text for before in "( " for after in ",)"):
                model.graph.initializer.append(numpy_helper.from_array(values, name))
        onnx.save(model, folder / f"{stem}{suffix}.onnx")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        # As it is left by the script that used it last.
        "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
        | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 0, **(config or {})}))
    return folder


def text_file(folder, *lines):
    (folder / "lines.txt").write_text("\n".join(lines) + "\n", "utf-8")
    return folder / "lines.txt"


def ids(line):
    return np.int64([[WORDS.index(word) for word in line.split()]])


def translation(folder, line, steps):
    """By a plain loop without a cache."""
    encoder, decoder = (
        onnxruntime.InferenceSession(next(folder.glob(f"{stem}*"))) for stem in ("enc", "decoder_model.")
    )
    (states,) = encoder.run(None, {"input_ids": ids(line), "attention_mask": np.ones_like(ids(line))})
    tokens = [0]
    for _ in range(steps):
        tokens.append(int(decoder.run(None, {"input_ids": [tokens], "encoder_hidden_states": states})[0].argmax()))
    return [WORDS[token] for token in tokens[1:]]


def told(diagnosis):
    return " ".join(summary(diagnosis, None).plain.split())
