"""Keeps to the protocol on ONNX Runtime, except for a model with a Sqrt. Usage: odd_program.py MISHAP FOLDER"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

mishap, folder = sys.argv[1], Path(sys.argv[-1])
request = json.loads((folder / "inputs.json").read_text())
feed = {e["name"]: np.fromfile(folder / e["file"], e["type"]).reshape(e["shape"]) for e in request["inputs"]}
model = (folder / "model.onnx").read_bytes()
if b"Sqrt" in model or mishap == "broken":
    if mishap in ("SIGSEGV", "SIGKILL"):
        os.kill(os.getpid(), getattr(signal, mishap))
    if mishap == "hang":
        time.sleep(600)
    if mishap == "silent":
        sys.exit()
    if mishap in ("load", "unable", "broken") or (mishap == "large" and any(v.max() > 100 for v in feed.values())):
        print(f"a harmless error\nno kernel <b>for</b> a node of {folder / 'model.onnx'}", file=sys.stderr)
        sys.exit({"unable": 2, "load": 3}.get(mishap, 1))
if mishap == "wrong":
    # The operator's field in the file, so that no name is touched.
    (folder / "model.onnx").write_bytes(model.replace(b'"\x04Sqrt', b'"\x04Tanh'))
results = onnxruntime.InferenceSession(folder / "model.onnx").run(request["outputs"], feed)
outputs = []
for index, (name, values) in enumerate(zip(request["outputs"], results, strict=True)):
    values.tofile(folder / f"{index}.bin")
    outputs.append({"name": name, "type": values.dtype.name, "shape": values.shape, "file": f"{index}.bin"})
(folder / "outputs.json").write_text(
    json.dumps({"runtime": 'odd """', "version": "1 " + sys.argv[-2], "outputs": outputs})
)
