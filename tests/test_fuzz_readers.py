"""Whatever the bytes or words, a reader gives a result or a BisectError."""

import contextlib
import io
import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from PIL import Image

from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.recording import read_recording
from bisect_ort.tensors.inputs import InputOptions, generate_inputs, read_inputs
from tests.user_files import graph_taking, new_store, parse, write

fuzz = settings(max_examples=120, derandomize=True, deadline=None, database=None)
X = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2)
DECLARED = ["float[N, 3, 2, 2]", "int64[]", "string[N]", "bfloat16[N]", "bool", "seq(float[N])", "map(int64, float)"]
GRAPHS = st.sampled_from([graph_taking(f"{declared} x") for declared in [*DECLARED, "optional(int4[N])"]])
KEYS = st.sampled_from(["x", "arr_0", "7", "polygraphy_class", "array", "lst", "values", "outputs"])
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "ndarray", "RunResults", "\ud800"])
)
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def model_with_external_data():
    model = parse("""g (float[N] x, bool c) => (float[N] y) <float[1] w = {2}> {
        y = If (c) <then_branch = a () => (float[N] p) { p = Mul (x, w) },
                    else_branch = b () => (float[N] q) { q = Neg (x) }> }""")
    weight = model.graph.initializer[0]
    weight.CopyFrom(numpy_helper.from_array(np.ones(1, np.float32), "w"))
    onnx.external_data_helper.set_external_data(weight, "w.bin", 0, 4)
    return model


INPUTS = {
    "x.npy": saved(lambda file: np.save(file, X)),
    "x.npz": saved(lambda file: np.savez_compressed(file, x=X)),
    "x.pb": numpy_helper.from_array(X, "x").SerializeToString(),
    "x.json": json.dumps({"x": X.tolist()}).encode(),
    "x.bin": X.tobytes(),
    "x.png": saved(lambda file: Image.new("RGB", (2, 2)).save(file, "PNG")),
}
MODELS = [
    model_with_external_data().SerializeToString(),
    onnx.printer.to_text(model_with_external_data()).encode(),
    str(model_with_external_data()).encode(),
]


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(original)))
        patch = draw(st.binary(max_size=3))
        data[at : at + draw(st.sampled_from([len(patch), len(patch), 0, len(original)]))] = patch
    return bytes(data)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return new_store(tmp_path_factory.mktemp("fuzz"))


def check_inputs(store, name, data, graph):
    with contextlib.suppress(BisectError):
        for feed in read_inputs([write(store.folder.parent / name, data)], graph, InputOptions(), store).feeds:
            declared = graph.input[0].type.tensor_type.elem_type
            assert list(feed) == ["x"]
            assert not declared or store.proto(feed["x"]).data_type == declared


@pytest.mark.parametrize("name", INPUTS)
@fuzz
@given(data=st.data(), graph=GRAPHS)
def test_damaged_inputs(store, name, data, graph):
    check_inputs(store, name, data.draw(damaged(INPUTS[name])), graph)


@fuzz
@given(value=JSON, graph=GRAPHS)
def test_any_json(store, value, graph):
    check_inputs(store, "x.json", json.dumps(value), graph)


@fuzz
@given(shape=st.text("x=0123,_ -", max_size=7), ends=st.text("x=019:,.e-", max_size=12), graph=GRAPHS)
def test_any_shape_and_range(store, shape, ends, graph):
    for options in (InputOptions(shapes=[shape]), InputOptions(ranges=[ends])):
        with contextlib.suppress(BisectError):
            assert list(next(generate_inputs(graph, options, store)).feeds[0]) == ["x"]


@pytest.mark.parametrize("original", MODELS, ids=["binary", "text", "textproto"])
@fuzz
@given(data=st.data())
def test_damaged_models(store, original, data):
    folder = store.folder.parent
    write(folder / "w.bin", bytes(4))
    write(folder / "m.onnx", data.draw(damaged(original)))
    with contextlib.suppress(BisectError):
        model = read_model(folder / "m.onnx")
        assert all(file.parent == folder.resolve() for file in model.weights.values())
        next(generate_inputs(model.proto.graph, InputOptions(), store))


MANIFEST = {"format": 1, "model": "m.onnx", "runs": ["x.npz"], "providers": {"CPUExecutionProvider": {}}}
MANIFEST |= {"release": "1.2.3", "level": "all", "config": {}, "notes": [], "started": None}
MANIFEST |= {"python": "", "runtime_file": "", "fingerprint": ""}


@fuzz
@given(changes=st.dictionaries(st.sampled_from(sorted(MANIFEST)), JSON | st.text("./\\\0 a1"), max_size=1))
def test_any_manifest(store, changes):
    folder = store.folder.parent.resolve()
    write(folder / "recording.json", json.dumps(MANIFEST | changes))
    with contextlib.suppress(BisectError):
        recording = read_recording(folder)
        assert recording.suspect.python is None
        assert all(path.resolve().is_relative_to(folder) for path in (recording.model, *recording.inputs))
