"""Time `--generate` on a decoder that agrees, beside a plain generation on both sides: steps.py MODEL [STEPS].

MODEL is a decoder with a cache, as optimum exports it. Also gives the most that the scratch folder held.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PROMPT = np.arange(100, 108)[None]


def plain(model, steps, level):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session, tokens, total = onnxruntime.InferenceSession(model, options), PROMPT, 0
    shapes = {each.name: each.shape for each in session.get_inputs()}
    cache = {name: np.zeros((1, shape[1], 0, shape[3]), np.float32) for name, shape in shapes.items() if "past" in name}
    for _ in range(int(steps) + 1):
        positions = np.arange(total, total := total + tokens.size)[None]
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": positions,
            **cache,
        }
        names = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
        logits, *present = session.run(names, {name: feed[name] for name in shapes})
        tokens, cache = logits[:, -1:].argmax(-1), dict(zip(cache, present, strict=True))


def timed(command, folder):
    """Its seconds, and the most bytes that the folder held."""
    started, most = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.1)
            if folder:
                size = subprocess.run(["du", "-sb", folder], capture_output=True, text=True).stdout.split()
                most = max(most, int(size[0]))
    assert process.returncode == 0, command
    return time.monotonic() - started, most


def main(model, steps="200"):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    levels = ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL")
    pair = sum(timed([sys.executable, __file__, "--plain", model, steps, level], None)[0] for level in levels)
    with tempfile.TemporaryDirectory() as folder:
        np.save(prompt := Path(folder, "input_ids.npy"), PROMPT)
        flags = ["--input", prompt, "--generate", steps, "--suspect", "cpu", "--scratch", folder, "--quiet"]
        seconds, size = timed(
            [sys.executable, "-m", "bisect_ort", "run", model, *flags, "--out", Path(folder, "out")], folder
        )
    print(
        f"{steps} steps: {seconds:.1f} s, where both plain generations take {pair:.1f} s ({seconds / pair:.2f} times)."
    )
    print(
        f"The scratch folder held at most {size / 1e6:.0f} MB, and the model has {os.path.getsize(model) / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    plain(*sys.argv[2:]) if sys.argv[1] == "--plain" else main(*sys.argv[1:])
