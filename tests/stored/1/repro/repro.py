"""Pad + MaxPool gives wrong results on CPU (onnxruntime 1.24.4)

Needs numpy, onnx and the runtime. Exits with 1 on a wrong result or an error, with 0 on a right result, and with 2
if the provider is absent or does not take the nodes.
"""

import sys


def give_up(reason):
    print(reason)
    sys.exit(2)


try:
    import numpy as np
    import onnx
    import onnx.parser
    import onnxruntime as ort
except ImportError as error:
    give_up(error)

model = onnx.parser.parse_model("""
<
   ir_version: 8,
   opset_import: ["" : 17]
>
repro (float[1,1,1,1] x0) => (float[?,?,?,?] y0)
   <int64[8] w0 =  {0,0,1,1,0,0,1,1}>
{
   t0 = Pad (x0, w0)
   y0 = MaxPool <kernel_shape: ints = [3, 3]> (t0)
}
""")

# The inputs and the expected outputs of each run. All runs go through one session.
runs = [
    ({
        "x0": np.array([[[[-0.882]]]], np.float32),
    }, [
        np.array([[[[0]]]], np.float32),
    ]),
]

PROVIDER = "CPUExecutionProvider"
print("onnxruntime", ort.__version__, PROVIDER)


class Session(ort.InferenceSession):
    _enable_fallback = property(lambda self: False, lambda self, value: None)  # never retry on the CPU


def start(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    providers = ["CPUExecutionProvider"]
    session = Session(model.SerializeToString(), options, providers=providers)
    return session


def is_right(actual, expected):
    print(f"expected {expected.shape}\n{expected}\nactual {actual.shape}\n{actual}")
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual.astype(float), expected.astype(float), rtol=0.0005, atol=0.0005, equal_nan=True)


def main():
    session, right = start(model), True
    for feed, expected in runs:
        for actual, wanted in zip(session.run(None, feed), expected):
            right &= is_right(actual, wanted)
    print("RIGHT" if right else "WRONG")
    return 0 if right else 1


sys.exit(main())
