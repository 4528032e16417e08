"""Pad + MaxPool gives wrong results on CPU (onnxruntime 1.24.4)

Needs numpy and the runtime. Exits with 1 on a wrong result or an error, with 0 on a right result, and with 2
if the provider is absent or does not take the nodes.
"""

import base64
import sys
import zlib


def give_up(reason):
    print(reason)
    sys.exit(2)


try:
    import numpy as np
    import onnxruntime
except ImportError as error:
    give_up(error)

# <
#    ir_version: 8,
#    opset_import: ["" : 17]
# >
# repro (float[1,1,3,3] x0) => (float[?,?,?,?] y0)
#    <int64[8] w0 =  {0,0,1,1,0,0,1,1}>
# {
#    t0 = Pad (x0, w0)
#    y0 = MaxPool <kernel_shape: ints = [3, 3]> (t0)
# }
# The same model as the bytes of its file, compressed.
model = zlib.decompress(base64.b64decode("""
eNrj4LCax8glxcVUYcDFVG4gxFRiIMWal5+SaqDEHJCYYsXAZcgFFBNiqoSKGyqx+yZWBOTn52iJcvFkpxblpebEF2ckFqQ6MDswL2Bkt2IQYi1KLSjK
1xLi4BBgt+JgYGBkBGEnoPlRMiCbhMS4RDgYhQS4mDgYoZgZhJNEuID2CPFx8QBlObgYINCJhYtBQBAANrcbrg==
"""))

# The inputs of each run, and each output with what rounding allows it. All runs go through one session.
runs = [
    ({
        "x0": np.array([[[[-0.6, -0.4, -0.2], [-0.7, -0.5, -0.3], [-0.1, -0.6, -0.4]]]], np.float32),
    }, [
        dict(expected=np.array([[[[0, 0, 0], [0, -0.1, 0], [0, 0, 0]]]], np.float32),
             rtol=0.0005, scale=np.array([[[[4e-05, 4e-05, 4e-05], [0.1, 0.1, 0.1], [4e-05, 4e-05, 4e-05]]]], np.float32)),
    ]),
]

PROVIDER = "CPUExecutionProvider"
print("onnxruntime", onnxruntime.__version__, PROVIDER)


class Session(onnxruntime.InferenceSession):
    _enable_fallback = property(lambda self: False, lambda self, value: None)  # never retry on the CPU


def start(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    return Session(model, options, providers=['CPUExecutionProvider'])


def is_right(actual, expected, rtol=None, scale=None):
    print(f"expected {expected.shape}\n{expected}\nactual {actual.shape}\n{actual}")
    if actual.shape != expected.shape or rtol is None:
        return np.array_equal(actual, expected)
    actual, expected = actual.astype(float), expected.astype(float)
    allowed = rtol * np.maximum(np.abs(np.nan_to_num(expected, posinf=0, neginf=0)), scale)
    return np.allclose(actual / allowed, expected / allowed, rtol=0, atol=1, equal_nan=True)


def main():
    session, right = start(model), True
    for feed, expected in runs:
        for actual, wanted in zip(session.run(None, feed), expected):
            right &= is_right(actual, **wanted)
    print("RIGHT" if right else "WRONG")
    return 0 if right else 1


sys.exit(main())
