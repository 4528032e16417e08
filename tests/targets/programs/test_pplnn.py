"""pplnn: its recorded output everywhere, and the real program where it is on PATH."""

import shutil

import numpy as np
import onnx
import pytest

from bisect_ort import BisectError, diagnose
from bisect_ort.targets.programs.dialect import Finished
from bisect_ort.targets.programs.pplnn import Pplnn
from tests.models import parse, save
from tests.targets.programs.support import HERE, SQRT, X, culprits, repro_exit, target
from tests.targets.runtimes import evaluate

CASES = HERE / "pplnn"
SHAPES = {
    "negative_pads": {"image": (1, 3, 30, 30)},
    "nearest_mode": {"image": (1, 3, 24, 24), "gain": (1, 8, 1, 1)},
}
REAL = "pplnn@--use-x86"
real = pytest.mark.skipif(not shutil.which("pplnn"), reason="needs pplnn with its x86 engine on PATH")


def inputs(case):
    return {n: np.fromfile(CASES / case / f"{n}.bin", np.float32).reshape(shape) for n, shape in SHAPES[case].items()}


def replayed(start, store, case):
    suspect = start(target("pplnn", "pplnn_stand_in.py", case))
    assert suspect.runtime.release == "0.0.0+bb84dc99"
    feed = {name: store.put(values) for name, values in reversed(inputs(case).items())}
    return evaluate(suspect, CASES / case / "model.onnx", feed)[0]


def test_recorded_outputs_are_read_in_their_shapes(start, store):
    outputs = replayed(start, store, "nearest_mode")
    assert {name: tensor.shape for name, tensor in outputs.items()} == {"t36": (1, 4, 27, 27), "t39": (1, 5)}
    assert store.get(outputs["t39"]).tobytes() == (CASES / "nearest_mode/recorded/pplnn_output-t39.dat").read_bytes()


def test_a_recorded_failure_is_told_by_its_fatal_line(start, store):
    failure = replayed(start, store, "negative_pads")
    assert failure.kind == "run-error"
    assert failure.message == "exec kernel[Pad_31] of type[:Pad:11] failed: invalid value"


def test_harmless_errors_before_the_fatal_one_change_nothing(store):
    stdout, stderr = ((CASES / "negative_pads/recorded" / name).read_text() for name in ("stdout.txt", "stderr.txt"))
    noise = "[ERROR][2025-01-02 03:04:05.678][graph.cc:1] unsupported shape of tensor[t7]\n" * 40
    quiet, noisy = (Pplnn(store).cause(Finished(255, stdout, text, {})) for text in (stderr, noise + stderr))
    assert quiet[:2] == noisy[:2]


@real
@pytest.mark.parametrize(
    ("case", "culprit"), [("negative_pads", ("run-error", "Pad_31")), ("nearest_mode", ("wrong-result", "Resize_19"))]
)
def test_the_real_program_has_its_culprit_named(tmp_path, case, culprit):
    found = diagnose(CASES / case / "model.onnx", inputs(case), suspect=REAL, out=tmp_path)
    assert culprits(found) == [culprit]
    assert ("goes away on generated input" in " ".join(found.warnings)) == (case == "negative_pads")
    assert repro_exit(tmp_path) == 1


@real
def test_what_pplnn_cannot_take_at_a_graphs_edge_is_no_fault(tmp_path):
    model = parse(
        """g (float[?, 3] "in/x:0", float[2] unread, float[0, 3] empty, float scalar) => (float[?, 3] "/a/y", float top,
            int64[2] size, float[N] z) {
        both = Concat<axis=0>("in/x:0", empty)  "/a/y" = Mul(both, scalar)  top = ReduceMax<keepdims=0>(both)
        size = Shape(both)  z = Add(w, scalar) }""",
        opset=11,
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(20_000, dtype=np.float32), "w"))
    others = {"unread": np.ones(2, "f"), "empty": np.ones((0, 3), "f"), "scalar": np.float32(2)}
    found = diagnose(save(tmp_path, model), {"in/x:0": X["x"], **others}, suspect=REAL)
    assert (found.verdict, len(found.outputs)) == ("agree", 4)


@real
def test_a_crash_of_pplnn_is_traced_to_its_node(tmp_path):
    model = """g (float[1, 2, 8, 8] x) => (float[1, 2, H, W] y) {
        a = Relu(x) pooled = MaxPool<kernel_shape=[2, 2], dilations=[2, 2]>(a) y = Sigmoid(pooled) }"""
    assert culprits(diagnose(save(tmp_path, model, opset=11), suspect=REAL)) == [("crash", "pooled")]


@real
def test_an_operator_that_pplnn_lacks_fails_to_load(tmp_path):
    found = diagnose(save(tmp_path, SQRT.replace("Sqrt", "Elu"), opset=11), X, suspect=REAL)
    assert culprits(found) == [("load-error", "root")]
    assert found.failure.message == "unsupported op: domain[], type[Elu]."


@real
@pytest.mark.parametrize(("suspect", "said"), [(REAL, "runs no model of .* opset 18"), ("pplnn", "no engine is reg")])
def test_where_pplnn_runs_nothing_no_node_is_blamed(tmp_path, suspect, said):
    with pytest.raises(BisectError, match=said):
        diagnose(save(tmp_path, SQRT), X, suspect=suspect)
