"""Models as they come, and files that are none, through the command line."""

import contextlib
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from onnx import helper, numpy_helper

from tests.support import needs
from tests.user_files import AS_EXPECTED, cli, parse, save, write

GRAPH = "g (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul (x, w) }"
TEXT = f'# A comment.\n<ir_version: 8, opset_import: ["" : 17]>\n{GRAPH}\n'
WEIGHTS = np.array([2, 3], np.float32)
RAW = WEIGHTS.tobytes()
LFS = "version https://git-lfs.github.com/spec/v1\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def external(location="w.bin", data=RAW, path="m/model.onnx"):
    model = parse(GRAPH)
    weight = model.graph.initializer[0]
    weight.CopyFrom(numpy_helper.from_array(WEIGHTS, "w"))
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    if data is not None:
        write(Path(path).parent / location, data)
    return write(path, model.SerializeToString())


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        os.symlink(target, path)
    # Wine reports success and makes none.
    needs(os.path.islink(path), "symbolic links can't be made here")
    return path


def hugging_face_cache():
    external(data=None, path="hub/blobs/aa")
    write("hub/blobs/bb", WEIGHTS.tobytes())
    link("hub/snapshots/1/w.bin", "../../blobs/bb")
    return link("hub/snapshots/1/model.onnx", "../../blobs/aa")


def linked_outside():
    write("secret", WEIGHTS.tobytes())
    link("m/w.bin", "../secret")
    return external(data=None)


def checkpoint():
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return "model.pt"


def nested(depth):
    branch = "y = If (c) <then_branch = g () => (bool y) {"
    return save(f"g (bool c) => (bool y) {{ {branch * depth} y = Not (c) {'}>' * depth} }}")


def functions(calls):
    """Function `i` calls each function that `calls[i]` lists."""
    model = parse("g (float x) => (float y) { y = f.F0 (x) }")
    for index, callees in enumerate(calls):
        nodes = [helper.make_node(f"F{callee}", ["x"], ["y"], domain="f") for callee in callees]
        model.functions.append(helper.make_function("f", f"F{index}", ["x"], ["y"], nodes, []))
    return save(model)


def without_opset():
    model = parse(GRAPH)
    del model.opset_import[:]
    return save(model)


GOOD = {
    "spaces and other scripts": lambda: write("мои модели/模型 1.onnx", parse(GRAPH).SerializeToString()),
    "text with BOM and CRLF": lambda: write("model.onnxtxt", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
    "text with CR": lambda: write("model.onnxtxt", TEXT.replace("\n", "\r")),
    "text in UTF-16": lambda: write("model.txt", TEXT.encode("utf-16")),
    "protobuf text": lambda: write("model.textproto", str(parse(GRAPH))),
    "json": lambda: write("model.json", json_format.MessageToJson(parse(GRAPH))),
    "old, with its initializer as an input": lambda: save(
        parse("g (float[2] w = {2, 3}, float[2] x) => (float[2] y) { y = Mul (x, w) }", opset=7, ir_version=3)
    ),
    "unsorted": lambda: save(GRAPH.replace("y = Mul (x, w)", "y = Neg (t) t = Mul (n, w) n = Neg (x)")),
    "external data": lambda: external("weights/w.bin"),
    "Hugging Face cache": hugging_face_cache,
}

BAD = {
    "missing": (lambda: "none.onnx", "does not exist"),
    "folder": (lambda: ".", "holds no .onnx file"),
    "empty": (lambda: write("m.onnx", ""), "is empty"),
    "LFS pointer": (lambda: write("m.onnx", LFS), "Git LFS pointer"),
    "web page": (lambda: write("m.onnx", "<!DOCTYPE html>"), "is a web page"),
    ".ort cut short": (lambda: write("m.ort", b"\x14\0\0\0ORTM\0\0"), "cut short"),
    ".ort by another name": (lambda: write("m.onnx", b"\x14\0\0\0ORTM\0\0"), "Rename it"),
    "checkpoint": (checkpoint, "PyTorch checkpoint"),
    "old checkpoint": (lambda: write("m.pth", pickle.dumps({}, 2)), "PyTorch checkpoint"),
    "safetensors": (lambda: write("m.safetensors", b'\x08\0\0\0\0\0\0\0{"w":{}}'), "safetensors file"),
    "truncated": (lambda: write("m.onnx", parse(GRAPH).SerializeToString()[:-20]), "cut short"),
    "truncated between fields": (without_opset, "cut short"),
    "a tensor": (lambda: write("m.pb", numpy_helper.from_array(WEIGHTS).SerializeToString()), "no ONNX graph"),
    "noise": (lambda: write("m.onnx", b"\xff\x01\x02" * 9), "not an ONNX model"),
    "bad text": (lambda: write("m.onnxtxt", TEXT.replace("=>", "->")), "line: 3"),
    "text in a fence": (lambda: write("m.onnxtxt", f"```onnx\n{TEXT}```"), "starts with '```onnx'"),
    "weights missing": (lambda: external(data=None), "w.bin, which is missing"),
    "weights short": (lambda: external(data=b"1234"), "has 4 bytes, and the model reads 8"),
    "weights in LFS": (lambda: external(data=LFS), "w.bin is a Git LFS pointer"),
    "weights above": (lambda: external("../w.bin"), "outside the model's folder"),
    "weights absolute": (lambda: external(os.path.abspath("w.bin")), "outside the model's folder"),
    "weights linked outside": (linked_outside, "outside the model's folder"),
    "too deep": (lambda: nested(25), "more than 24 deep"),
    "too many nodes": (lambda: functions([[i + 1] * 10 for i in range(7)]), "over 1,000,000 nodes"),
    "recursive": (lambda: functions([[1], [0]]), "calls itself"),
    "too large": (lambda: save("g (float[9999999, 9999999] x) => (float y) { y = Neg (x) }"), "beyond the limit"),
}


@pytest.mark.parametrize("form", GOOD)
@pytest.mark.usefixtures("no_workers")
def test_each_form_is_the_same_model(form):
    given, expected = write("x.json", "[1, 10]"), write("y.json", "[2, 30]")
    code, output = cli("run", GOOD[form](), "--input", given, "--expected", expected, "--suspect", "cpu", "--quick")
    assert code == 0, output
    assert AS_EXPECTED in output


@pytest.mark.parametrize("form", BAD)
@pytest.mark.usefixtures("no_workers")
def test_each_bad_file_is_named_for_what_it_is(form):
    make, message = BAD[form]
    code, output = cli("run", make(), "--suspect", "cpu")
    assert code == 2, output
    assert message in output
