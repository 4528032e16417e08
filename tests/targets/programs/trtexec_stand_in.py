"""trtexec's flags, files and messages as its source has them, around ONNX Runtime. Usage: RELEASE FLAGS...

It has no Erf, and its Sqrt is wrong under --fp16. The rules:
- onnx-tensorrt 10.0, ModelImporter.cpp: the parser refuses an output that has no element type.
- TensorRT 10.8, sampleInference.cpp: a size that depends on the data stays -1 in the name of a raw file, whose length
  was fixed before the run. Only --exportOutput has the final shape, on a line that makes it invalid JSON.
- Up to 10.0 an int8 input is bound as float32, and before 10 an int64 one as int32.
"""

import re
import sys

import numpy as np
import onnx
import onnxruntime

release, flags = sys.argv[1], dict(word.partition("=")[::2] for word in sys.argv[2:])
has_int64 = int(release.split(".")[0]) >= 10


def log(level, text):
    print(f"[01/02/2025-03:04:05] [{level}] {text}", file=sys.stdout if level == "I" else sys.stderr)


def fail(*errors):
    for error in (*errors, "Failed to create engine from model or file.", "Engine set up failed"):
        log("E", error)
    sys.exit(1)


def pairs(flag):
    return dict(pair.rsplit(":", 1) for pair in flags.get(flag, "").split(",") if pair)


def walk(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g)


def bound(dtype):
    if dtype == np.int8 and release.startswith(("8.", "10.0.")):
        return np.dtype(np.float32)
    return np.dtype(np.int32 if dtype == np.int64 and not has_int64 else dtype)


log("I", f"TensorRT version: {release}")
model = onnx.load(flags["--onnx"])
if not all(value.type.tensor_type.elem_type for value in model.graph.output):
    fail("[TRT] Failed to convert ONNX date type to TensorRT data type.", "Failed to parse onnx file")
for number, node in enumerate(walk(model.graph)):
    if node.op_type == "Erf":
        fail(
            f'[TRT] ModelImporter.cpp:726: While parsing node number {number} [Erf -> "{node.output[0]}"]:',
            "[TRT] ModelImporter.cpp:727: --- Begin node ---",
            f"[TRT] ModelImporter.cpp:728: {node}",
            "[TRT] ModelImporter.cpp:729: --- End node ---",
            "[TRT] ModelImporter.cpp:732: ERROR: builtin_op_importers.cpp:5428 In function importPlugin:"
            '\n[8] Assertion failed: creator && "Plugin not found"',
            "Failed to parse onnx file",
            "Parsing model failed",
        )
    if node.op_type == "Sqrt" and "--fp16" in flags:
        node.op_type = "Abs"

shapes = {n: [int(size) for size in text.split("x") if size != "scalar"] for n, text in pairs("--shapes").items()}
shape_tensors = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
feed = {}
for value in model.graph.input:
    name, dtype = value.name, onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    sizes = [size.dim_value or -1 for size in value.type.tensor_type.shape.dim]
    is_dynamic = -1 in sizes or name in shape_tensors
    if name in shapes and not is_dynamic:
        fail("Static model does not take explicit shapes since the shape of inference tensors will be determined")
    if is_dynamic and name not in shapes:
        log(
            "W", f"Dynamic dimensions required for input: {name}, but no shapes were provided. Automatically overriding"
        )
    if name in shape_tensors:
        feed[name] = np.array(shapes.get(name, [1] * sizes[0]), dtype)
    else:
        sizes = shapes.get(name, np.abs(sizes).tolist())
        feed[name] = np.fromfile(pairs("--loadInputs")[name], bound(dtype), int(np.prod(sizes))).reshape(sizes)
        feed[name] = feed[name].astype(dtype)

log("E", "Error[2]: [virtualMemoryBuffer.cpp::resizePhysical::160] Error Code 2: OutOfMemory (no further information)")
log("W", "[TRT] Skipping tactic 3 due to insufficient memory")
session = onnxruntime.InferenceSession(model.SerializeToString())
log("I", "Starting inference")
try:
    outputs = session.run(None, feed)
except Exception:
    log("E", "Error[7]: IExecutionContext::enqueueV3: Error Code 7: Internal Error (reshape would change volume)")
    log("E", "Error occurred during inference")
    sys.exit(1)
found = {node.output[0] for node in model.graph.node if node.op_type == "NonZero"}
entries = []
for value, array in zip(model.graph.output, outputs, strict=True):
    kind, sizes, final = bound(array.dtype), list(array.shape), ""
    if value.name in found:
        sizes[1], final = -1, f"Final shape is {'x'.join(map(str, array.shape))} reported by the output allocator.\n"
    file = f"{value.name}.output.{'.'.join(map(str, sizes))}.{kind.name.replace('float', 'fp')}.raw"
    raw = (array if "--exportOutput" in flags else array * 0).astype(kind).ravel()[: abs(int(np.prod(sizes)))]
    raw.tofile(re.sub(r"[^\w.,-]", "_", file))
    values = ", ".join(format(number, "g") for number in array.ravel().tolist())
    entries.append(f'{{ "name" : "{value.name}"\n  , "values" : [ {final}{values} ]\n  }}\n')
with open(flags["--exportOutput"], "w") as file:
    file.write(f"[\n  {', '.join(entries)}]\n")
