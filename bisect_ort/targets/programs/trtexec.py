"""`trtexec`, the command line of TensorRT 8.6 and later."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bisect_ort.targets.failure import Phase
from bisect_ort.targets.programs.dialect import MODEL, Dialect, Finished, Flags
from bisect_ort.targets.programs.edges import Fitted
from bisect_ort.targets.target import Call, Precision
from bisect_ort.tensors.store import Array, Tensor

_INT64_SINCE = 10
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
    advice = "It needs TensorRT 8.6 or later, an NVIDIA card and its driver."
    results = "*.output.*.raw"
    reserved = (
        *("--onnx", "--loadEngine", "--saveEngine", "--loadInputs", "--shapes", "--minShapes", "--optShapes"),
        *("--maxShapes", "--inputIOFormats", "--outputIOFormats", "--exportOutput", "--dumpRawBindingsToFile"),
        *("--iterations", "--warmUp", "--duration", "--skipInference", "--noDataTransfers"),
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
            if match := re.fullmatch(r"(\w+)\.output\.([\d.]*)\.(\w+)\.raw", file):
                shape = [int(size) for size in match[2].split(".") if size]
                values = np.fromfile(path, match[3].replace("fp", "float"), int(np.prod(shape)))
                outputs[match[1]] = values.reshape(shape)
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
        if "--bf16" in flags or "--best" in flags:
            return "bfloat16"
        if any(flag in flags for flag in _NARROW):
            return "float16"
        return "float32" if "--noTF32" in flags else "tf32"

    def variants(self, flags: Sequence[str]) -> Sequence[Flags]:
        return Flags(removed=_NARROW), Flags(("--noTF32",), _NARROW), Flags(("--builderOptimizationLevel=0",))

    def _as_bound(self, tensor: Tensor) -> Tensor:
        """The engine narrows the types that it lacks, and would read half of a wider file without a word."""
        if tensor.dtype == np.float64:
            return self.store.put(self.store.get(tensor).astype(np.float32))
        if tensor.dtype == np.int64 and int(self.release.partition(".")[0] or _INT64_SINCE) < _INT64_SINCE:
            return self.store.put(self.store.get(tensor).clip(-(2**31), 2**31 - 1).astype(np.int32))
        return tensor
