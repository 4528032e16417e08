"""Two nodes that are each right: the optimizer folds a Pad of zeros into a MaxPool, whose own padding is -inf.

The fault vanishes when the tensor between them is exposed, so a trace alone never shows it.

    python samples/fusion.py
    bisect-ort run fusion.onnx --input fusion.npz --reference cpu@1.32.0 --suspect cpu@1.24.4
"""

import numpy as np
import onnx
from onnx import numpy_helper

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
encoder (float[1, 3, 16, 16] image) => (float[1, 4, 16, 16] features) <int64[8] border = {0, 0, 1, 1, 0, 0, 1, 1}>
{
    [Stem]    stem = Conv <pads = [1, 1, 1, 1]> (image, stem_w)
    [Tanh]    active = Tanh (stem)
    [Pad]     padded = Pad (active, border)
    [MaxPool] pooled = MaxPool <kernel_shape = [3, 3]> (padded)
    [Head]    head = Conv (pooled, head_w)
    [Sigmoid] features = Sigmoid (head)
}
""")
random = np.random.RandomState(0)
for name, shape in {"stem_w": (8, 3, 3, 3), "head_w": (4, 8, 1, 1)}.items():
    model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.3, shape).astype(np.float32), name))

onnx.save(model, "fusion.onnx")
np.savez("fusion.npz", image=random.rand(1, 3, 16, 16).astype(np.float32))
