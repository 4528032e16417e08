"""The options that TensorRT needs when one worker loads many cuts of a model."""

from collections.abc import Mapping
from pathlib import Path

import onnx

# The second is TensorRT RTX's.
_PROFILES = ("trt_profile_", "nv_profile_")
# An engine is filed under its tensors' names, not its weights or attributes, so two cuts would share one.
_ENGINE_CACHES = ("trt_engine_cache_enable", "trt_dump_ep_context_model")
TIMING_CACHE_SINCE = 17


class TensorrtOptions:
    def __init__(self, timing_cache: Path | None) -> None:
        self._timing_cache = timing_cache
        self._original_inputs: set[str] | None = None

    def options(self, model: Path | None, given: Mapping[str, str]) -> dict[str, str]:
        """No `model` means the one that tests the provider."""
        options = {key: "False" if key in _ENGINE_CACHES else value for key, value in given.items()}
        if self._timing_cache:
            options = {"trt_timing_cache_enable": "True", **options, "trt_timing_cache_path": str(self._timing_cache)}
        if any(key.startswith(_PROFILES) for key in options) and not (model and self._profiles_fit(model)):
            options = {key: value for key, value in options.items() if not key.startswith(_PROFILES)}
        return options

    def _profiles_fit(self, model: Path) -> bool:
        """The user's profiles are for the inputs of the first model, where a missing one may be the very symptom.

        They must cover every dynamic input, so a cut with new ones runs without: TensorRT then takes the real shapes.
        """
        inputs = onnx.load(model, format="protobuf", load_external_data=False).graph.input
        if self._original_inputs is None:
            self._original_inputs = {value.name for value in inputs}
        return all(value.name in self._original_inputs or _is_static(value.type.tensor_type) for value in inputs)


def _is_static(tensor: onnx.TypeProto.Tensor) -> bool:
    # An integer input may be a shape, whose values need a profile too.
    floating = tensor.elem_type not in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return floating and tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim)
