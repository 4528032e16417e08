"""ConstantOfShape + MatMul + MatMul is slow on CPU (onnxruntime 1.32.0)

`python repro.py` measures the set-up that costs more, and `python repro.py reference` the one that costs less.
Run each where its runtime is installed, on an idle machine. These were measured:
    suspect: 0.03608 ms, with onnxruntime 1.32.0
    reference: 0.009925 ms, with onnxruntime 1.32.0
"""

import os
import sys
import time

import numpy as np
import onnxruntime

COST = "slow-run"  # what `bisect-ort versions` compares
MODEL = os.path.join(os.path.dirname(__file__), "model.onnx")


def suspect():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(MODEL, options, providers=['CPUExecutionProvider'])
    if "CPUExecutionProvider" not in session.get_providers():
        sys.exit("CPUExecutionProvider did not start.")
    return session


def reference():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(MODEL, options, providers=['CPUExecutionProvider'])
    if "CPUExecutionProvider" not in session.get_providers():
        sys.exit("CPUExecutionProvider did not start.")
    return session


def load(name, shape, dtype):
    """The values are the end of a tensor's file."""
    path, size = os.path.join(os.path.dirname(__file__), name), int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.fromfile(path, dtype, offset=os.path.getsize(path) - size).reshape(shape)


def timed(action):
    start = time.perf_counter()
    return action(), 1000 * (time.perf_counter() - start)


feeds = [
    {
        "x0": load("test_data_set_0/input_0.pb", (1, 128), np.float32),
    },
]
session, loading = timed(reference if sys.argv[1:] == ["reference"] else suspect)
runs = [timed(lambda: [session.run(None, feed) for feed in feeds])[1] / len(feeds) for _ in range(20)]
print(f"onnxruntime {onnxruntime.__version__}: load {loading:.3f} ms, best run {min(runs):.3f} ms")
