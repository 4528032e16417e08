"""Tiny models, and the command line as a user meets it."""

from pathlib import Path

import onnx

from bisect_ort.tensors.store import Store


def parse(text, opset=17, ir_version=8):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n{text}')


def graph_taking(inputs):
    return parse(f"g ({inputs}) => (float y) {{ y = Constant <value_float = 1.0> () }}").graph


def save(model, path="model.onnx"):
    onnx.save(parse(model) if isinstance(model, str) else model, path)
    return str(path)


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return str(path)


def new_store(folder):
    (folder / "store").mkdir()
    return Store(folder / "store")
