"""Each form of input, and each mistake, through the command line."""

import base64
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from onnx import numpy_helper
from PIL import Image

from tests.user_files import AS_EXPECTED, cli, parse, save, write

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
X = np.ascontiguousarray(PIXELS.transpose(2, 0, 1)[None], np.float32)
K = np.array([5, 7], np.int64)
TEXT = json.dumps({"x": X.tolist(), "k": K.tolist()}, indent=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("g (float[N, 3, H, W] x, int64[2] k) => (float[N, 3, H, W] y, int64[2] n) { y = Neg (x) n = Neg (k) }")
    np.save("k.npy", K)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(*arrays, **named):
    np.savez("feed.npz", *arrays, **named)
    return ["--input", "feed.npz"]


def file(name, data):
    return ["--input", write(name, data)]


def as_x(name, data):
    return ["--input", f"x={write(name, data)}", "--input", "k=k.npy"]


def pb(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


def data_set(folder):
    write("sets/test_data_set_0/input_0.pb", pb(X))
    write("sets/test_data_set_0/input_1.pb", pb(K))
    return ["--input", folder]


def polygraphy(array):
    return {"array": base64.b64encode(npy(array)).decode(), "polygraphy_class": "ndarray"}


def picture(given):
    image = io.BytesIO()
    Image.fromarray(PIXELS[..., ::-1]).save(image, "PNG")
    write("photos/a.png", image.getvalue())
    return ["--input", f"x={given}", "--input", "k.npy", "--image-scale", "255", "--image-bgr"]


def checkpoint():
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(1))
    return ["--input", "x=x.pt"]


FORMS = {
    "npz": (lambda: npz(x=X, k=K), ""),
    "npz by position": (lambda: npz(X, K), "taken as x, k"),
    "npz with more": (lambda: npz(x=X, k=K, label=K), "no input named label"),
    "npy": (lambda: as_x("my 图像.npy", npy(X)), ""),
    "pb": (lambda: file("a.pb", pb(K, "k")) + file("b.pb", pb(X, "x")), ""),
    "data set": (lambda: data_set("sets/test_data_set_0"), ""),
    "data sets": (lambda: data_set("sets"), ""),
    "json with BOM and CRLF": (lambda: file("a.json", TEXT.replace("\n", "\r\n").encode("utf-8-sig")), ""),
    "json in UTF-16": (lambda: file("a.json", TEXT.encode("utf-16")), ""),
    "polygraphy": (lambda: file("a.json", json.dumps([{"x": polygraphy(X), "k": polygraphy(K)}])), ""),
    "raw": (lambda: [*as_x("x.bin", X.tobytes()), "--shape", "x=1x3x2x4"], "read as float32[1, 3, 2, 4]"),
    "raw with commas": (lambda: [*as_x("x.bin", X.tobytes()), "--shape", "x=1,3,2,4"], ""),
    "raw with underscores": (lambda: [*as_x("x.dat", X.tobytes()), "--shape", "x=1_3_2_4"], ""),
    "image": (lambda: picture("photos/a.png"), "NCHW, BGR, values 0 to 255"),
    "images": (lambda: picture("photos"), ""),
    "float64 and int32": (lambda: npz(x=X.astype("f8"), k=K.astype("i4")), "from float64 to float32"),
    "Fortran order": (lambda: npz(x=np.asfortranarray(X), k=K), "from Fortran order"),
    "byte order": (lambda: npz(x=X.astype(">f4"), k=K.astype(">i8")), "from the other byte order"),
}

MISTAKES = {
    "missing": (lambda: ["--input", "none.npz"], "none.npz does not exist"),
    "empty": (lambda: file("a.npz", ""), "is empty"),
    "LFS": (lambda: file("a.npz", "version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "cut short": (lambda: as_x("a.npy", npy(X)[:-9]), "damaged or cut short"),
    "wrong name": (lambda: npz(image=X, k=K), "holds image, but the model needs x (float32[N, 3, H, W])"),
    "wrong NAME": (lambda: ["--input", "key=k.npy"], "no input named key"),
    "no name": (lambda: file("a.npy", npy(X)), "does not say which input"),
    "one lacking": (lambda: npz(x=X), "lacks k"),
    "channels last": (lambda: npz(x=PIXELS[None], k=K), "Put the channels first"),
    "lossy": (lambda: npz(x=X, k=K / 2), "can't hold 2.5"),
    "raw without shape": (lambda: as_x("x.bin", X.tobytes()), "Add --shape x="),
    "raw doubles": (lambda: [*as_x("x.bin", X.astype("f8").tobytes()), "--shape", "x=1x3x2x4"], "8-byte values"),
    "bad json": (lambda: file("a.json", '{"x":\n[1,}'), "line 2"),
    "json in a fence": (lambda: file("a.json", f"```json\n{TEXT}\n```"), "a Markdown fence"),
    "json with a comment": (lambda: file("a.json", f"// mine\n{TEXT}"), "JSON has no comments"),
    "json with a last comma": (lambda: file("a.json", '{"k": [1, 2,]}'), "comma"),
    "json as Python prints it": (lambda: file("a.json", "{'k': [1, 2]}"), "where it has \"'k'"),
    "json cut short": (lambda: file("a.json", TEXT[:-2]), "ends too early"),
    "json with numbers in quotes": (lambda: file("a.json", '{"k": ["1", "2"]}'), "holds the text '1'"),
    "json with null": (lambda: file("a.json", '{"k": [1, null]}'), "null in JSON"),
    "ragged json": (lambda: as_x("a.json", "[[1], [2, 3]]"), "rows differ"),
    "json with a name twice": (lambda: file("a.json", '{"k": [1, 2], "k": [3, 4]}'), "names k twice"),
    "bad pb": (lambda: as_x("a.pb", X.tobytes()), "not an ONNX TensorProto"),
    "bad image": (lambda: as_x("a.png", "text"), "can't be read as an image"),
    "pickled dict": (lambda: file("a.npy", npy(np.array({"x": X}))), "never loaded"),
    "pickle": (lambda: file("a.pkl", pickle.dumps(X)), "never loaded"),
    "torch.save": (checkpoint, "never loaded"),
    "unknown form": (lambda: file("a.csv", "1,2"), "of no known form"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("no_workers")
def test_each_form_gives_the_runtime_the_same_values(form):
    make, note = FORMS[form]
    np.savez("expected.npz", y=-X, n=-K)
    code, output = cli("run", "model.onnx", *make(), "--expected", "expected.npz", "--suspect", "cpu", "--quick")
    assert code == 0, output
    assert note in output
    assert AS_EXPECTED in output


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.usefixtures("no_workers")
def test_each_mistake_is_named(mistake):
    make, message = MISTAKES[mistake]
    code, output = cli("run", "model.onnx", *make(), "--suspect", "cpu")
    assert code == 2, output
    assert message in output


@pytest.mark.usefixtures("no_workers")
def test_the_check_of_values_can_fail():
    np.savez("expected.npz", y=X, n=-K)
    _, output = cli("run", "model.onnx", *npz(x=X, k=K), "--expected", "expected.npz", "--suspect", "cpu", "--quick")
    assert "the reference differs in y and the suspect differs in y" in output


@pytest.mark.usefixtures("no_workers")
def test_generated_inputs_take_shape_and_range_and_say_so():
    np.savez("expected.npz", y=np.full((1, 3, 2, 4), -0.5), n=[-7, -7])
    flags = "--shape", "x=1x3x2x4", "--range", "x=0.5", "--range", "k=7:7", "--seed", "3"
    code, output = cli("run", "model.onnx", *flags, "--expected", "expected.npz", "--suspect", "cpu", "--quick")
    assert code == 0, output
    assert AS_EXPECTED in output
    assert "generated (seed 3" in output


@pytest.mark.parametrize(
    ("graph", "given", "expected"),
    [
        (
            """g (string[2] t, bfloat16[2] b, float8e4m3fn[2] e, int4[3] i)
            => (string[2] t2, float[2] b2, float[2] e2, float[3] i2) <float one = {1}> {
                t2 = Identity (t)  b2 = Cast <to = 1> (b)  e2 = Cast <to = 1> (e)  i2 = DequantizeLinear (i, one) }""",
            {"t": ["é", ""], "b": [1.5, -2], "e": [0.5, 448], "i": [-8, 7, 1]},
            {"t2": ["é", ""], "b2": [1.5, -2], "e2": [0.5, 448], "i2": [-8, 7, 1]},
        ),
        (
            """g (seq(float[N]) s, optional(float[1]) o, map(string, float) m)
            => (float[M] joined, bool present, seq(map(string, float)) labelled) {
                joined = ConcatFromSequence <axis = 0> (s)
                present = OptionalHasElement (o)
                row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (m)
                labelled = ai.onnx.ml.ZipMap <classlabels_strings = ["p", "q"]> (row) }""",
            {"s": [[1], [2, 3]], "m": {"b": 4}},
            {"joined": [1, 2, 3], "present": False, "labelled": [{"q": 4, "p": 0}]},
        ),
    ],
    ids=["narrow types and strings", "sequence, optional and map"],
)
def test_every_kind_of_value_reaches_the_runtime(graph, given, expected):
    model = parse(graph, opset=21, ir_version=10)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    flags = *file("feed.json", json.dumps(given)), "--expected", write("expected.json", json.dumps(expected))
    code, output = cli("run", save(model), *flags, "--suspect", "cpu", "--quick")
    assert code == 0, output
    assert AS_EXPECTED in output
