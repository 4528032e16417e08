"""What we know of each execution provider, as data. One that is not listed works with the defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bisect_ort.targets.target import Precision


def _openvino_precision(options: Mapping[str, str]) -> Precision:
    device = options.get("device_type", "CPU")
    default = "FP32" if device.startswith("CPU") or device.endswith("FP32") else "FP16"
    return "float16" if options.get("precision", default) == "FP16" else "float32"


@dataclass(frozen=True)
class Provider:
    name: str
    label: str
    # The package whose release `PROVIDER@VERSION` names, then those that must stand beside it.
    packages: tuple[str, ...] = ("onnxruntime",)
    session_attributes: Mapping[str, Any] = field(default_factory=dict)
    precision: Callable[[Mapping[str, str]], Precision] = lambda options: "float32"
    # The build that held the provider before `packages` did, and the first release that `packages` work in.
    former_packages: tuple[str, ...] = ()
    since: str = "1.10"

    @property
    def family(self) -> str:
        """Providers that come in the same packages share their environments."""
        return next(provider.short for provider in (CPU, *PROVIDERS, self) if provider.packages == self.packages)

    @property
    def short(self) -> str:
        return self.label.lower()


CPU = Provider("CPUExecutionProvider", "CPU")

# In the order in which the default suspect is chosen.
PROVIDERS = (
    Provider("CUDAExecutionProvider", "CUDA", ("onnxruntime-gpu",)),
    Provider("TensorrtExecutionProvider", "TensorRT", ("onnxruntime-gpu",)),
    Provider("DmlExecutionProvider", "DirectML", ("onnxruntime-directml",), {"enable_mem_pattern": False}),
    Provider("OpenVINOExecutionProvider", "OpenVINO", ("onnxruntime-openvino",), precision=_openvino_precision),
    Provider(
        "WebGpuExecutionProvider",
        "WebGPU",
        ("onnxruntime", "onnxruntime-ep-webgpu"),
        former_packages=("onnxruntime-webgpu",),
        since="1.24.4",
    ),
    CPU,
)


def find_provider(word: str, listed: tuple[str, ...] = ()) -> Provider | None:
    """By its short or full name in any letter case, among those we know and those that a runtime has `listed`."""
    unknown = (Provider(name, name.removesuffix("ExecutionProvider")) for name in listed)
    for provider in (*PROVIDERS, *unknown):
        if word.lower() in (
            provider.short,
            provider.name.lower(),
            provider.name.lower().removesuffix("executionprovider"),
        ):
            return provider
    return None
