"""Fetch or export models for sweep_models.py, each as FOLDER/NAME/model.onnx and run0.npz. Runs beside torch."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download


class Traced(torch.nn.Module):
    """A model behind a function that takes and returns plain tensors."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors):
        return self.call(*tensors)


def export(model, call, feed, outputs, folder, **axes):
    names = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": axes}
    traced = Traced(model, call).eval()
    torch.onnx.export(traced, tuple(feed.values()), folder / "model.onnx", dynamo=False, opset_version=17, **names)
    return {name: tensor.numpy() for name, tensor in feed.items()}


def minilm(folder):
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), folder / "model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding(length=16)
    ids = np.array([text.ids for text in tokenizer.encode_batch(["The ferry leaves at noon.", "Is it late?"])])
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def piper(folder, noise=(0.667, 0.8)):
    voice = hf_hub_download("rhasspy/piper-voices", file := "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    shutil.copyfile(voice, folder / "model.onnx")
    known = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{file}.json")).read_bytes())["phoneme_id_map"]
    ids = [number for phoneme in "^_h_ə_l_o_ʊ_$" for number in known[phoneme]]
    scales = np.float32([noise[0], 1, noise[1]])
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def resnet(folder):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return export(model, model, {"image": torch.randn(1, 3, 96, 96)}, ["logits"], folder, image={0: "batch"})


def distilgpt2(folder):
    """Two more tokens, after a prompt that is in the cache."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager").eval()
    ids = AutoTokenizer.from_pretrained(name)("The ferry leaves the harbour at", return_tensors="pt").input_ids

    def flat(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def step(ids, mask, positions, *past):
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *flat(result.past_key_values)

    past = flat(model(ids[:, :-2], use_cache=True).past_key_values)
    parts = [f"{layer}.{kind}" for layer in range(len(past) // 2) for kind in ("key", "value")]
    positions = torch.arange(ids.shape[1])[None, -2:]
    feed = {"input_ids": ids[:, -2:], "attention_mask": torch.ones_like(ids), "position_ids": positions}
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "all"}, "position_ids": {1: "new"}}
    feed |= {f"past.{part}": tensor for part, tensor in zip(parts, past, strict=True)}
    axes |= {f"past.{part}": {2: "past"} for part in parts}
    return export(model, step, feed, ["logits", *(f"present.{part}" for part in parts)], folder, **axes)


def whisper(folder):
    """The encoder and the decoder as one graph, on a second of a rising tone."""
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    name = "openai/whisper-tiny"
    model = WhisperForConditionalGeneration.from_pretrained(name, attn_implementation="eager")
    tone = np.sin(2 * np.pi * 400 * np.linspace(1, 2, 16000) ** 2) / 4
    features = WhisperFeatureExtractor.from_pretrained(name)(tone, sampling_rate=16000, return_tensors="pt")
    feed = {"features": features.input_features, "ids": torch.tensor([[50258, 50259, 50359, 50363]])}

    def call(features, ids):
        return model(features, decoder_input_ids=ids, decoder_attention_mask=ids > 0, use_cache=False).logits

    return export(model, call, feed, ["logits"], folder, ids={1: "tokens"})


MODELS = {
    "minilm": minilm,
    "piper": piper,
    "piper-without-noise": lambda folder: piper(folder, (0, 0)),
    "resnet18": resnet,
    "distilgpt2": distilgpt2,
    "whisper-tiny": whisper,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in sys.argv[2:]:
        torch.manual_seed(0)
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        np.savez(folder / "run0.npz", **MODELS[name](folder))
