"""Is the ranking of a quantized model's regions better than chance? Needs huggingface_hub.

Restores the top entries, and as many drawn at random from the quantized ones, and prints the error of the outputs.
"""

import json
import random
import statistics
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from bisect_ort.api.context import set_up
from bisect_ort.api.job import Job
from bisect_ort.kinds.rewrite.ranking import Ranking, output_error

MODEL = "Xenova/all-MiniLM-L6-v2"
RANKED_ON = "the masks are wrong on this graphics card , and the boxes are right ."
HELD_OUT = "a quiet river runs past the old mill and into the sea before night falls ."
DRAWS = 10


def feed(sentence):
    words = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text("utf-8"))["model"]["vocab"]
    ids = np.array([[words[word] for word in f"[CLS] {sentence} [SEP]".split()]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


original, quantized = (Path(hf_hub_download(MODEL, f"onnx/{name}.onnx")) for name in ("model", "model_quantized"))
with set_up(Job(model=original, suspect_model=quantized, inputs=[feed(RANKED_ON), feed(HELD_OUT)])) as context:
    context.examine()
    oracle, healer = context.oracle, context.partial.examination.proof.healer
    effects = Ranking.of(healer.alignment, context.kind.on_cpu).effects
    ranked = sorted(filter(healer.alignment.pairing.formats, effects), key=effects.get, reverse=True)

    def errors(regions):
        seen = oracle.observe(healer.mixed(regions))
        return [output_error(oracle.store, seen.reference.outputs[run], seen.suspect.outputs[run]) for run in (0, 1)]

    print(f"{len(ranked)} quantized regions, ranked on run {healer.traced.runs[0] + 1}")
    print("none restored:", *(f"{error:.4f}" for error in errors([])))
    for count in (1, 3, 5, 10):
        draws = [errors(random.Random(seed).sample(ranked, count)) for seed in range(DRAWS)]
        for run, (top, drawn) in enumerate(zip(errors(ranked[:count]), zip(*draws, strict=True), strict=True)):
            chance = f"random median {statistics.median(drawn):.4f}, best {min(drawn):.4f}"
            print(f"{count:2} restored, run {run + 1}: top {top:.4f}, {chance}")
