"""Every kind of value crosses the worker unchanged, through both backends and in old releases."""

import sys

import ml_dtypes
import numpy as np
import pytest

from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.tensors.store import Store
from tests.targets.runtimes import evaluate, interpreter, native_library, saved

FLOATS = np.array([[1.5, -2, 0.25]], np.float32)
WORDS = np.array(["", "naïve", "日本"], object)


@pytest.fixture(scope="module", params=["installed", "1.10", "1.19", "native"])
def running(request, tmp_path_factory):
    if request.param != "installed" and sys.platform != "linux":
        pytest.skip("uses Linux wheels")
    spec = TargetSpec("cpu")
    if request.param == "native":
        spec = TargetSpec(f"cpu@{native_library('1.22.1')}")
    elif request.param != "installed":
        spec = TargetSpec("cpu", python=interpreter(f"cpu@{request.param}"))
    store = Store(tmp_path_factory.mktemp("scratch"))
    target = connect(spec, "reference", Workspace(store.folder, 60, print))()
    yield target, store
    target.runner.close()


def run(running, graph, feed, since=10, **versions):
    target, store = running
    if int(target.runtime.release.split(".")[1]) < since:
        pytest.skip("the release lacks the type")
    return evaluate(target, saved(store, graph, **versions), feed)[0]


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("float[1,3]", FLOATS),
        ("float[0,3]", FLOATS[:0]),
        ("float16[1,3]", FLOATS.astype(np.float16)),
        ("bfloat16[1,3]", FLOATS.astype(ml_dtypes.bfloat16)),
        ("bfloat16[0,3]", FLOATS[:0].astype(ml_dtypes.bfloat16)),
        ("int64", np.array(2**62 + 1)),
        ("bool[2]", np.array([True, False])),
        ("string[3]", WORDS),
        ("string", np.array("one", object)),
        ("string[0]", WORDS[:0]),
    ],
)
def test_tensor(running, kind, array):
    value = running[1].put(array)
    assert run(running, f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}", {"x": value}) == {"y": value}


@pytest.mark.parametrize(("kind", "dtype"), [("float8e4m3fn", "float8_e4m3fn"), ("float8e5m2", "float8_e5m2")])
def test_float8(running, kind, dtype):
    narrow, wide = running[1].put(FLOATS.astype(getattr(ml_dtypes, dtype))), running[1].put(FLOATS)
    graph = f"g ({kind}[1,3] x) => ({kind}[1,3] y, float[1,3] z) {{ y = Identity(x) z = Cast<to=1>(x) }}"
    assert run(running, graph, {"x": narrow}, since=19, opset=19, ir=9) == {"y": narrow, "z": wide}


def test_an_odd_number_of_int4(running):
    numbers = np.array([-8, 7, 3])
    packed, wide = running[1].put(numbers.astype(ml_dtypes.int4)), running[1].put(numbers.astype(np.float32))
    graph = """g (int4[3] x) => (float[3] y, int4[3] z) <float one = {1}> {
        y = DequantizeLinear(x, one) z = QuantizeLinear<output_dtype=22>(y, one) }"""
    assert run(running, graph, {"x": packed}, since=19, opset=21, ir=10) == {"y": wide, "z": packed}


def test_sequence(running):
    items = (running[1].put(FLOATS), running[1].put(FLOATS + 1))
    graph = "g (seq(float[1,3]) x) => (seq(float[1,3]) y, seq(float[]) e) { y = SequenceErase(x) e = SequenceEmpty() }"
    assert run(running, graph, {"x": items}) == {"y": items[:1], "e": ()}


def test_strings_and_sequences_beside_bfloat16(running):
    put = running[1].put
    feed = {"a": put(FLOATS.astype(ml_dtypes.bfloat16)), "b": put(WORDS), "c": (put(FLOATS), put(FLOATS + 1))}
    graph = """g (bfloat16[1,3] a, string[3] b, seq(float[1,3]) c) => (bfloat16[1,3] x, string[3] y, seq(float[1,3]) z)
        { x = Identity(a) y = Identity(b) z = SequenceErase(c) }"""
    assert run(running, graph, feed) == {"x": feed["a"], "y": feed["b"], "z": feed["c"][:1]}


@pytest.mark.parametrize("given", [False, True])
def test_optional(running, given):
    value = running[1].put(FLOATS) if given else None
    graph = "g (optional(float[1,3]) x) => (optional(float[1,3]) y) { y = Identity(x) }"
    assert run(running, graph, {"x": value}, since=11, opset=16) == {"y": value}


def test_maps(running):
    put = running[1].put
    keys, values = put(np.array(["a", "b"], object)), put(np.array([1, 2], np.float32))
    graph = """g (map(string, float) x) => (seq(map(string, float)) y) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary=["b", "a"]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_strings=["b", "a"]>(row) }"""
    assert run(running, graph, {"x": (keys, values)}) == {"y": ((keys, values),)}
