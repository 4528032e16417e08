"""Right on the first run and wrong on the second, in the same InferenceSession.

A BatchNormalization left in training mode writes its statistics over its own mean and variance. The optimizer has
merged those with the equal scale and bias of an earlier InstanceNormalization.

    python samples/run_history.py
    bisect-ort run run_history.onnx --input first.npy --input second.npy --reference cpu@1.32.0 --suspect cpu@1.24.4
"""

import numpy as np
import onnx
from onnx import numpy_helper

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
stylize (float[1, 3, 12, 12] image) => (float[1, 4, 12, 12] styled)
<
    float[4] scale = {1, 1, 1, 1}, float[4] bias = {0, 0, 0, 0},
    float[4] gain = {0.9, 1.1, 0.8, 1.2}, float[4] shift = {0.1, -0.1, 0.2, -0.2},
    float[4] mean = {0, 0, 0, 0}, float[4] variance = {1, 1, 1, 1}
>
{
    [Stem]         stem = Conv <pads = [1, 1, 1, 1]> (image, stem_w)
    [InstanceNorm] normal = InstanceNormalization (stem, scale, bias)
    [Relu]         active = Relu (normal)
    [Head]         head = Conv <pads = [1, 1, 1, 1]> (active, head_w)
    [BatchNorm]    batched, new_mean, new_variance = BatchNormalization <training_mode = 1> (
                       head, gain, shift, mean, variance)
    [Tanh]         styled = Tanh (batched)
}
""")
random = np.random.RandomState(0)
for name, shape in {"stem_w": (4, 3, 3, 3), "head_w": (4, 4, 3, 3)}.items():
    model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.5, shape).astype(np.float32), name))

onnx.save(model, "run_history.onnx")
for file in ("first.npy", "second.npy"):
    np.save(file, random.rand(1, 3, 12, 12).astype(np.float32))
