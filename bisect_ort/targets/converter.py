"""ONNX Runtime's own converters: the lines that call one, and a worker that runs those."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from bisect_ort.errors import BisectError
from bisect_ort.targets.process import CallError, Worker, WorkerDied, WorkerHung
from bisect_ort.tensors.store import Feed

Conversion: TypeAlias = Literal["float16", "int8-dynamic", "int8-static"]

_AROUND = """\
import os

import onnx
from {module} import {name}

out = {out!r}
while os.path.lexists(out):  # no file is overwritten
    out = os.path.splitext(out)[0] + "-new.onnx"
{lines}
print("Wrote", out)"""
# The function of the same name casts to float16 between two blocked nodes, where the values overflow again.
_TO_FLOAT16 = """\
model = OnnxModel(onnx.shape_inference.infer_shapes(onnx.load({model!r})))
{inference}model.remove_useless_cast_nodes()  # else a value between two blocked nodes can still pass through float16
model.convert_float_to_float16(
    use_symbolic_shape_infer={symbolic},
    keep_io_types={keeps_edges},
    {argument},
)
model.save_model_to_file(out)"""
_NO_INFERENCE = "model.infer_runtime_shape = lambda **_: None  # it can take minutes, and the types are known\n"
_TO_DYNAMIC = """\
quantize_dynamic(
    onnx.load({model!r}),
    out,
    {argument},
    # Else it passes over the bodies of an If or a Loop, and stops at a value whose type onnx can't infer.
    extra_options={{"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT}},
)"""
_TO_STATIC = """\


class Reader:
    samples = iter(feeds)  # define these: for each calibration sample, a dictionary of its input arrays

    def get_next(self):
        return next(self.samples, None)


quantize_static(
    onnx.load({model!r}),
    out,
    Reader(),
    {argument},
)"""
# Each with what it imports, and from where.
_LINES: dict[Conversion, tuple[str, str, str]] = {
    "float16": (_TO_FLOAT16, "OnnxModel", "onnxruntime.transformers.onnx_model"),
    "int8-dynamic": (_TO_DYNAMIC, "quantize_dynamic", "onnxruntime.quantization"),
    "int8-static": (_TO_STATIC, "quantize_static", "onnxruntime.quantization"),
}
_SECONDS = 3600


def argument_of(conversion: Conversion, kept: Sequence[str]) -> str:
    return f"{'node_block_list' if conversion == 'float16' else 'nodes_to_exclude'}={list(kept)!r}"


def lines_of(
    conversion: Conversion, model: str, out: str, kept: Sequence[str], symbolic: bool, keeps_edges: bool = True
) -> str:
    """`symbolic` if only ONNX Runtime's own shape inference knows the types of the model's nodes."""
    argument, inference = argument_of(conversion, kept), "" if symbolic else _NO_INFERENCE
    form, name, module = _LINES[conversion]
    lines = form.format(model=model, argument=argument, inference=inference, symbolic=symbolic, keeps_edges=keeps_edges)
    return _AROUND.format(module=module, name=name, out=out, lines=lines)


class Converter:
    def __init__(self, folder: Path) -> None:
        self._worker = Worker(Path(sys.executable), "converter", folder, folder / "converter.log")

    def run(self, lines: str, feeds: Sequence[Feed]) -> None:
        try:
            self._worker.call("convert", _SECONDS, lines=lines, feeds=list(map(dict, feeds)))
        except (CallError, WorkerDied, WorkerHung) as error:
            advice = "Convert it yourself, and name the result as --suspect-model."
            if isinstance(error, CallError) and error.type == "ModuleNotFoundError":
                advice = "Install that package beside bisect-ort."
            raise BisectError(f"ONNX Runtime's converter failed: {str(error).strip().rstrip('.')}. {advice}") from None

    def close(self) -> None:
        self._worker.close()
