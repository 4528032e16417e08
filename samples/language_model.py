"""A tiny decoder in the layout of onnxruntime-genai's builder, whose second layer attends to a window of 8 tokens.

Later releases count the current token into that window, so the two sides part once the text outgrows it.

    python samples/language_model.py
    bisect-ort run language_model.onnx --input language_model.npz --generate 20 \\
        --reference cpu@1.22.1 --suspect cpu@1.32.0
"""

import json
import string
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CACHES = [f"{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]
pasts = ", ".join(f'float[batch, 1, past, 16] "past_key_values.{name}"' for name in CACHES)
presents = ", ".join(f'float[batch, 1, total, 16] "present.{name}"' for name in CACHES)
layers = "".join(
    f"""
    q{n} = MatMul (x{n}, wq{n})
    k{n} = MatMul (x{n}, wk{n})
    v{n} = MatMul (x{n}, wv{n})
    [Attention_{n}] seen{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, local_window_size = {window}>
        (q{n}, k{n}, v{n}, "past_key_values.{n}.key", "past_key_values.{n}.value", last, longest)
    sum{n} = Add (x{n}, seen{n})
    x{n + 1} = Tanh (sum{n})"""
    for n, window in enumerate((-1, 8))
)
model = onnx.parser.parse_model(f"""
<ir_version: 9, opset_import: ["" : 19, "com.microsoft" : 1]>
decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids, {pasts})
    => (float[batch, new, 26] logits, {presents}) <int64[1] axis = {{1}}, int32 one = {{1}}>
{{
    mask = Cast <to = 6> (attention_mask)
    lengths = ReduceSum <keepdims = 0> (mask, axis)
    last = Sub (lengths, one)
    longest = ReduceMax <keepdims = 0> (lengths)
    letter = Gather (letters, input_ids)
    place = Gather (places, position_ids)
    x0 = Add (letter, place)
    {layers}
    logits = MatMul (x2, head)
}}
""")
shapes = {"letters": (26, 32), "places": (64, 32), "head": (32, 26)}
shapes |= {f"w{part}{n}": (32, 32 if part == "q" else 16) for part in "qkv" for n in (0, 1)}
random = np.random.RandomState(0)
for name, shape in shapes.items():
    model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.3, shape).astype(np.float32), name))

onnx.save(model, "language_model.onnx")
np.savez("language_model.npz", input_ids=np.int64([[14, 13, 13, 23]]))
vocabulary = {letter: number for number, letter in enumerate(string.ascii_lowercase)}
tokenizer = {"version": "1.0", "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "a"}}
Path("tokenizer.json").write_text(json.dumps(tokenizer))
