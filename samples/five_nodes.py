"""The worked example of docs/method.md: an AveragePool leaves its bottom padding out of the divisor.

The two nodes after it are right, and only pass its error on.

    python samples/five_nodes.py
    bisect-ort run five_nodes.onnx --input five_nodes.npz --reference cpu@1.32.0 --suspect cpu@1.24.4
"""

import numpy as np
import onnx
from onnx import numpy_helper

model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["" : 19]>
five_nodes (float[1, 3, 8, 8] x) => (float[1, 2, 8, 8] y)
{
    [Conv]    a = Conv <pads = [1, 1, 1, 1]> (x, w)
    [Relu]    b = Relu (a)
    [Pool]    c = AveragePool <kernel_shape = [5, 1], pads = [2, 0, 2, 0], count_include_pad = 1> (b)
    [Mul]     d = Mul (c, gain)
    [Sigmoid] y = Sigmoid (d)
}
""")
random = np.random.RandomState(0)
for name, shape in {"w": (2, 3, 3, 3), "gain": (2, 1, 1)}.items():
    model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.5, shape).astype(np.float32), name))

onnx.save(model, "five_nodes.onnx")
np.savez("five_nodes.npz", x=random.rand(1, 3, 8, 8).astype(np.float32))
