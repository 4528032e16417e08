"""A tiny model that every provider takes, to see whether one starts."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bisect_ort.tensors.store import Store

INPUT = np.array([[1, -2, 3, -4]], np.float32)
_WEIGHTS = np.array([[4, 0, 1, 2], [0, 1, -1, 0], [1, 0, 2, 0], [0, 2, 0, -1]], np.float32)
EXPECTED = np.maximum(INPUT @ _WEIGHTS, 0) + 1


def trial_model(folder: Path) -> Path:
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "weights"], ["product"], "MatMul"),
            helper.make_node("Relu", ["product"], ["positive"], "Relu"),
            helper.make_node("Add", ["positive", "one"], ["y"], "Add"),
        ],
        "trial",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, INPUT.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, INPUT.shape)],
        [numpy_helper.from_array(_WEIGHTS, "weights"), numpy_helper.from_array(np.ones(1, np.float32), "one")],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return folder / Store(folder).put_bytes(model.SerializeToString(), ".onnx")
