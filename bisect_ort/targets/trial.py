"""A tiny model that every provider takes. It shows whether one works, and what it computes float32 tensors in."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import keep_only
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Precision, Runner, Settings
from bisect_ort.tensors.store import Array, Store, Tensor

NODES = ("Conv", "Relu", "MatMul", "Add")
_RANDOM = np.random.RandomState(0)
# Whole numbers so small that every float type holds each sum exactly.
INPUT = _RANDOM.randint(-2, 3, (1, 8, 2, 8)).astype(np.float32)
_KERNEL, _WEIGHTS = _RANDOM.randint(-1, 2, (2, 8, 8)).astype(np.float32)
# Values that need all their digits, and a factor that takes them beyond float16.
_FINE, _LARGE = _RANDOM.uniform(-1, 1, INPUT.shape).astype(np.float32), np.float32(2**20)
# The largest relative error of the model in 24, in 11 and in 8 bits.
_FLOAT32, _HALF, _BFLOAT16 = 1e-5, 1.2e-3, 2e-2


def _exact(x: Array) -> Array:
    return np.asarray(np.maximum(np.einsum("oc,nchw->nohw", _KERNEL, x.astype(np.float64)), 0) @ _WEIGHTS + 1)


EXPECTED = _exact(INPUT).astype(np.float32)


def is_right(result: Array) -> bool:
    """For `INPUT`. A conversion from float16 may be off in the last bit of float32."""
    return result.shape == EXPECTED.shape and np.allclose(result, EXPECTED, rtol=_FLOAT32, atol=_FLOAT32)


def trial_model(folder: Path) -> Path:
    return folder / Store(folder).put_bytes(_model().SerializeToString(), ".onnx")


def in_versions_of(other: Graph) -> Graph:
    """The tiny model with another's IR version and opsets."""
    model = _model()
    model.ir_version = other.proto.ir_version
    keep_only(model.opset_import, other.proto.opset_import)
    graph = Graph(model)
    # Before IR 4, that lists the initializers as inputs.
    return graph.with_nodes(graph.nodes.values())


def _model() -> ModelProto:
    """A GPU computes the Conv and the MatMul with libraries that the other nodes don't need."""
    constants = {"kernel": _KERNEL[..., None, None], "weights": _WEIGHTS, "one": np.ones(1, np.float32)}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "kernel"], ["features"], "Conv", kernel_shape=[1, 1]),
            helper.make_node("Relu", ["features"], ["positive"], "Relu"),
            helper.make_node("MatMul", ["positive", "weights"], ["product"], "MatMul"),
            helper.make_node("Add", ["product", "one"], ["y"], "Add"),
        ],
        "trial",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, INPUT.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, INPUT.shape)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def measured_precision(run: Callable[[Array], Array | None]) -> Precision | None:
    """`run` gives the trial's result for an input. None if that is wrong, which must not pass for rounding."""

    def error(x: Array) -> float:
        got, want = run(x), _exact(x)
        if got is None or got.shape != want.shape:
            return np.inf
        return float(np.abs(got - want).max() / np.abs(want).max())

    if not error(INPUT) <= _FLOAT32:
        return None
    fine = error(_FINE)
    if fine <= _FLOAT32:
        return "float32"
    if fine <= _HALF:
        return "tf32" if error(_FINE * _LARGE) <= _HALF else "float16"
    return "bfloat16" if fine <= _BFLOAT16 else None


def trial_result(
    runner: Runner, settings: Settings, folder: Path, x: Array = INPUT
) -> tuple[Array | Failure | None, Mapping[str, str] | None]:
    """What the tiny model gives, and where its nodes ran."""
    store = Store(folder)
    outputs = runner.load(trial_model(folder), settings) or runner.run({"x": store.put(x)})
    placement = runner.unload()
    if isinstance(outputs, Failure):
        return outputs, placement
    return store.get(y) if isinstance(y := outputs.get("y"), Tensor) else None, placement


def measured_on(runner: Runner, settings: Settings, folder: Path) -> Precision | None:
    def run(x: Array) -> Array | None:
        result = trial_result(runner, settings, folder, x)[0]
        return None if isinstance(result, Failure) else result

    return measured_precision(run)
