"""--convert with ONNX Runtime's real converters. What it leaves is run without the tool."""

import itertools
import time
import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnxruntime.quantization import quantize_static

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.api.run_job import Interrupted
from bisect_ort.kinds.conversion.converting import Converting
from bisect_ort.report.terminal import summary
from bisect_ort.targets.converter import Converter
from tests.models import save
from tests.targets.runtimes import linux_only, webgpu
from tests.two_models.rewrites import ROWS, weighted, with_an_outlier

# The Cast changes nothing, as exporters write it, and yet makes the converter pass its input through float16.
NORM = """g (float[N, 32] x) => (float[N, 32] y) <float gain = {200000}, int64[1] last = {-1}> {
    first = MatMul(x, w1)
    loud = Mul(first, gain)
    same = Cast <to = 1> (loud)
    square = Mul(same, same)
    mean = ReduceMean(square, last)
    root = Sqrt(mean)
    normal = Div(loud, root)
    NOISE
    y = MatMul(noisy, w2) }"""
TANH = "g (float[N, 32] x) => (float[N, 32] y) { m = MatMul(x, w)  y = Tanh(m) }"


def norm(noise="noisy = Identity(normal)"):
    return weighted(NORM.replace("NOISE", noise), w1=(32, 32), w2=(32, 32))


def samples(folder, count):
    (folder / "samples").mkdir()
    rows = np.random.default_rng(0).normal(size=(count, 8, 32)).astype(np.float32)
    for number, x in enumerate(rows):
        np.savez(folder / f"samples/s{number}.npz", x=x)
    return folder / "samples", rows


def gap(one, other, x):
    want, got = (onnxruntime.InferenceSession(path).run(None, {"x": x})[0] for path in (one, other))
    return np.abs(got - want).max() / np.abs(want).max()


@linux_only
def test_an_overflow_is_kept_out_of_float16_and_the_lines_make_the_same_model(tmp_path, monkeypatch):
    suspect, out = TargetSpec("webgpu", python=webgpu("1.32.0")), tmp_path / "out"
    model = save(tmp_path, norm())
    found = diagnose(model, ROWS, convert="float16", suspect=suspect, out=out)
    (finding,) = found.findings
    assert (finding.kind, finding.nodes[0].name, found.workarounds[0].model) == (
        "precision",
        "square",
        "converted.onnx",
    )
    assert {"first", "y"}.isdisjoint(node.name for node in finding.nodes) and found.rewrite.converted.narrow > 0.99
    assert "lose too much precision in float16" in " ".join(summary(found, out).plain.split())
    assert diagnose(model, ROWS, suspect_model=out / "converted.onnx", suspect=suspect).verdict == "agree"
    monkeypatch.chdir(tmp_path)
    exec(found.rewrite.code, {})
    assert onnx.load("converted.onnx") == onnx.load(out / "converted.onnx")


def test_what_the_cpu_hides_is_still_kept_and_a_random_node_stays_random(tmp_path):
    model = norm("noise = RandomNormalLike <scale = 0.3> (normal) noisy = Add(normal, noise)")
    model.graph.initializer[0].float_data[0] = 1000
    for node in model.graph.node:
        node.ClearField("name")
    found = diagnose(save(tmp_path, model), ROWS, convert="float16", suspect="cpu", out=tmp_path / "out")
    assert found.verdict == "agree" and any("beyond float16's range" in each for each in found.warnings)
    made = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "out/converted.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in made.value_info}
    (mean,) = (node for node in made.node if node.op_type == "ReduceMean")
    assert types[mean.input[0]] == TensorProto.FLOAT and "RandomNormalLike" in {node.op_type for node in made.node}
    assert "named.onnx" in found.rewrite.code and (tmp_path / "out/named.onnx").is_file()


@pytest.mark.parametrize("conversion", ["int8-dynamic", "int8-static"])
def test_an_outlier_is_kept_out_of_int8_and_half_the_samples_out_of_the_search(tmp_path, conversion):
    model, (folder, rows) = save(tmp_path, with_an_outlier()), samples(tmp_path, 24)
    found = diagnose(model, dataset=folder, convert=conversion, suspect="cpu", rtol=0.25, out=tmp_path / "out")
    assert (found.verdict, "second" in [node.name for node in found.findings[0].nodes]) == ("fault", True)
    assert (found.dataset.all.agreeing, found.dataset.cured.agreeing, found.dataset.held_back.agreeing) == (0, 24, 12)
    assert found.rewrite.converted.narrow > 0.1 and "when quantized" in " ".join(summary(found, None).plain.split())
    assert max(gap(model, tmp_path / "out/converted.onnx", x) for x in rows) < 0.15


@pytest.mark.parametrize("conversion", ["float16", "int8-dynamic"])
def test_the_lines_overwrite_no_file(tmp_path, monkeypatch, conversion):
    model = save(tmp_path, weighted(TANH, w=(32, 32))).rename(tmp_path / "converted.onnx")
    found = diagnose(model, ROWS, convert=conversion, suspect="cpu", rtol=0.2, quick=True, out=tmp_path / "out")
    assert found.workarounds[0].model == "converted-new.onnx"
    (tmp_path / "converted-new.onnx").write_bytes(b"mine")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.onnx")}
    monkeypatch.chdir(tmp_path)
    exec(found.rewrite.code, {})
    assert {path: path.read_bytes() for path in before} == before
    assert onnx.load("converted-new-new.onnx") == onnx.load("out/converted-new.onnx")


def test_a_converted_model_whose_lines_fail_is_no_workaround(tmp_path, monkeypatch):
    monkeypatch.setattr("bisect_ort.targets.pasted.SetupCode.script", lambda self, model: "import absent")
    model = save(tmp_path, weighted(TANH, w=(32, 32)))
    found = diagnose(model, ROWS, convert="float16", suspect="cpu", quick=True, out=tmp_path / "out")
    assert not found.workarounds and any("is no workaround" in each for each in found.warnings)


@pytest.mark.parametrize("quick_conversions", [0, 1])
def test_the_time_limit_ends_a_converter(tmp_path, monkeypatch, quick_conversions):
    run, calls = Converter.run, itertools.count()

    def slowly(self, lines, feeds):
        run(self, lines if next(calls) < quick_conversions else "import time; time.sleep(300)", feeds)

    monkeypatch.setattr(Converter, "run", slowly)
    model, started = save(tmp_path, with_an_outlier()), time.monotonic()
    found = diagnose(model, ROWS, convert="int8-dynamic", suspect="cpu", max_time=1 + 7 * quick_conversions)
    assert (found.verdict, found.interrupted) == ("inconclusive", True)
    assert time.monotonic() - started < 60


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_quantized_mask_raises_no_warning(tmp_path):
    text = """g (float[N, 32] x) => (float[N, 32] y) <float zero = {0}, float lowest = {-3.4028234e38}> {
        seen = Greater(x, zero)  bias = Where(seen, zero, lowest)
        scores = MatMul(x, w)  masked = Add(scores, bias)  y = Softmax(masked) }"""
    model = save(tmp_path, weighted(text, w=(32, 32)))
    feeds = iter([ROWS])
    with warnings.catch_warnings(action="ignore"):
        quantize_static(model, tmp_path / "int8.onnx", SimpleNamespace(get_next=lambda: next(feeds, None)))
    found = diagnose(model, ROWS, suspect_model=tmp_path / "int8.onnx", suspect="cpu")
    assert "masked" in [node.name for finding in found.findings for node in finding.nodes]


def test_an_interruption_hands_the_best_model_over(tmp_path, monkeypatch):
    keep = Converting.keep_as_best

    def keep_and_stop(self, verified):
        keep(self, verified)
        raise KeyboardInterrupt

    monkeypatch.setattr(Converting, "keep_as_best", keep_and_stop)
    model = save(tmp_path, with_an_outlier())
    with pytest.raises(Interrupted) as stopped:
        diagnose(model, ROWS, convert="int8-dynamic", suspect="cpu", out=tmp_path / "out")
    found = stopped.value.diagnosis
    assert not found.rewrite.converted.is_smallest and "A shorter list may do" in " ".join(
        summary(found, None).plain.split()
    )
    assert gap(model, tmp_path / "out/converted.onnx", ROWS["x"]) < 0.04


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"convert": "fp16"}, "takes float16, int8-dynamic, int8-static"),
        ({"convert": "int8-static"}, "Give them as --dataset"),
        ({"convert": "float16", "suspect_model": "other.onnx"}, "Leave out either"),
    ],
)
def test_a_mistake_is_named(tmp_path, no_workers, options, says):
    with pytest.raises(BisectError, match=says):
        diagnose(save(tmp_path, norm()), **options)


def test_a_model_without_weights_to_quantize_is_not_said_to_miss_the_limit(tmp_path):
    model, out = save(tmp_path, "g (float[N, 32] x) => (float[N, 32] y) { y = Tanh(x) }"), tmp_path / "out"
    told = " ".join(summary(diagnose(model, ROWS, convert="int8-dynamic", out=out), out).plain.split())
    assert "The converter found no weight to convert." in told and "within the limit." not in told
