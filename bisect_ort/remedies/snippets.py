"""The lines that a user pastes to create a session with some settings."""

import json
import os
from pathlib import PureWindowsPath

from bisect_ort.targets.providers import CUDA, TENSORRT, find_provider
from bisect_ort.targets.target import CUSTOM_OPS, Runtime, Settings
from bisect_ort.targets.worker.ort_backend import OPENVINO

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_DISABLING_KEY_SINCE = 18
# The providers whose options C++ takes otherwise than by `AppendExecutionProvider(name, options)`.
_CPP_PROVIDERS = {
    "CUDAExecutionProvider": "Ort::CUDAProviderOptions provider;\nprovider.Update({0});\n"
    "options.AppendExecutionProvider_CUDA_V2(*provider);",
    "TensorrtExecutionProvider": "Ort::TensorRTProviderOptions provider;\nprovider.Update({0});\n"
    "options.AppendExecutionProvider_TensorRT_V2(*provider);",
    "OpenVINOExecutionProvider": "options.AppendExecutionProvider_OpenVINO_V2({0});",
    "DmlExecutionProvider": 'options.AppendExecutionProvider("DML", {0});',
}


def python(runtime: Runtime, new: Settings, model: str) -> str:
    """All that it takes in an empty script."""
    known = find_provider(runtime.provider)
    lines = ["import os"] if new.environ else []
    lines += [
        f"os.environ[{key!r}] = {value!r}  # before onnxruntime is imported" for key, value in new.environ.items()
    ]
    lines += ["import onnxruntime", *_registration(runtime.plugin), "", "options = onnxruntime.SessionOptions()"]
    if new.level != "all":
        lines.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_{_LEVELS[new.level]}")
    lines += [f"options.{name} = {value!r}" for name, value in (known.session_attributes if known else {}).items()]
    lines += [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in new.config.items() if k != CUSTOM_OPS]
    libraries = filter(None, new.config.get(CUSTOM_OPS, "").split(os.pathsep))
    lines += [f"options.register_custom_ops_library({path!r})" for path in libraries]
    arguments, options = [repr(model), "options"], dict(new.options)
    if runtime.plugin:
        kind = options.pop("device_type", "CPU" if runtime.provider == OPENVINO else "")[:3].upper()
        wanted = f"d.ep_name == {runtime.provider!r}" + (f" and d.device.type.name == {kind!r}" if kind else "")
        lines.append(f"devices = [d for d in onnxruntime.get_ep_devices() if {wanted}]")
        lines.append(f"options.add_provider_for_devices(devices[:1], {options!r})")
    else:
        providers: list[object] = [(runtime.provider, options) if options else runtime.provider]
        if known is TENSORRT:
            providers.append((CUDA.name, {key: options[key] for key in ("device_id",) if key in options}))
        arguments.append(f"providers={providers!r}")
    if new.disabled_optimizers:
        arguments.append(f"disabled_optimizers={list(new.disabled_optimizers)!r}")
    return "\n".join([*lines, "session = onnxruntime.InferenceSession(", f"    {', '.join(arguments)}", ")"])


def _registration(plugin: str | None) -> list[str]:
    """A plugin provider has no devices until its library is registered."""
    if not plugin:
        return []
    register = "onnxruntime.register_execution_provider_library('plugin', {})  # once in a process"
    if PureWindowsPath(plugin).name != plugin:
        return [register.format(repr(plugin))]
    return [f"import {plugin.replace('-', '_')} as plugin", register.format("plugin.get_library_path()")]


def cpp(runtime: Runtime, old: Settings, new: Settings, model: str) -> str:
    """Only what changes, since an application has its own way to add the provider."""
    lines = [f"// Set {_quoted(f'{key}={value}')} in the process's environment." for key, value in new.environ.items()]
    if new.level != old.level:
        lines.append(f"options.SetGraphOptimizationLevel(ORT_{_LEVELS[new.level]});")
    entries = {key: value for key, value in new.config.items() if old.config.get(key) != value}
    if new.disabled_optimizers:
        entries["optimization.disable_specified_optimizers"] = ";".join(new.disabled_optimizers)
        if int(runtime.release.split(".")[1]) < _DISABLING_KEY_SINCE:
            lines.append(f"// C++ has this entry only from release 1.{_DISABLING_KEY_SINCE} on.")
    lines += [f"options.AddConfigEntry({_quoted(key)}, {_quoted(value)});" for key, value in entries.items()]
    if new.options != old.options:
        pairs = ", ".join(f"{{{_quoted(key)}, {_quoted(value)}}}" for key, value in new.options.items())
        generic = f"options.AppendExecutionProvider({_quoted(runtime.provider)}, {{0}});"
        lines.append(_CPP_PROVIDERS.get(runtime.provider, generic).format(f"{{{pairs}}}"))
    return "\n".join([*lines, f"Ort::Session session(env, ORT_TSTR({_quoted(model)}), options);"])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
