"""The settings by which a runtime stores each model that it loads. A search loads hundreds, so it goes without."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bisect_ort.targets.target import Settings
from bisect_ort.targets.tuning import openvino_config

# By the form of the name, so that it holds for a provider that we don't know.
_STORES = re.compile(
    r"cache_?(dir|folder|path|key|enable)|dump|graph_dir$|(save|load)_(compiled|model)|profiling_\w*file|_to_file$"
    r"|^ep\.context_(enable|file)",
    re.I,
)
# TensorRT reads its calibration table from the engine cache's folder. `TensorrtOptions` keeps our cuts out of that.
_OF_TENSORRT = ("trt_engine_cache_", "trt_timing_cache_")
_VARIABLES = ("ORT_MIGRAPHX_MODEL_CACHE_PATH", "ORT_MIGRAPHX_SAVE_COMPILED_MODEL", "ORT_MIGRAPHX_LOAD_COMPILED_MODEL")


def without_caches(settings: Settings) -> tuple[Settings, list[str]]:
    """And the names of what was left out."""
    left_out: list[str] = []

    def kept(entries: Mapping[str, Any]) -> dict[str, Any]:
        stores = [key for key in entries if _STORES.search(key) and not key.startswith(_OF_TENSORRT)]
        left_out.extend(stores)
        return {key: inner(key, value) for key, value in entries.items() if key not in stores}

    def inner(key: str, value: object) -> object:
        """OpenVINO's `load_config` and the providers behind the first hold further options, as JSON."""
        if not isinstance(value, str):
            return value
        text = openvino_config(replace(settings, options={key: value})) if key == "load_config" else value
        before = len(left_out)
        try:
            cleaned = json.loads(text, object_hook=kept)
        except ValueError:
            return value
        return json.dumps(cleaned) if len(left_out) > before else value

    return replace(settings, options=kept(settings.options), config=kept(settings.config)), left_out


def switched_off_variables() -> dict[str, str]:
    """For a worker's environment. An empty one counts as not set."""
    return {name: "" for name in _VARIABLES if name in os.environ}
