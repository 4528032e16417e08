"""The part of a repro's script that knows the runtime: how to start it as the suspect was started."""

import os
from collections.abc import Collection, Mapping
from pathlib import PureWindowsPath

from bisect_ort.probe.problem import Outcome, Problem
from bisect_ort.repro.disclosure import without_paths
from bisect_ort.repro.text import render
from bisect_ort.targets.providers import CPU, CUDA, TENSORRT, find_provider
from bisect_ort.targets.target import CUSTOM_OPS, Settings
from bisect_ort.targets.worker.ort_backend import OPENVINO

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
# They name the inputs or the files of the user's model, and the cuts ran without them.
_MODEL_BOUND = ("trt_profile_", "trt_engine_cache_", "trt_dump_ep_context_model")


def session_code(problem: Problem, outcome: Outcome, operators: Collection[str]) -> dict[str, str]:
    """The `imports` and the `functions` of a script, for culprits with these `operators`.

    They define `start(model)`, whose result has `run(None, feed)`. Where another provider could step in, they also
    define `check_placement(model, feed)` and `check_provider()`, which may `give_up`.
    """
    runtime, settings = problem.suspect.runtime, problem.suspect.settings
    known, plugin = find_provider(runtime.provider), runtime.plugin or ""
    options, placement = shareable(settings.options), outcome.placement or {}
    device = options.get("device_type", "CPU" if runtime.provider == OPENVINO else "")[:3].upper()
    if plugin:
        options.pop("device_type", None)
    providers: list[object] = [(runtime.provider, options) if options else runtime.provider]
    if known is TENSORRT:
        providers.append((CUDA.name, {key: options[key] for key in ("device_id",) if key in options}))
    is_library = PureWindowsPath(plugin).name != plugin
    nodes = problem.graph.nodes.values()
    elsewhere = {node.op_type for node in nodes if placement.get(node.name, runtime.provider) != runtime.provider}
    values = {
        "provider": runtime.provider,
        "providers": providers,
        "options": options,
        "on_cpu": known is CPU,
        "level": _LEVELS[settings.level],
        "attributes": known.session_attributes if known else {},
        "config": shareable(settings.config),
        "custom_ops": libraries_of(settings),
        "disabled": list(settings.disabled_optimizers),
        "environ": shareable(settings.environ),
        "plugin_library": PureWindowsPath(plugin).name if is_library else "",
        "plugin_module": "" if is_library else plugin.replace("-", "_"),
        "device": device,
        "preload": known in (CUDA, TENSORRT),
        "openvino_on_windows": runtime.provider == OPENVINO and runtime.system == "Windows" and not plugin,
        "operators": sorted(set(operators) - elsewhere),
    }
    return {part: render("onnxruntime.py.jinja", part=part, **values).strip() for part in ("imports", "functions")}


def shareable(entries: Mapping[str, str]) -> dict[str, str]:
    """A path is cut down to its last part, which the script then looks for in the working directory."""

    def short(value: str) -> str:
        is_path = PureWindowsPath(value).name != value and "{" not in value and bool(value)
        return PureWindowsPath(without_paths(value)).name or "." if is_path else without_paths(value)

    return {
        key: short(value) for key, value in entries.items() if key != CUSTOM_OPS and not key.startswith(_MODEL_BOUND)
    }


def libraries_of(settings: Settings) -> list[str]:
    return [PureWindowsPath(path).name for path in settings.config.get(CUSTOM_OPS, "").split(os.pathsep) if path]
