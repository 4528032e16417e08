"""The backend for a model of `transformers`, behind the inputs and outputs that its export has."""

from __future__ import annotations

import importlib
import inspect
import json
import re
from typing import Any

import torch
import transformers

from . import torch_module
from .files import Files

_CACHE = re.compile(r"(?:past_key_values|present)\.(\d+)\.(?:(decoder|encoder)\.)?(key|value)")
_OF_SENTENCES = {"sentence_embedding", "token_embeddings"}


class Backend(torch_module.Backend):
    """`edges` is JSON: the names of the export's `inputs`, the types of its `outputs`, and the shape of `logits`."""

    def __init__(self, folder: str, name: str, edges: str) -> None:
        declared = json.loads(edges)
        inputs, outputs = declared["inputs"], declared["outputs"]
        others = [each for each in inputs if each.startswith("past") and not _CACHE.fullmatch(each)]
        if others:
            raise ValueError(f"only keys and values can be its cache, and the export takes {others[0]}")
        transformers.logging.set_verbosity_error()
        if _OF_SENTENCES.intersection(outputs):
            library = importlib.import_module("sentence_transformers")
            model = library.SentenceTransformer(name, device="cpu", trust_remote_code=False).float()
        else:
            model = _load(name, inputs, outputs, declared["logits"])
        self.files = Files(folder)
        self.root = _AsExported(model, outputs).eval().requires_grad_(False)
        self.modules = dict(model.named_modules())


def _load(name: str, inputs: list[str], outputs: dict[str, str], shape: list[Any]) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    release = tuple(int(number) for number in re.findall(r"\d+", transformers.__version__)[:2])
    in_float32 = {"dtype" if release >= (4, 56) else "torch_dtype": torch.float32}
    model, loading = _class_for(config, outputs, shape).from_pretrained(
        name, trust_remote_code=False, attn_implementation="eager", output_loading_info=True, **in_float32
    )
    # What the checkpoint lacks gets random weights, and the export would be blamed for those.
    missing = sorted(key for key in loading["missing_keys"] if "pooler_output" in outputs or "pooler" not in key)
    if missing:
        raise ValueError(f"the export needs a {type(model).__name__}, and the checkpoint has no {missing[0]}")
    is_encoder = config.is_encoder_decoder and not _has_decoder(inputs)
    return model.get_encoder() if is_encoder else model


def _has_decoder(inputs: list[str]) -> bool:
    """Is it one that follows an encoder?"""
    return any(name in ("decoder_input_ids", "encoder_hidden_states") or ".encoder." in name for name in inputs)


def _class_for(config: Any, outputs: dict[str, str], shape: list[Any]) -> Any:
    """The checkpoint's own class where that has one head, and else the one that gives such outputs."""
    if not any(name.endswith(("logits", "_embeds")) for name in outputs):
        return transformers.AutoModel
    own = (config.architectures or [""])[0]
    if re.search("For|Head|With", own) and "PreTraining" not in own and hasattr(transformers, own):
        return getattr(transformers, own)
    if "start_logits" in outputs:
        return transformers.AutoModelForQuestionAnswering
    if "logits" not in outputs:
        return transformers.AutoModel
    if config.is_encoder_decoder and len(shape) == 3:
        return transformers.AutoModelForSeq2SeqLM
    if len(shape) == 2:
        return transformers.AutoModelForSequenceClassification
    if shape[-1:] == [config.num_labels]:
        return transformers.AutoModelForTokenClassification
    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not any(map(_CACHE.fullmatch, outputs))
    return transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM


class _AsExported(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, outputs: dict[str, str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, **inputs: Any) -> dict[str, Any]:
        inputs = {name: each.float() if each.is_floating_point() else each for name, each in inputs.items()}
        results = self.model(inputs) if _OF_SENTENCES.intersection(self.outputs) else self._results(inputs)
        lacking = [name for name in self.outputs if name not in results]
        if lacking:
            raise ValueError(f"{type(self.model).__name__} gives {', '.join(results)}, and no {lacking[0]}")
        return {
            name: results[name].half() if kind == "float16" else results[name] for name, kind in self.outputs.items()
        }

    def _results(self, inputs: dict[str, Any]) -> dict[str, Any]:
        branch = inputs.pop("use_cache_branch", None)
        pasts = {name: inputs.pop(name) for name in list(inputs) if _CACHE.fullmatch(name)}
        if branch is not None and not branch.item():
            pasts = {}
        is_seq2seq = _has_decoder([*inputs, *pasts])
        if is_seq2seq and "decoder_input_ids" not in inputs:
            inputs = _for_the_decoder(inputs, pasts, self.model.config)
        # Releases differ in what they call some parameters.
        parameters = inspect.signature(self.model.forward).parameters
        for name in {"num_logits_to_keep", "logits_to_keep"}.intersection(inputs):
            inputs["logits_to_keep" if "logits_to_keep" in parameters else "num_logits_to_keep"] = int(inputs.pop(name))
        cache = "cache" if "cache" in parameters else "past_key_values"
        if pasts or any(map(_CACHE.fullmatch, self.outputs)):
            inputs.update({"use_cache": True, cache: self._cache(pasts, is_seq2seq)})
        results = dict(self.model(**inputs, return_dict=True))
        presents = _presents(results.pop(cache, ()), is_seq2seq)
        if branch is not None and branch.item():
            # A merged decoder computes the encoder's keys and values once, and later returns empty ones.
            presents.update({name: each[:0, :, :1] for name, each in presents.items() if ".encoder." in name})
        return {**results, **presents}

    def _cache(self, pasts: dict[str, Any], is_seq2seq: bool) -> Any:
        own, of_encoder = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(pasts)):
            for part, cache in (("", own), ("decoder.", own), ("encoder.", of_encoder)):
                key, value = (pasts.get(f"past_key_values.{layer}.{part}{kind}") for kind in ("key", "value"))
                if key is not None and key.numel():
                    cache.update(key, value, layer)
        cache = transformers.EncoderDecoderCache(own, of_encoder) if is_seq2seq else own
        # Some models of release 4 still take tuples.
        return cache if getattr(self.model, "_supports_cache_class", True) else cache.to_legacy_cache() or None


def _for_the_decoder(inputs: dict[str, Any], pasts: dict[str, Any], config: Any) -> dict[str, Any]:
    """Its file calls the decoder's tokens input_ids. With a cache, only the length of the encoder's result counts."""
    names = {"input_ids": "decoder_input_ids", "attention_mask": "decoder_attention_mask"}
    names["encoder_attention_mask"] = "attention_mask"
    renamed = {names.get(name, name): tensor for name, tensor in inputs.items()}
    states = renamed.pop("encoder_hidden_states", None)
    if states is None:
        batch, _, length, _ = pasts["past_key_values.0.encoder.key"].shape
        states = torch.zeros(batch, length, config.hidden_size)
    return {**renamed, "encoder_outputs": transformers.modeling_outputs.BaseModelOutput(last_hidden_state=states)}


def _presents(cache: Any, is_seq2seq: bool) -> dict[str, Any]:
    if hasattr(cache, "cross_attention_cache"):
        cache = [(*own[:2], *other[:2]) for own, other in zip(cache.self_attention_cache, cache.cross_attention_cache)]
    parts = ("decoder.key", "decoder.value", "encoder.key", "encoder.value") if is_seq2seq else ("key", "value")
    presents = {}
    for layer, tensors in enumerate(cache):
        presents.update({f"present.{layer}.{part}": tensor for part, tensor in zip(parts, tensors)})
    return presents
