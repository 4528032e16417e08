"""Tiny models, and the command line as a user meets it."""

from pathlib import Path

import onnx
from typer.testing import CliRunner

from bisect_ort.cli.main import app
from bisect_ort.tensors.store import Store

AS_EXPECTED = "the reference agrees and the suspect agrees"


def cli(*words):
    """The exit code, and all that was printed, as one line."""
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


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
