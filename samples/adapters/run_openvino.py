"""OpenVINO itself, without ONNX Runtime, as a suspect. A device may follow the script's name; the default is CPU.

pip install openvino
bisect-ort run model.onnx --suspect 'command@python run_openvino.py'
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import openvino

DID_NOT_RUN, CANNOT_TELL, DID_NOT_LOAD = 1, 2, 3


def fail(error, code):
    print(" ".join(str(error).split()), file=sys.stderr)
    sys.exit(code)


# An error of this script is no fault of the runtime.
sys.excepthook = lambda kind, error, traceback: fail(repr(error), CANNOT_TELL)
device, folder = sys.argv[1] if len(sys.argv) > 2 else "CPU", Path(sys.argv[-1])
request = json.loads((folder / "inputs.json").read_text())
try:
    model = openvino.Core().compile_model(folder / "model.onnx", device, {"INFERENCE_PRECISION_HINT": "f32"})
except RuntimeError as error:
    fail(error, DID_NOT_LOAD)
# By position, since OpenVINO renames a tensor when it drops a node that does nothing.
arrays = [np.fromfile(folder / each["file"], each["type"]).reshape(each["shape"]) for each in request["inputs"]]
try:
    results = model(arrays)
except RuntimeError as error:
    fail(error, DID_NOT_RUN)

outputs = []
for index, name in enumerate(request["outputs"]):
    values, file = results[index], f"output_{index}.bin"
    values.tofile(folder / file)
    outputs.append({"name": name, "type": values.dtype.name, "shape": values.shape, "file": file})
reply = {"runtime": "OpenVINO", "version": version("openvino"), "outputs": outputs}
(folder / "outputs.json").write_text(json.dumps(reply))
