"""`pplnn`, the command line of ppl.nn."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bisect_ort.targets.failure import Phase
from bisect_ort.targets.programs.dialect import MODEL, Dialect, Finished, Flags
from bisect_ort.targets.programs.edges import Fitted
from bisect_ort.targets.target import Call, Precision
from bisect_ort.tensors.store import Array

_VERSION = re.compile(r"ppl\.nn version: \[(.*?)\], commit: \[(.*?)\]")
_ERROR = re.compile(r"\[(?:ERROR|FATAL)\]\[.*?\]\[.*?\] *(.*)")


class Pplnn(Dialect):
    name = "pplnn"
    advice = "It needs an engine's flag, as in 'pplnn@--use-x86'."
    reserved = (
        *("--onnx-model", "--pmx-model", "--input", "--inputs", "--reshaped-inputs", "--in-shapes"),
        *("--save-outputs", "--save-data-dir", "--no-run", "--export-pmx-model", "--export-algo-file"),
    )

    def identify(self, trial: Finished) -> None:
        version = _VERSION.search(trial.stdout)
        self.label, self.release = "ppl.nn", "+".join(filter(None, version.groups())) if version else ""

    def call(self, model: Fitted, earlier: Finished | None) -> Call:
        # It can't map an empty file, and only warns of one that is too long.
        files = {
            f"input_{index}.bin": each.tensor.file if each.tensor.size else self.store.put_bytes(b"\0")
            for index, each in enumerate(model.inputs)
        }
        shapes = ",".join("_".join(map(str, each.tensor.shape)) for each in model.inputs)
        arguments = ["--onnx-model", MODEL]
        arguments += ["--inputs", ",".join(files)] if files else []
        arguments += ["--in-shapes", shapes] if shapes else []
        return Call((*arguments, "--save-outputs", "--save-data-dir", "."), files)

    @staticmethod
    def read_outputs(files: Mapping[str, Path], stdout: str) -> dict[str, Array]:
        listing = stdout.partition("----- output info -----")[2]
        outputs = {}
        for name, sizes, kind in re.findall(r"name: (\S+)\s+dim\(s\):([ \d]*).*?saved data type: (\w+)", listing, re.S):
            values = np.fromfile(files[f"pplnn_output-{name}.dat"], kind.lower())
            outputs[name] = values.reshape([int(size) for size in sizes.split()] or values.shape)
        return outputs

    def cause(self, finished: Finished) -> tuple[Phase, str, Sequence[str]]:
        """It logs errors that it gets over, and then the fatal one again at each level that passes it on."""
        errors = [match[1] for line in finished.errors if (match := _ERROR.match(line))] or finished.errors[-1:]
        phase: Phase = "run" if "----- input info -----" in finished.stdout else "load"
        start = "exec kernel[" if phase == "run" else "unsupported "
        telling = [at for at, line in enumerate(errors) if "[" in line or "failed" not in line]
        fatal = [at for at in telling if errors[at].startswith(start)]
        # The kernel of a body fails before the If or Loop around it does.
        at = next(iter(fatal if phase == "run" else fatal[::-1]), telling[-1] if telling else len(errors) - 1)
        return phase, errors[at] if errors else "", errors[:at]

    def precision(self, flags: Sequence[str]) -> Precision:
        narrow = "--use-fp16" in flags or ("--use-cuda" in flags and "float32" not in " ".join(flags).lower())
        return "float16" if narrow else "float32"

    def variants(self, flags: Sequence[str]) -> Sequence[Flags]:
        x86 = (Flags(("--disable-graph-fusion",)), Flags(("--disable-avx512",)), Flags(("--disable-avx-fma3",)))
        return (*(x86 if "--use-x86" in flags else ()), Flags(removed=("--use-fp16",)))
