"""Workarounds are listed only if their own lines work. Each test pastes them too, and the CPU or numpy is the truth."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper

from bisect_ort import TargetSpec, diagnose
from bisect_ort.targets.pasted import SetupCode
from bisect_ort.targets.pasted_runner import Lines, PastedRunner
from tests.models import parse, save
from tests.targets.runtimes import saved, workers

CARD = TargetSpec("cuda", options={"use_tf32": "0"})
ROWS = np.random.default_rng(0).uniform(2, 4, (3, 4)).astype(np.float32)
PLAIN = "g (float[N, 4] x) => (float[N, 4] y) { a = Exp(x)  root = Sqrt(a)  y = Neg(root) }"
BFLOAT16 = """g (float[N, 4] x) => (float[M, 4] y) { a = Exp(x)  early = Cast <to = 16> (a)  root = Sqrt(a)
    late = Cast <to = 16> (root)  both = Concat <axis = 0> (early, late)  y = Cast <to = 1> (both) }"""
FLOAT8 = """g (float[N, 4] x) => (float[N, 4] y) <float step = {0.1}> { q = QuantizeLinear(x, step, zero)  a = Exp(x)
    root = Sqrt(a)  most = ReduceMax <keepdims = 0> (root)  y = DequantizeLinear(q, most, zero) }"""
SQUEEZED = """g (float[N, 4] x) => (float[M] y) <int64[1] flat = {-1}> {
    a = Exp(x)  s = Squeeze(a)  root = Sqrt(s)  y = Reshape(root, flat) }"""


@pytest.fixture(autouse=True)
def card(stand_in):
    stand_in("as_cuda", wrong_sqrt=True)


def workarounds_for(model, suspect=CARD):
    return diagnose(model, {"x": ROWS[:1]}, suspect=suspect, out=model.parent / "out").workarounds


def assert_right(workaround, model, x):
    folder = model.parent / "out"
    np.save(folder / "x.npy", x)
    running = "import numpy\nnumpy.save('y.npy', session.run(None, {'x': numpy.load('x.npy')})[0])"
    subprocess.run([sys.executable, "-c", f"{workaround.python}\n{running}"], cwd=folder, check=True)
    (want,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(np.load(folder / "y.npy"), want, rtol=1e-5)


@pytest.mark.parametrize("text", [BFLOAT16, FLOAT8, SQUEEZED], ids=["bfloat16", "float8", "rank"])
def test_stages_work_as_pasted_and_at_another_batch_size(tmp_path, text):
    model = parse(text, opset=19)
    if text is FLOAT8:
        model.graph.initializer.append(numpy_helper.from_array(np.zeros((), ml_dtypes.float8_e4m3fn), "zero"))
    path = save(tmp_path, model)
    (staged,) = workarounds_for(path)
    assert staged.stages and not staged.condition
    assert_right(staged, path, ROWS[:1])
    assert_right(staged, path, ROWS)


def test_stages_that_need_their_ranks_say_so(tmp_path):
    (tmp_path / "site/needs_ranks.py").write_text(
        "import onnxruntime\n"
        "prepare = onnxruntime.InferenceSession.prepare\n"
        "def refusing(self, model):\n"
        "    assert all(each.type.tensor_type.HasField('shape') for each in model.graph.input), 'no rank'\n"
        "    prepare(self, model)\n"
        "onnxruntime.InferenceSession.prepare = refusing\n"
    )
    with (tmp_path / "site/sitecustomize.py").open("a") as file:
        file.write("\nimport needs_ranks")
    path = save(tmp_path, SQUEEZED)
    (staged,) = workarounds_for(path)
    assert "other sizes may fail" in staged.condition
    assert_right(staged, path, ROWS[:1])


def test_stages_keep_the_io_binding(tmp_path):
    path = save(tmp_path, PLAIN)
    (staged,) = workarounds_for(path, TargetSpec("cuda", options=CARD.options, session={"io_binding": "true"}))
    assert staged.python.count("(Bound(onnxruntime.InferenceSession(") == 2
    assert_right(staged, path, ROWS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("values = dict(feed)", "os._exit(1)"),
        ("values = dict(feed)", "values = {'x': 2 * feed['x']}"),
        ("CUDAExecutionProvider", "TensorrtExecutionProvider"),
    ],
    ids=["crash", "wrong values", "fall back to the CPU"],
)
def test_one_whose_lines_fail_is_not_listed(tmp_path, monkeypatch, old, new):
    sound = SetupCode.in_stages
    monkeypatch.setattr(SetupCode, "in_stages", lambda *given: "import os\n" + sound(*given).replace(old, new))
    assert workarounds_for(save(tmp_path, PLAIN)) == ()


def test_no_file_to_copy_has_the_name_of_the_users(tmp_path):
    path = save(tmp_path, PLAIN).rename(tmp_path / "stage-1-1.onnx")
    (staged,) = workarounds_for(path)
    assert staged.stages == ("stage-1-1-new.onnx", "stage-1-2.onnx", "stage-1-3.onnx")
    assert_right(staged, path, ROWS)


def test_a_setting_comes_with_a_copy_where_no_runtime_loads_the_users_file(tmp_path):
    """The model is in text, and its Sin amplifies the rounding of TF32."""
    model = parse("g (float[N, 4] x) => (float[N, 4] y) { m = MatMul(x, w)  y = Sin(m) }")
    weights = np.random.default_rng(1).normal(0, 100, (4, 4)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    x = np.random.default_rng(2).normal(0, 1, (64, 4)).astype(np.float32)
    (tmp_path / "model.txtpb").write_text(str(model))
    first, *_ = diagnose(tmp_path / "model.txtpb", {"x": x}, suspect="cuda", out=tmp_path / "out").workarounds
    assert first.summary.endswith("on a copy of the model")
    assert_right(first, save(tmp_path, model), x)


def test_the_lines_load_each_piece_of_a_healed_loop(start, store):
    target = start("cpu")
    lines = Lines(target.runner.setup_code(target.settings).script("model.onnx"), "model.onnx", {})
    runner = PastedRunner(target.runner, lines, store)
    for operator in ("Neg", "Exp"):
        piece = saved(store, f"g (float[N, 4] x) => (float[N, 4] y) {{ y = {operator}(x) }}")
        assert runner.load_stage(piece, target.settings, on_cpu=False) is None
    for number, want in enumerate([-ROWS, np.exp(ROWS)]):
        np.testing.assert_allclose(store.get(runner.run_stage(number, {"x": store.put(ROWS)})["y"]), want, rtol=1e-6)
    target.runner.close()
    assert not workers(store), "the time limit closes the target, which must end these lines too"
