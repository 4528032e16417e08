"""The lines that set ONNX Runtime up as a target was: for repro.py, and for the user to paste."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import PureWindowsPath

from bisect_ort.targets import binding, session_options
from bisect_ort.targets.pasted import SetupCode
from bisect_ort.targets.providers import CUDA, TENSORRT, find_provider, in_order
from bisect_ort.targets.target import DISABLED_KEY, DISABLED_KEY_SINCE, Runtime, Settings
from bisect_ort.targets.worker.ort_backend import OPENVINO

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
# The C++ classes for these options are missing in 1.20.
_THROUGH_THE_C_API = """std::vector<const char*> keys{{{keys}}}, values{{{values}}};
Ort@ProviderOptionsV2* provider = nullptr;
Ort::ThrowOnError(Ort::GetApi().Create@ProviderOptions(&provider));
Ort::ThrowOnError(Ort::GetApi().Update@ProviderOptions(provider, keys.data(), values.data(), keys.size()));
options.AppendExecutionProvider_@_V2(*provider);
Ort::GetApi().Release@ProviderOptions(provider);"""
# The providers whose options C++ takes otherwise than by `AppendExecutionProvider(name, options)`.
_CPP_PROVIDERS = {
    "CUDAExecutionProvider": _THROUGH_THE_C_API.replace("@", "CUDA"),
    "TensorrtExecutionProvider": _THROUGH_THE_C_API.replace("@", "TensorRT"),
    "OpenVINOExecutionProvider": "options.AppendExecutionProvider_OpenVINO_V2({0});",
    "DmlExecutionProvider": 'options.AppendExecutionProvider("DML", {0});',
    "CoreMLExecutionProvider": 'options.AppendExecutionProvider("CoreML", {0});',
}
_TENSORRT_FROM_PIP = """try:
    import tensorrt_libs  # loads the TensorRT that pip installed
except ImportError:
    pass"""
_OPENVINO_ON_WINDOWS = """if os.name == "nt":
    from onnxruntime.tools.add_openvino_win_libs import add_openvino_libs_to_path

    add_openvino_libs_to_path()"""


def in_python(runtime: Runtime, settings: Settings, path_of: Callable[[str], str]) -> SetupCode:
    known, options = find_provider(runtime.provider), dict(settings.options)
    imports = [f"os.environ[{key!a}] = {value!a}  # before the import" for key, value in settings.environ.items()]
    imports.append("import onnxruntime")
    once, arguments = [], []
    lines = ["options = onnxruntime.SessionOptions()"]
    lines.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_{_LEVELS[settings.level]}")
    attributes = {**(known.session_attributes if known else {}), **session_options.of_the_runtime(settings.session)}
    lines += [session_options.in_python(name, value) for name, value in attributes.items()]
    lines += [f"options.add_session_config_entry({k!a}, {v!a})" for k, v in settings.entries.items()]
    lines += [f"options.register_custom_ops_library(os.path.abspath({path_of(p)!a}))" for p in settings.custom_ops]
    if known in (CUDA, TENSORRT):
        once.append('if hasattr(onnxruntime, "preload_dlls"):\n    onnxruntime.preload_dlls()')
    if known is TENSORRT:
        once.append(_TENSORRT_FROM_PIP)
    if runtime.plugin:
        library = f"os.path.abspath({path_of(runtime.plugin)!a})"
        if PureWindowsPath(runtime.plugin).name == runtime.plugin:
            imports.append(f"import {runtime.plugin.replace('-', '_')} as plugin")
            library = "plugin.get_library_path()"
        kind = options.pop("device_type", "CPU" if runtime.provider == OPENVINO else "")[:3].upper()
        wanted = f"d.ep_name == {runtime.provider!a}" + (f" and d.device.type.name == {kind!a}" if kind else "")
        once.append(f"onnxruntime.register_execution_provider_library({runtime.provider!a}, {library})")
        once.append(f"devices = [d for d in onnxruntime.get_ep_devices() if {wanted}]")
        if "device_id" in options:
            by_id = "{d.ep_options.get('device_id', str(place)): d for place, d in enumerate(devices)}"
            once.append(f"device = {by_id}[{options['device_id']!a}]")
        else:
            once.append("device = devices[0]")
        lines.append(f"options.add_provider_for_devices([device], {options!a})")
    else:
        once += [_OPENVINO_ON_WINDOWS] * (runtime.provider == OPENVINO and runtime.system == "Windows")
        providers = [(name, given) if given else name for name, given in in_order(runtime.provider, settings)]
        arguments.append(f"providers={providers!a}")
    if settings.disabled_optimizers:
        arguments.append(f"disabled_optimizers={{{', '.join(map(ascii, settings.all_disabled_optimizers))}}}")
    setup = SetupCode(imports, once, lines, ", ".join(["options", *arguments]))
    wrapper = binding.wrapper_of(runtime.provider, settings)
    if wrapper:
        name, device = wrapper
        return replace(setup, wrapper=binding.source(name), wrapped=f"{name}(session, {device})")
    return setup


def in_cpp(runtime: Runtime, old: Settings, new: Settings, model: str) -> str:
    """Only what changes, since an application has its own way to add the provider."""
    lines = [f"// Set {_quoted(f'{key}={value}')} in the process's environment." for key, value in new.environ.items()]
    if new.level != old.level:
        lines.append(f"options.SetGraphOptimizationLevel(ORT_{_LEVELS[new.level]});")
    attributes = {name: text for name, text in new.session.items() if old.session.get(name) != text}
    lines += [session_options.in_cpp(name, value) for name, value in session_options.of_the_runtime(attributes).items()]
    entries = {key: value for key, value in new.config.items() if old.config.get(key) != value}
    if new.disabled_optimizers:
        entries[DISABLED_KEY] = ";".join(new.all_disabled_optimizers)
        if runtime.minor < DISABLED_KEY_SINCE:
            lines.append(f"// C++ has this entry only from release 1.{DISABLED_KEY_SINCE} on.")
    lines += [f"options.AddConfigEntry({_quoted(key)}, {_quoted(value)});" for key, value in entries.items()]
    if new.options != old.options:
        pairs = ", ".join(f"{{{_quoted(key)}, {_quoted(value)}}}" for key, value in new.options.items())
        generic = f"options.AppendExecutionProvider({_quoted(runtime.provider)}, {{0}});"
        keys, values = (", ".join(map(_quoted, part)) for part in (new.options, new.options.values()))
        lines.append(_CPP_PROVIDERS.get(runtime.provider, generic).format(f"{{{pairs}}}", keys=keys, values=values))
    return "\n".join([*lines, f"Ort::Session session(env, ORT_TSTR({_quoted(model)}), options);"])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
