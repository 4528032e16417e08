"""`trtexec`, the command line of TensorRT 8.6 and later."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto

from bisect_ort.errors import BisectError
from bisect_ort.graph.protos import walk
from bisect_ort.targets.failure import Phase
from bisect_ort.targets.programs.dialect import MODEL, Dialect, Finished, Flags
from bisect_ort.targets.programs.edges import Fitted
from bisect_ort.targets.target import Call, Precision
from bisect_ort.tensors.store import Array, Tensor

# The releases from which an input of these types is bound as it is.
_INT64_SINCE, _INT8_SINCE = (10, 0), (10, 1)
_WITHOUT_INT8: dict[str, list[str]] = {"--int8": [], "--best": ["--fp16"]}
_NARROW = ("--fp16", "--bf16", "--int8", "--fp8", "--int4", "--best")
_VERSION = re.compile(r"TensorRT version: (\d+\.\d+\.\d+)")
_ENTRY = re.compile(r"^\[[\d/:-]+\] \[(\w)\] (?:\[TRT\] )?", re.M)
_LEFT_OPEN = re.compile(r"Dynamic dimensions required for input: (\S+), but no shapes were provided")
# What follows any failure, and says nothing of its cause.
_AFTERMATH = re.compile(
    r"Failed to parse onnx|Parsing model failed|Failed to create engine|Engine (set up failed|could not be created)"
    r"|Building engine failed|Network And Config setup failed|Network validation failed|Inference set up failed"
    r"|Error occurred during inference|Assertion engine != nullptr failed|--- (Begin|End) node ---"
)


class Trtexec(Dialect):
    name = "trtexec"
    advice = (
        "It needs TensorRT 8.6 or later, an NVIDIA card and its driver. Release 11 has no --fp16: convert the model."
    )
    results = "*output*"
    typed_outputs = True
    compiles = True
    reserved = (
        *("--onnx", "--loadEngine", "--saveEngine", "--loadInputs", "--shapes", "--minShapes", "--optShapes"),
        *("--maxShapes", "--inputIOFormats", "--outputIOFormats", "--exportOutput", "--dumpRawBindingsToFile"),
        *("--iterations", "--warmUp", "--duration", "--skipInference", "--noDataTransfers"),
        *("--timingCacheFile", "--exportTimes", "--exportProfile", "--exportLayerInfo"),
    )

    def identify(self, trial: Finished) -> None:
        version = _VERSION.search(trial.stdout)
        self.label, self.release = "TensorRT", version[1] if version else ""

    def call(self, model: Fitted, earlier: Finished | None) -> Call:
        # An input that turns out to hold sizes is set to ones, unless --shapes has its values.
        sizes = set(_LEFT_OPEN.findall(earlier.stderr)) if earlier else set()
        shapes = {each.name: each.tensor.shape for each in model.inputs if each.dynamic}
        shapes |= {each.name: tuple(self.store.get(each.tensor).ravel()) for each in model.inputs if each.name in sizes}
        loaded = {f"input_{index}.bin": each for index, each in enumerate(model.inputs) if each.name not in sizes}
        lists = {
            "--shapes": [f"{name}:{'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()],
            "--loadInputs": [f"{each.name}:{file}" for file, each in loaded.items()],
        }
        arguments = [f"--onnx={MODEL}", *(f"{flag}={','.join(items)}" for flag, items in lists.items() if items)]
        # The JSON has only six digits, but without it the outputs are not copied back for the raw files.
        arguments += ["--exportOutput=outputs.json", "--dumpRawBindingsToFile"]
        arguments += ["--iterations=1", "--warmUp=0", "--duration=0"]
        return Call(tuple(arguments), {file: self._as_bound(each.tensor).file for file, each in loaded.items()})

    @staticmethod
    def read_outputs(files: Mapping[str, Path], stdout: str) -> dict[str, Array]:
        outputs = {}
        for file, path in files.items():
            match = re.fullmatch(r"(\w+)\.output\.([\d.-]*)\.(\w+)\.raw", file)
            if not match:
                continue
            name, dtype = match[1], match[3].replace("fp", "float")
            shape = [int(size) for size in match[2].split(".") if size]
            if -1 in shape:
                # Its size depends on the data, and the raw file's was fixed before the run. Only the JSON has it.
                entry = files["outputs.json"].read_text().partition(f'"name" : "{name}"')[2].partition("]")[0]
                sizes, _, listed = entry.partition("Final shape is ")[2].partition(" reported by the output allocator.")
                shape, words = list(map(int, re.findall(r"\d+", sizes))), re.findall(r"[^\s,]+", listed)
                outputs[name] = np.array([float(w) if "float" in dtype else int(w) for w in words], dtype).reshape(
                    shape
                )
            else:
                outputs[name] = np.fromfile(path, dtype, int(np.prod(shape))).reshape(shape)
        return outputs

    def cause(self, finished: Finished) -> tuple[Phase, str, Sequence[str]]:
        _, *parts = _ENTRY.split("\n".join(finished.errors))
        errors = [text.strip() for level, text in zip(parts[::2], parts[1::2], strict=True) if level in "EF"]
        errors = [text for text in errors if not _AFTERMATH.search(text)] or errors or finished.errors[-1:]
        # The parser lists its errors from the innermost node out. The builder gets over those of single tactics.
        at = next((at for at, text in enumerate(errors) if text.startswith("ERROR: ")), len(errors) - 1)
        phase: Phase = "run" if "Starting inference" in finished.stdout else "load"
        return phase, errors[at] if errors else "", errors[:at]

    def precision(self, flags: Sequence[str]) -> Precision:
        if any(flag in flags for flag in _NARROW if flag != "--fp16"):
            return "bfloat16"
        if "--fp16" in flags:
            return "float16"
        return "float32" if "--noTF32" in flags else "tf32"

    def variants(self, flags: Sequence[str]) -> Sequence[Flags]:
        return Flags(removed=_NARROW), Flags(("--noTF32",), _NARROW), Flags(("--builderOptimizationLevel=0",))

    def flags_for(self, flags: Sequence[str], model: ModelProto, is_the_users: bool = False) -> Sequence[str]:
        """With neither a calibration nor Q/DQ nodes, trtexec makes the ranges of int8 up."""
        asked = [flag for flag in flags if flag in _WITHOUT_INT8]
        has_ranges = any(flag.startswith("--calib") for flag in flags) or any(
            node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in walk(model.graph.node)
        )
        if asked and not has_ranges and is_the_users:
            raise BisectError(
                f"With {asked[0]}, and neither --calib nor Q/DQ nodes, trtexec makes up the range of each tensor, "
                "so its results are wrong by design. Quantize the model, give --calib, or leave the flag out."
            )
        return flags if has_ranges else [new for flag in flags for new in _WITHOUT_INT8.get(flag, [flag])]

    def _as_bound(self, tensor: Tensor) -> Tensor:
        """The engine binds some types as others, and would misread their files without a word."""
        release = tuple(map(int, self.release.split(".")[:2])) if self.release else _INT8_SINCE
        if tensor.dtype == np.float64 or (tensor.dtype == np.int8 and release < _INT8_SINCE):
            return self.store.put(self.store.get(tensor).astype(np.float32))
        if tensor.dtype == np.int64 and release < _INT64_SINCE:
            return self.store.put(self.store.get(tensor).clip(-(2**31), 2**31 - 1).astype(np.int32))
        return tensor
