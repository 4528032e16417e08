"""One wrong kernel: on x86-64, Min on int64 picks the wrong operand for some values between 2^31 and 2^32.

Here it caps the hash of an item, which then selects the wrong row of an embedding table.

    python samples/wrong_kernel.py
    bisect-ort run wrong_kernel.onnx --input wrong_kernel.npz --reference cpu@1.32.0 --suspect cpu@1.24.4
"""

import numpy as np
import onnx
from onnx import numpy_helper

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
ranker (int64[32] item_hash) => (float[32, 1] scores) <int64 cap = {2000000000}, int64 buckets = {97}>
{
    [Cap]     capped = Min (item_hash, cap)
    [Bucket]  rows = Mod (capped, buckets)
    [Embed]   embedded = Gather (table, rows)
    [Hidden]  hidden = MatMul (embedded, hidden_w)
    [Tanh]    active = Tanh (hidden)
    [Score]   logits = MatMul (active, score_w)
    [Sigmoid] scores = Sigmoid (logits)
}
""")
random = np.random.RandomState(0)
for name, shape in {"table": (97, 8), "hidden_w": (8, 8), "score_w": (8, 1)}.items():
    model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.5, shape).astype(np.float32), name))

onnx.save(model, "wrong_kernel.onnx")
np.savez("wrong_kernel.npz", item_hash=random.randint(0, 2**32, 32, np.int64))
