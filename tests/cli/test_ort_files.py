"""Models in ONNX Runtime's own format, as the real runtime saves them."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from bisect_ort import BisectError, diagnose
from bisect_ort.graph.read import read_model
from tests.targets.programs.support import target
from tests.user_files import cli, parse, save, write

GRAPH = """g (float[N, 2] x) => (float[N, 2] y, int64[2, ?] found) <float[2] w = {2, 3}>
    { m = Mul (x, w) y = Relu (m) found = NonZero (x) }"""
X = np.array([[1, 10]], np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_ort(model):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(save(model, "source.onnx"), options)
    return "model.ort"


def test_the_inputs_and_outputs_are_those_of_the_source():
    model = parse("""g (float[N, 2] x, bool c, int8[] any, seq(float[3]) s, map(string, float) m)
        => (float[N, 2] y, bool d, int8[] same, int64 n, float[1, 1] row) {
        y = Neg (x) d = Not (c) same = Abs (any) n = SequenceLength (s)
        row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (m) }""")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    outline = read_model(Path(as_ort(model))).proto.graph
    assert (outline.input, outline.output) == (model.graph.input, model.graph.output)


def test_its_outputs_are_compared(tmp_path):
    found = diagnose(as_ort(GRAPH), X, suspect="cpu", expected={"y": [[2, 30]]}, out="out")
    assert (found.verdict, [each.name for each in found.outputs]) == ("agree", ["y", "found"])
    assert "the reference agrees and the suspect agrees" in " ".join(found.warnings)
    assert (found.model.nodes, Path("out/report.html").is_file()) == (3, True)


@pytest.mark.parametrize(("weights", "code"), [("{2, 3}", 0), ("{2, 4}", 4)])
def test_against_the_model_that_it_was_made_from(weights, code):
    other = as_ort(GRAPH.replace("{2, 3}", weights))
    ended, output = cli("run", save(GRAPH), "--suspect-model", other)
    assert (ended, "can't be cut apart" in output) == (code, bool(code)), output


def test_float16_inside_it_sets_the_limit():
    model = "g (float[2] x) => (float[2] y) { h = Cast <to = 10> (x) t = Transpose (h) y = Cast <to = 1> (t) }"
    limits = [diagnose(file, suspect="cpu").outputs[0].difference.limit for file in (as_ort(model), "source.onnx")]
    assert limits[0] == limits[1] > 1e-3


def test_a_failure_of_the_reference_is_quoted():
    model = as_ort("g (float[N] x) => (float[3] y) <int64[1] s = {3}> { y = Reshape (x, s) }")
    with pytest.raises(BisectError, match=r"The reference fails: .*reshape"):
        diagnose(model, X[0], suspect="cpu")


@pytest.mark.parametrize(
    "words",
    [
        ("trace", "--suspect", "cpu"),
        ("run", "--convert", "float16"),
        ("run", "--suspect", target("command", "odd_program.py", "none")),
    ],
    ids=["trace", "convert", "program"],
)
def test_what_needs_the_graph_asks_for_the_onnx_file(words):
    code, output = cli(*words, as_ort(GRAPH))
    assert (code, "Pass the .onnx file" in output) == (2, True), output


def test_a_file_that_is_cut_short_is_named():
    whole = Path(as_ort(GRAPH)).read_bytes()
    for size in range(8, len(whole) - 8, 97):
        with pytest.raises(BisectError, match="cut short"):
            read_model(Path(write("short.ort", whole[:size])))
