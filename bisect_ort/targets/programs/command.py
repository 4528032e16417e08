"""Any program that keeps to the protocol of docs/programs.md."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note, Quoted
from bisect_ort.targets.failure import Phase
from bisect_ort.targets.programs.dialect import Dialect, Finished
from bisect_ort.targets.programs.edges import Fitted
from bisect_ort.targets.target import Call
from bisect_ort.tensors.store import Array

_CANNOT_TELL, _DID_NOT_LOAD = 2, 3


class Command(Dialect):
    name = "command"
    advice = "It gets a folder with model.onnx and inputs.json, and must write outputs.json: see docs/programs.md."
    inside = False

    def identify(self, trial: Finished) -> None:
        reply = json.loads(trial.files["outputs.json"].read_bytes())
        self.label, self.release = str(reply.get("runtime") or "the command"), str(reply.get("version") or "")

    def call(self, model: Fitted, earlier: Finished | None) -> Call:
        files = {f"input_{index}.bin": each for index, each in enumerate(model.inputs)}
        listed = [
            {"name": each.name, "type": each.tensor.dtype.name, "shape": each.tensor.shape, "file": file}
            for file, each in files.items()
        ]
        request = {"inputs": listed, "outputs": list(model.outputs), "weights": model.weights}
        listing = self.store.put_bytes(json.dumps(request).encode())
        return Call((), {"inputs.json": listing, **{file: each.tensor.file for file, each in files.items()}})

    @staticmethod
    def read_outputs(files: Mapping[str, Path], stdout: str) -> dict[str, Array]:
        listed = json.loads(files["outputs.json"].read_bytes())["outputs"]
        for each in listed:
            if not isinstance(each["shape"], list) or not all(isinstance(size, int) for size in each["shape"]):
                raise ValueError(f"the shape of {each['name']} must be a list of integers, and is {each['shape']}")
        return {each["name"]: np.fromfile(files[each["file"]], each["type"]).reshape(each["shape"]) for each in listed}

    def cause(self, finished: Finished) -> tuple[Phase, str, Sequence[str]]:
        *before, last = finished.errors or [""]
        if finished.exit == _CANNOT_TELL:
            sentence = (
                "The command ended with code 2, which stands for trouble of its own: {last}. "
                "That is no fault of the model. Mend the program, or its arguments."
            )
            raise BisectError(Note(sentence, last=Quoted(last.rstrip("."))))
        return "load" if finished.exit == _DID_NOT_LOAD else "run", last, before
