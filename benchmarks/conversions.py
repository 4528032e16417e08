"""Time `--convert` on pretrained models: conversions.py FOLDER [t5] [gpt2] [piper] [peer].

Building the models in FOLDER needs torch and optimum-onnx, and the voice needs espeak-ng. `peer` needs
onnxconverter-common. bisect-ort must be on PATH, and WebGPU must start.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

SUBJECTS = ("The old ferry", "A patient engineer", "Her youngest cousin", "Every third train")
DEEDS = ("left before dawn.", "was never on time again.", "crossed the wide river twice.", "is waiting.")
DEEDS += ("carried forty boxes of ripe apples to the market.", "did not stop at the border, or did it?")
SENTENCES = [" ".join(pair) for pair in itertools.product(SUBJECTS, DEEDS)]
MOST_PAIRS = 60
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PLAIN = """
import sys, pathlib, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
for path in pathlib.Path(sys.argv[2]).iterdir():
    session.run(None, dict(numpy.load(path)))"""


def exported(name, kind, output, folder):
    import torch
    import transformers

    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(name),
        getattr(transformers, kind).from_pretrained(name),
    )

    class Plain(torch.nn.Module):
        def forward(self, input_ids):
            return getattr(self.model(input_ids=input_ids), output)

    plain, axes = Plain(), {"input_ids": {1: "length"}, output: {1: "length"}}
    plain.model, feeds = model, [{"input_ids": np.int64([tokenizer(text).input_ids])} for text in SENTENCES]
    names = {"input_names": ["input_ids"], "output_names": [output], "dynamic_axes": axes}
    torch.onnx.export(
        plain.eval(), (torch.tensor(feeds[0]["input_ids"]),), folder / "model.onnx", dynamo=False, **names
    )
    return feeds


def decoder(folder):
    from optimum.exporters.onnx import main_export
    from transformers import AutoTokenizer

    main_export("distilbert/distilgpt2", folder, "text-generation", do_validation=False)
    rows = (np.int64([AutoTokenizer.from_pretrained(folder)(text).input_ids]) for text in SENTENCES)
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        for ids in rows
    ]


def voice(folder):
    from huggingface_hub import hf_hub_download

    model, config = (Path(hf_hub_download("rhasspy/piper-voices", VOICE + suffix)) for suffix in ("", ".json"))
    (folder / "model.onnx").write_bytes(model.read_bytes())
    known, feeds = json.loads(config.read_bytes())["phoneme_id_map"], []
    for text in SENTENCES[:4]:
        sounds = subprocess.check_output(["espeak-ng", "-q", "--ipa", text], text=True).strip()
        ids = [*(number for sound in f"^{sounds}" if sound in known for number in (*known[sound], 0)), *known["$"]]
        feeds.append(
            {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32([0.667, 1, 0.8])}
        )
    return feeds


JOBS = {
    "t5": (
        lambda at: exported("google/flan-t5-small", "T5EncoderModel", "last_hidden_state", at),
        "float16",
        "webgpu@latest",
    ),
    "gpt2": (decoder, "int8-dynamic", "cpu"),
    "piper": (voice, "float16", "cpu"),
}


def built(home, name):
    folder = Path(home, name)
    if not (folder / "samples").exists():
        folder.mkdir(parents=True, exist_ok=True)
        feeds = JOBS[name][0](folder)
        (folder / "samples").mkdir()
        for number, feed in enumerate(feeds):
            np.savez(folder / f"samples/sentence{number}.npz", **feed)
    return folder


def measure(folder, conversion, suspect):
    started = time.monotonic()
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        subprocess.run([sys.executable, "-c", PLAIN, folder / "model.onnx", folder / "samples", level], check=True)
    pair, started, probes, first = time.monotonic() - started, time.monotonic(), 0, None
    command = ["bisect-ort", "run", folder / "model.onnx", "--dataset", folder / "samples", "--convert", conversion]
    command += ["--suspect", suspect, "--out", folder / "out", "--quick", "--verbose"]
    command += ["--max-time", str(MOST_PAIRS * pair)] * (suspect == "cpu")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tool:
        for line in tool.stderr:
            probes += bool(re.match(r"  [\d,]+ nodes?: ", line))
            if "holds in every run" in line and not first:
                first = f"{probes} probes and {(time.monotonic() - started) / pair:.0f} plain pairs"
    pairs, report = (time.monotonic() - started) / pair, json.loads((folder / "out/report.json").read_bytes())
    print(f"First verified after {first}; the end after {probes} and {pairs:.0f}. A plain pair takes {pair:.1f} s.")
    print(report["rewrite"]["converted"], report["rewrite"]["healed"], report["dataset"])


def peer(folder):
    """It takes one sample, and judges on the CPU. The limit is that of bisect-ort."""
    import onnx
    from onnxconverter_common import auto_convert_mixed_precision

    def agrees(want, got):
        return all(np.allclose(b, a, 0.04, 0.04 * np.abs(a).mean()) for a, b in zip(want, got, strict=True))

    feed, started = dict(np.load(folder / "samples/sentence0.npz")), time.monotonic()
    model = auto_convert_mixed_precision(onnx.load(folder / "model.onnx"), feed, agrees, keep_io_types=True)
    onnx.save(model, folder / "peer.onnx")
    print(f"auto_mixed_precision took {time.monotonic() - started:.0f} s for {model.ByteSize() / 1e6:.0f} MB.")
    command = [
        "bisect-ort",
        "run",
        folder / "model.onnx",
        "--dataset",
        folder / "samples",
        "--suspect-model",
        folder / "peer.onnx",
    ]
    subprocess.run(
        [*command, "--reference", "cpu", "--suspect", "webgpu@latest", "--max-time", "40", "--out", folder / "peer"]
    )


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in sys.argv[2:] or [*JOBS, "peer"]:
        peer(built(sys.argv[1], "t5")) if name == "peer" else measure(built(sys.argv[1], name), *JOBS[name][1:])
