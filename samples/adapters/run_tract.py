"""tract as a suspect.

pip install tract numpy
bisect-ort run model.onnx --suspect 'command@python run_tract.py'
"""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import tract

DID_NOT_RUN, CANNOT_TELL, DID_NOT_LOAD = 1, 2, 3
# A backtrace would be part of every message.
os.environ["RUST_BACKTRACE"] = "0"


def fail(error, code):
    print(" ".join(str(error).split()), file=sys.stderr)
    sys.exit(code)


def to_numpy(tensor):
    try:
        return tensor.to_numpy()
    except tract.TractError:
        # What is computed from a shape has a symbolic type, which is int64 in ONNX.
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


# An error of this script is no fault of the runtime.
sys.excepthook = lambda kind, error, traceback: fail(repr(error), CANNOT_TELL)
folder = Path(sys.argv[-1])
request = json.loads((folder / "inputs.json").read_text())
given = request["inputs"]
try:
    model = tract.onnx().load(folder / "model.onnx")
    # tract plans for known sizes, and would hold the model to the names that it declares for open ones.
    for index, each in enumerate(given):
        kind = each["type"].replace("float", "f").replace("uint", "u").replace("int", "i")
        model.set_input_fact(index, ",".join([*map(str, each["shape"]), kind]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    runnable = model.into_model().into_runnable()
except tract.TractError as error:
    fail(error, DID_NOT_LOAD)
arrays = (np.fromfile(folder / each["file"], each["type"]).reshape(each["shape"]) for each in given)
tensors = list(map(tract.Tensor.from_numpy, arrays))
try:
    results = runnable.run(tensors)
except tract.TractError as error:
    fail(error, DID_NOT_RUN)

outputs = []
for index, (name, result) in enumerate(zip(request["outputs"], results, strict=True)):
    values, file = to_numpy(result), f"output_{index}.bin"
    values.tofile(folder / file)
    outputs.append({"name": name, "type": values.dtype.name, "shape": values.shape, "file": file})
(folder / "outputs.json").write_text(json.dumps({"runtime": "tract", "version": version("tract"), "outputs": outputs}))
