"""The steps of the scorer that need a runtime, onnx or numpy. Runs on Python 3.7 and later."""

import json
import sys
from pathlib import Path

import numpy as np


def run(target, model, outputs, *runs):
    import onnxruntime as ort

    class Session(ort.InferenceSession):
        _enable_fallback = property(lambda self: False, lambda self, value: None)

    target = json.loads(target)
    levels = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, "ORT_" + levels[target["opt"]])
    for key, value in target.get("session_config", {}).items():
        options.add_session_config_entry(key, value)
    provider, settings = target["provider"], target.get("provider_options", {})
    extra = {"disabled_optimizers": set(target["disabled_optimizers"])} if "disabled_optimizers" in target else {}
    if provider in ort.get_available_providers():
        session = Session(model, options, providers=[(provider, settings) if settings else provider], **extra)
    else:
        import onnxruntime_ep_webgpu as plugin

        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
        options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == provider][:1], settings)
        session = Session(model, options, **extra)
    if provider not in session.get_providers():
        sys.exit(provider + " did not start")
    print("model loaded", flush=True)
    for path in runs:
        values = session.run(None, dict(np.load(path)))
    np.savez(outputs, *[value.astype(str) if value.dtype == object else value for value in values])


def compare(expected, actual):
    expected, actual = np.load(expected), np.load(actual)
    for index, name in enumerate(expected.files):
        want, got = expected[name], actual[name]
        if want.shape != got.shape:
            return print(f"output {index} has shape {got.shape}, not {want.shape}")
        if want.dtype.kind == "f":
            tolerance = 2e-2 if want.dtype == np.float16 else 1e-3
            finite = np.abs(want[np.isfinite(want)].astype(np.float64))
            scale = finite.mean() if finite.size else 0.0
            same = np.isclose(got, want, rtol=tolerance, atol=tolerance * scale + 1e-7, equal_nan=True)
        else:
            same = got == want
        if not np.all(same):
            return print(
                f"output {index} differs in {np.size(same) - np.count_nonzero(same)} of {np.size(same)} values"
            )


def nodes_in(graph):
    for node in graph.node:
        if node.op_type != "Constant":
            yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


def describe(path):
    import onnx

    model = onnx.load(path, load_external_data=False)
    nodes = [node for graph in (model.graph, *model.functions) for node in nodes_in(graph)]
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    print(json.dumps({"nodes": [[n.name, n.op_type] for n in nodes], "ir": model.ir_version, "opset": opsets.get("")}))


def unpack(repro, folder):
    import onnx
    from onnx.numpy_helper import to_array

    model = onnx.load(str(Path(repro, "model.onnx")))
    onnx.checker.check_model(model)
    onnx.save(model, str(Path(folder, "model.onnx")))
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value.name for value in model.graph.input if value.name not in constants]
    data_sets = sorted(Path(repro).glob("test_data_set_*"), key=lambda path: int(path.name.rsplit("_", 1)[1]))
    if not data_sets:
        sys.exit("no test_data_set_0")
    size = model.ByteSize()
    for number, data_set in enumerate(data_sets):
        feed = {name: to_array(onnx.load_tensor(str(data_set / f"input_{i}.pb"))) for i, name in enumerate(inputs)}
        size += sum(value.nbytes for value in feed.values())
        np.savez(Path(folder, f"run{number}.npz"), **feed)
    print(size)


if __name__ == "__main__":
    {"run": run, "compare": compare, "describe": describe, "unpack": unpack}[sys.argv[1]](*sys.argv[2:])
