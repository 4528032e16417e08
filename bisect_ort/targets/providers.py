"""What we know of each execution provider, as data. One that is not listed works with the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bisect_ort.errors import BisectError
from bisect_ort.targets import tuning
from bisect_ort.targets.target import BEHIND, Settings
from bisect_ort.targets.tuning import Tuning


@dataclass(frozen=True)
class Provider:
    name: str
    label: str
    # The package whose release `PROVIDER@VERSION` names, then those that must stand beside it.
    packages: tuple[str, ...] = ("onnxruntime",)
    tuning: Tuning = field(default_factory=Tuning)
    session_attributes: Mapping[str, Any] = field(default_factory=dict)
    # The build that held the provider before `packages` did, and the first release that `packages` work in.
    former_packages: tuple[str, ...] = ()
    since: str = "1.10"
    # What to try when it does not start.
    needs: str = ""
    approximated: tuple[str, ...] = ()
    # It builds an engine for each model, which can take minutes. So do most that we don't know.
    compiles: bool = True
    is_nvidias: bool = False

    @property
    def short(self) -> str:
        return self.label.lower()

    @property
    def family(self) -> str:
        """Providers that come in the same packages share their environments."""
        return next(provider.short for provider in (CPU, *PROVIDERS, self) if provider.packages == self.packages)


# It calls a web service and computes nothing.
AZURE = "AzureExecutionProvider"
CPU = Provider("CPUExecutionProvider", "CPU", tuning=tuning.CPU, compiles=False)
CUDA = Provider(
    "CUDAExecutionProvider",
    "CUDA",
    ("onnxruntime-gpu",),
    tuning.CUDA,
    needs="It needs an NVIDIA card, its driver, and the CUDA libraries, which cuda@VERSION installs.",
    approximated=("Conv",),
    compiles=False,
    is_nvidias=True,
)
TENSORRT = Provider(
    "TensorrtExecutionProvider",
    "TensorRT",
    ("onnxruntime-gpu",),
    tuning.TENSORRT,
    needs="It needs an NVIDIA card, its driver, the CUDA libraries, and TensorRT 10 on the library path: "
    "the wheels load libnvinfer.so.10 or nvinfer_10.dll, which TensorRT 11 does not have.",
    approximated=("Conv",),
    is_nvidias=True,
)
TENSORRT_RTX = Provider(
    "NvTensorRTRTXExecutionProvider",
    "TensorRT-RTX",
    ("onnxruntime", "onnxruntime-ep-nv-tensorrt-rtx"),
    tuning.TENSORRT_RTX,
    since="1.24",
    needs="It needs an RTX card of the 30 series or later, and a driver for CUDA 13. "
    "For CUDA 12, use tensorrt-rtx@onnxruntime-ep-nv-tensorrt-rtx-cu12.",
    approximated=("Conv",),
    is_nvidias=True,
)
DIRECTML = Provider(
    "DmlExecutionProvider",
    "DirectML",
    ("onnxruntime-windowsml",),
    tuning.DIRECTML,
    {"enable_mem_pattern": False},
    former_packages=("onnxruntime-directml",),
    needs="It needs a DirectX 12 adapter, which the option device_id picks.",
    approximated=("Sin", "Cos"),
    compiles=False,
)
_ACCELERATORS = (
    CUDA,
    TENSORRT,
    TENSORRT_RTX,
    DIRECTML,
    Provider("OpenVINOExecutionProvider", "OpenVINO", ("onnxruntime-openvino",), tuning.OPENVINO),
    Provider(
        "WebGpuExecutionProvider",
        "WebGPU",
        ("onnxruntime", "onnxruntime-ep-webgpu"),
        tuning.WEBGPU,
        former_packages=("onnxruntime-webgpu",),
        since="1.24.4",
        needs="It needs a GPU, and on Linux a Vulkan driver.",
        compiles=False,
    ),
    Provider("MIGraphXExecutionProvider", "MIGraphX", ("onnxruntime-migraphx",), tuning.MIGRAPHX),
    Provider(
        "QNNExecutionProvider",
        "QNN",
        ("onnxruntime-qnn",),
        tuning.QNN,
        needs="It needs a Snapdragon, or x86 for its simulator.",
    ),
)
# Core ML is in the plain package on every Mac, so its presence says nothing of what the user runs.
PROVIDERS = (*_ACCELERATORS, CPU, Provider("CoreMLExecutionProvider", "CoreML", tuning=tuning.COREML))


def default_suspect(built_in: tuple[str, ...], plugins: tuple[str, ...]) -> str:
    """The installed accelerator, else the CPU."""
    known = [provider.name for provider in _ACCELERATORS if provider.name in (*built_in, *plugins)]
    rocm = [name for name in built_in if name == "ROCMExecutionProvider"]
    return next(iter((*known, *plugins, *rocm)), CPU.name)


def find_provider(word: str, listed: tuple[str, ...] = ()) -> Provider | None:
    """By its short or full name in any letter case, among those we know and those that a runtime has `listed`."""
    unknown = (Provider(name, name.removesuffix("ExecutionProvider")) for name in listed)
    for provider in (*PROVIDERS, *unknown):
        name = provider.name.lower()
        if word.lower() in (provider.short, name, name.removesuffix("executionprovider")):
            return provider
    return None


def _behind(config: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The providers after the first, with their options."""
    try:
        return msgspec.json.decode(config.get(BEHIND, "{}"), type=dict[str, dict[str, str]])
    except msgspec.DecodeError as error:
        example = '{"CUDAExecutionProvider": {"use_tf32": "0"}}'
        raise BisectError(f"{BEHIND} is written as in {example}: {error}.") from None


def in_order(name: str, settings: Settings) -> list[tuple[str, dict[str, str]]]:
    """The providers of a session, with their options. TensorRT has CUDA for the nodes that it leaves."""
    providers = {name: dict(settings.options)}
    if name == TENSORRT.name:
        providers[CUDA.name] = {key: value for key, value in settings.options.items() if key == "device_id"}
    return list((providers | _behind(settings.config)).items())
