"""Cases beside the corpus. Those of any size are built around one real fault.

Release 1.24.4 divides AveragePool's last windows by the wrong count.
"""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
from onnx import TensorProto, helper

CPU = {"python": "3.11", "provider": "CPUExecutionProvider"}
CASE = {
    "reference": CPU | {"packages": ["onnxruntime==1.32.0"], "opt": "disable"},
    "suspect": CPU | {"packages": ["onnxruntime==1.24.4"], "opt": "all"},
    "kind": "wrong-result",
    "culprits": [["pool"]],
}
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1, "count_include_pad": 1}


def long_chain(folder, nodes, side):
    """Each tensor has 8 x side x side values, and no two are equal."""
    step = helper.make_tensor("step", TensorProto.FLOAT, [], [0.01])
    layers = [("Sin", []) if index % 2 else ("Add", ["step"]) for index in range(nodes - 1)]
    # Near the end, so that the Sin nodes after it don't flatten its error away.
    return write(folder, layers, nodes - 10, [step], (1, 8, side, side))


def heavy_weights(folder, count=9, side=8192):
    """2.4 GB of weights, in an external file."""
    random, weights = np.random.default_rng(0), []
    with (folder / "weights").open("wb") as file:
        for index in range(count):
            weights.append(TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[side, side]))
            weights[-1].data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", 4 * side * side)):
                weights[-1].external_data.add(key=key, value=str(value))
            (random.standard_normal((side, side), np.float32) / np.float32(side**0.5)).tofile(file)
    return write(folder, [("MatMul", [weight.name]) for weight in weights], count, weights, (1, 1, 4, side))


def silero(folder):
    """Silero VAD 6.2, whose nested Ifs fail to load on OpenVINO."""
    download = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--dest", folder, "silero-vad==6.2.0"]
    subprocess.run(download, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        (folder / "model.onnx").write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))
    sound = np.random.default_rng(0).normal(0, 0.1, (1, 576)).astype(np.float32)
    np.savez(folder / "run0.npz", input=sound, state=np.zeros((2, 1, 128), np.float32), sr=np.array(16000))
    openvino = {"packages": ["onnxruntime-openvino==1.24.1"], "provider": "OpenVINOExecutionProvider", "opt": "all"}
    (folder / "case.json").write_text(json.dumps(CASE | {"suspect": CPU | openvino, "kind": "load-error"}))
    return folder


def write(folder, layers, pool_at, weights, shape):
    nodes, last = [], "x"
    for index, (operator, more) in enumerate([*layers[:pool_at], ("AveragePool", []), *layers[pool_at:]]):
        name, attributes = ("pool", POOL) if index == pool_at else (f"n{index}", {})
        nodes.append(helper.make_node(operator, [last, *more], [name], name, **attributes))
        last = name
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", shape), (last, [None] * 4)))
    graph = helper.make_graph(nodes, "built", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    np.savez(folder / "run0.npz", x=np.random.default_rng(0).random(shape, np.float32))
    (folder / "case.json").write_text(json.dumps(CASE))
    return folder
