"""Workarounds for the whole model, on real runtimes. Their lines are run as the user would paste them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.targets.setup_code import in_python
from bisect_ort.targets.target import Settings
from tests.models import X, chain, parse, save
from tests.planted import Fault, blamed, diagnose_with
from tests.remedies.test_workarounds import pasted, runtime
from tests.targets.runtimes import interpreter, linux_only
from tests.user_files import cli

RANDOM = np.random.default_rng(0)
OPENVINO = "openvino@1.24.1"
ON_OPENVINO = TargetSpec(OPENVINO, level="disable", options={"device_type": "CPU", "precision": "FP32"})
BRANCHES = """g (float[N, 3] x, bool flag) => (float[N, 3] y) {
    picked = If(flag) <
        then_branch = t () => (float[N, 3] a) { a = Sin(x) }, else_branch = e () => (float[N, 3] b) { b = Cos(x) }>
    y = Neg(picked)
}"""


def saved_feed(folder, **feed):
    np.savez(folder / "feed.npz", **feed)
    return folder / "feed.npz"


def on_the_cpu(model, inputs):
    return onnxruntime.InferenceSession(model).run(None, dict(np.load(inputs)))[0]


@linux_only
def test_only_the_culprit_leaves_the_provider(tmp_path, monkeypatch):
    """OpenVINO reads mode=max in another way than the CPU. A patch would cure that before the last resort is tried."""
    monkeypatch.setattr("bisect_ort.remedies.workarounds.node_patches", lambda blamed: ())
    text = """g (float[1, 4, 16, 16] x) => (float[1, 4, 3, 3] y)
    <float[1, 4] box = {1, 2, 9, 12}, int64[1] batch = {0}> {
        features = Tanh(x)
        crop = RoiAlign <mode = "max", output_height = 3, output_width = 3, sampling_ratio = 2> (features, box, batch)
        y = Sigmoid(crop)
    }"""
    model = save(tmp_path, text, opset=10)
    inputs = saved_feed(tmp_path, x=RANDOM.normal(size=(1, 4, 16, 16)).astype(np.float32))
    interpreter(OPENVINO)
    workarounds = diagnose(model, inputs, suspect=ON_OPENVINO, out=tmp_path / "out").workarounds
    (staged,) = (each for each in workarounds if each.stages)
    held = [[node.op_type for node in onnx.load(tmp_path / "out" / file).graph.node] for file in staged.stages]
    assert held == [["Tanh"], ["RoiAlign"], ["Sigmoid"]]
    assert staged.python.count("OpenVINOExecutionProvider") == 2
    got = pasted(staged.python, OPENVINO, inputs, tmp_path / "out")
    np.testing.assert_allclose(got, on_the_cpu(model, inputs), atol=1e-4)


@pytest.mark.parametrize(("flags", "is_offered"), [([True], True), ([True, False], False)])
def test_an_if_is_replaced_only_by_a_branch_that_every_input_takes(tmp_path, flags, is_offered):
    feeds = [{**X, "flag": np.array(flag)} for flag in flags]

    def has_an_if(model, feeds):
        return any(node.op_type == "If" for node in model.graph.node)

    refused = Fault(("picked",), "load-error", when=has_an_if)
    workarounds = diagnose_with(save(tmp_path, BRANCHES), feeds, refused, quick=False, out=tmp_path / "out").workarounds
    conditions = [each.condition for each in workarounds]
    assert conditions == ["It is right only for inputs on which picked takes its then_branch."] * is_offered


def test_one_that_cures_some_runs_only_is_not_listed(tmp_path):
    def in_float32_or_late(model, feeds):
        is_patched = any(node.op_type == "Cast" for node in model.graph.node)
        return not is_patched or len(next(iter(feeds[-1].values()))) == 9

    model = save(tmp_path, chain(4, ("Sin", "Neg")))
    feeds = [{"x": RANDOM.random((rows, 3), np.float32)} for rows in range(1, 11)]
    fault = Fault(("n2",), when=in_float32_or_late)
    assert diagnose_with(model, feeds[:8], fault, quick=False, out=tmp_path / "cured").workarounds
    assert not diagnose_with(model, feeds, fault, quick=False, out=tmp_path / "not").workarounds


def test_noise_gets_a_workaround(tmp_path):
    model = parse("""g (float[N, 64] x) => (float[N, 16] y) {
        wide = com.microsoft.MatMulNBits <K = 64, N = 16, bits = 4, block_size = 32, accuracy_level = 4> (x, b, scales)
        y = Floor(wide) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    stored = {"b": RANDOM.integers(0, 256, (16, 2, 16), np.uint8), "scales": np.full(32, 0.5, np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in stored.items())
    path, inputs = save(tmp_path, model), saved_feed(tmp_path, x=RANDOM.normal(size=(8, 64)).astype(np.float32))
    interpreter("cpu@1.17.1"), interpreter("cpu@1.32.0")
    diagnosis = diagnose(path, inputs, reference="cpu@1.17.1", suspect="cpu@1.32.0", out=tmp_path / "out")
    *patches, release = diagnosis.workarounds
    assert (diagnosis.verdict, release.release) == ("noise", "1.17.1")
    want = pasted(release.python, "cpu@1.17.1", inputs, tmp_path)
    assert (want != on_the_cpu(path, inputs)).any()
    # On some processors the reference rounds to int8 too, and then accuracy_level=0 does not give its outputs.
    for patch in patches:
        np.testing.assert_array_equal(pasted(patch.python, "cpu@1.32.0", inputs, tmp_path / "out"), want)


def test_a_model_that_runs_nowhere_gets_the_command_and_then_a_way_out(tmp_path, monkeypatch):
    """The release has no Where for bool."""
    text = "g (bool[4] c, bool[4] a) => (bool[4] y) { b = Not(a) picked = Where(c, a, b) y = Not(picked) }"
    feed = {"c": np.array([True, True, False, False]), "a": np.array([True, False, True, False])}
    model, inputs, old = save(tmp_path, text), saved_feed(tmp_path, **feed), "cpu@1.19.2"
    interpreter(old)
    words = ["run", str(model), "--input", str(inputs), "--suspect", old, "--reference", old]
    monkeypatch.setattr("sys.argv", ["bisect-ort", *words])
    code, printed = cli(*words, "--out", str(tmp_path / "out"))
    assert (code, printed.endswith("--reference none"), "checker" in printed) == (2, True, False), printed

    diagnosis = diagnose(model, inputs, suspect=old, reference="none", out=tmp_path / "out")
    assert (blamed(diagnosis), diagnosis.alone, bool(diagnosis.findings[0].repro)) == ([["picked"]], True, True)
    got = pasted(diagnosis.workarounds[0].python, old, inputs, tmp_path / "out")
    assert got.tolist() == [False, True, True, False]


def test_without_a_reference_a_model_that_runs_is_not_passed(tmp_path):
    diagnosis = diagnose_with(save(tmp_path, chain(3)), X, Fault(("n1",)), reference="none")
    assert (diagnosis.verdict, diagnosis.findings) == ("inconclusive", ())


def test_a_shape_in_external_data_goes_inline(tmp_path):
    model = parse("g (float[N, 3] x) => (float[?] y) { a = Sin(x) flat = Reshape(a, shape) y = Neg(flat) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1]), "shape"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    inputs, old = saved_feed(tmp_path, **X), "cpu@1.22.1"
    interpreter(old)
    diagnosis = diagnose(tmp_path / "model.onnx", inputs, suspect=old, reference="none", out=tmp_path / "out")
    assert blamed(diagnosis) == [["flat"]] and "external data" in diagnosis.workarounds[0].summary
    got = pasted(diagnosis.workarounds[0].python, old, inputs, tmp_path / "out")
    np.testing.assert_allclose(got, -np.sin(X["x"]).ravel(), atol=1e-6)


def test_the_checker_is_named_where_it_complains(tmp_path):
    model = save(tmp_path, "g (float[N, 3] x) => (float[N, 3] y) { y = Relu <slope = 1> (x) }")
    with pytest.raises(BisectError, match=r"onnx\.checker refuses the model too.*slope"):
        diagnose(model, X)


def test_a_file_that_was_optimized_for_another_processor_is_one_cause(tmp_path):
    model = parse("g (float[N, 3] x) => (float[N, 3] y) { a = com.microsoft.nchwc.Absent(x) y = Neg(a) }")
    model.opset_import.add(domain="com.microsoft.nchwc", version=1)
    with pytest.raises(BisectError, match=r"optimized for one processor.*com\.microsoft\.nchwc"):
        diagnose(save(tmp_path, model), X)


def test_a_session_option_reaches_the_runtime_and_the_lines_to_paste(tmp_path):
    """The model gives unequal sizes one name, so the runtime shares a buffer that does not fit."""
    text = """g (float[T, 3] past, float[T, 3] x) => (float[T, 3] y) {
        a = Sin(x) b = Neg(a) joined = Concat <axis = 0> (past, b) c = Tanh(joined) y = Neg(c) }"""
    model = parse(text)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("joined", 1, ["T", 3]))
    path, feed = save(tmp_path, model), {"past": np.ones((5, 3), np.float32), **X}
    plain, mended = (TargetSpec("cpu", session=each) for each in ({}, {"enable_mem_reuse": "false"}))
    assert diagnose(path, feed, reference=mended, suspect=plain, quick=True).verdict == "fault"
    assert diagnose(path, feed, reference=mended, suspect=mended, quick=True).verdict == "agree"
    lines = in_python(runtime("CPUExecutionProvider"), Settings("all", session=mended.session), str).script(str(path))
    assert pasted(lines, "cpu@1.32.0", saved_feed(tmp_path, **feed), tmp_path).shape == (7, 3)


@pytest.mark.parametrize("pair", ["intra_op_num_threads=many", "enable_mem_reuse=maybe", "threads=1"])
def test_a_session_option_that_is_none_is_named(tmp_path, pair):
    code, printed = cli("run", str(save(tmp_path, chain(2))), "--suspect-session", pair, "--out", str(tmp_path / "o"))
    assert code == 2 and f"{pair} is no session option" in printed
