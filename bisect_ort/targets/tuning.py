"""What each provider's settings mean: the precision they compute in, and their neighbours."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bisect_ort.targets.target import Precision, Settings, Variant

_CONVOLUTIONS = ("Conv", "ConvTranspose", "FusedConv")
_PRODUCTS = ("Conv", "Gemm", "MatMul", "MatMulNBits", "LSTM", "GRU", "Attention")
_INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "MatMulInteger", "ConvInteger")
_NO_TF32 = "NVIDIA_TF32_OVERRIDE"
# The built-in provider ignores the options that Python gives it. Both forms read them from the session's config.
_WEBGPU = "ep.webgpuexecutionprovider."
_PRECISION_HINT = re.compile(r'("INFERENCE_PRECISION_HINT"\s*:\s*")(b?f16|f32)', re.I)
_REDUCING = ("FP16_ENABLE", "BF16_ENABLE", "INT8_ENABLE", "FP8_ENABLE")
# Those that bear on results. Each has an option of the same name.
_TENSORRT_VARIABLES = """FP16_ENABLE BF16_ENABLE INT8_ENABLE INT8_CALIBRATION_TABLE_NAME DLA_ENABLE DLA_CORE
    INT8_USE_NATIVE_CALIBRATION_TABLE MIN_SUBGRAPH_SIZE MAX_PARTITION_ITERATIONS MAX_WORKSPACE_SIZE
    LAYER_NORM_FP32_FALLBACK SPARSITY_ENABLE BUILDER_OPTIMIZATION_LEVEL TACTIC_SOURCES OP_TYPES_TO_EXCLUDE"""
_SWITCHES = ("_ENABLE", "_FALLBACK", "_TABLE")
_FUSED_ACCURACY = "session.qdq_matmulnbits_accuracy_level"
_GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_FAST_MATH = "mlas.enable_gemm_fastmath_arm64_bfloat16"


def _on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true")


def _tf32_unless_overridden(settings: Settings) -> Precision:
    return "float32" if {**os.environ, **settings.environ}.get(_NO_TF32) == "0" else "tf32"


def _cuda(settings: Settings) -> Precision:
    return _tf32_unless_overridden(settings) if _on(settings.options.get("use_tf32", "1")) else "float32"


def _reduced(settings: Settings, prefix: str) -> Precision | None:
    """8 bits, as int8 and fp8 have at most, get the limits of bfloat16."""
    if any(_on(settings.options.get(f"{prefix}_{kind}_enable")) for kind in ("bf16", "int8", "fp8")):
        return "bfloat16"
    return "float16" if _on(settings.options.get(f"{prefix}_fp16_enable")) else None


def _openvino(settings: Settings) -> Precision:
    device, hint = settings.options.get("device_type", "CPU"), _PRECISION_HINT.search(openvino_config(settings))
    if hint and hint[2].lower() == "bf16":
        return "bfloat16"
    # An NPU has no float32, whatever it is asked for.
    if "NPU" in device or (hint and hint[2].lower() == "f16"):
        return "float16"
    default = "FP32" if device == "CPU" or device.endswith("FP32") or hint else "FP16"
    return "float16" if settings.options.get("precision", default) == "FP16" else "float32"


def openvino_config(settings: Settings) -> str:
    """The option holds JSON, or names a file that does."""
    config = settings.options.get("load_config", "")
    return Path(config).read_text("utf-8", "replace") if os.path.isfile(config) else config


def _openvino_switches(settings: Settings, nodes: Mapping[str, str]) -> Iterator["Switch"]:
    config = settings.options.get("load_config", "")
    if _PRECISION_HINT.search(config):
        yield Switch("f32 in load_config", {"load_config": _PRECISION_HINT.sub(r"\1f32", config)}, widens=True)
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        # With integer weights, it quantizes the activations of a MatMul too.
        devices, device = json.loads(openvino_config(settings) or "{}"), settings.options.get("device_type", "CPU")
        devices.setdefault(device, {})[_GROUP_SIZE] = "0"
        options, operators = {"load_config": json.dumps(devices)}, ("DequantizeLinear", "MatMulNBits")
        yield Switch(f"{_GROUP_SIZE}=0 in load_config", options, since=23, operators=operators, widens_fusions=True)
    yield from _pin_by_session(settings, nodes)


def _options_in(variables: Mapping[str, str], prefix: str, new_prefix: str, names: Iterable[str]) -> dict[str, str]:
    given = {name: variables[prefix + name] for name in names if variables.get(prefix + name)}
    switched = {name: str(value != "0") for name, value in given.items() if name.endswith(_SWITCHES)}
    return {new_prefix + name.lower(): value for name, value in (given | switched).items()}


def _tensorrt_options(given: Mapping[str, str], variables: Mapping[str, str], machine: str) -> Mapping[str, str]:
    """The provider reads its variables only if it gets no option, and we always give it some."""
    return given or _options_in(variables, "ORT_TENSORRT_", "trt_", _TENSORRT_VARIABLES.split())


def _migraphx_options(given: Mapping[str, str], variables: Mapping[str, str], machine: str) -> Mapping[str, str]:
    """Here a variable overrules the option."""
    return {**given, **_options_in(variables, "ORT_MIGRAPHX_", "migraphx_", _REDUCING)}


def _qnn_options(given: Mapping[str, str], variables: Mapping[str, str], machine: str) -> Mapping[str, str]:
    """It has no default backend. On x86 the HTP is simulated, and needs a chip to stand for."""
    backend = {} if given.keys() & {"backend_type", "backend_path"} else {"backend_type": "htp"}
    chip = {"soc_model": "60"} if machine.lower() in ("x86_64", "amd64") else {}
    return {**backend, **chip, **given}


def _qnn(settings: Settings) -> Precision:
    backend = settings.options.get("backend_path", settings.options.get("backend_type", "htp"))
    return "float16" if "htp" in backend.lower() else "float32"


def _is_coreml_program(settings: Settings) -> bool:
    """Before 1.21 the provider had one option, `flags`."""
    options = settings.options
    return options.get("ModelFormat") == "MLProgram" or "CREATE_MLPROGRAM" in options.get("flags", "")


def _coreml(settings: Settings) -> Precision:
    """An MLProgram keeps its tensors' types on any units. A NeuralNetwork has float32 on the CPU alone."""
    options = settings.options
    is_on_cpu = options.get("MLComputeUnits") == "CPUOnly" or "USE_CPU_ONLY" in options.get("flags", "")
    return "float32" if is_on_cpu or _is_coreml_program(settings) else "float16"


def _coreml_refusal(settings: Settings) -> str:
    if settings.options.get("RequireStaticInputShapes") == "1":
        return "With RequireStaticInputShapes it takes no node whose sizes are open: fix them, or leave that out."
    if not _is_coreml_program(settings):
        return "Its NeuralNetwork format takes no float16 nodes: try --suspect-option ModelFormat=MLProgram."
    return ""


@dataclass(frozen=True)
class Switch:
    """A change of settings, for the minor releases `since` to `until` and, if any are given, these `operators`.

    One that `widens` is offered only where it changes the precision. An entry in `only_if_set` is applied only where
    the user has set it, since older releases reject an option that they don't know.
    One that `widens_fusions` keeps the runtime from computing some nodes in int8, which it does by design.
    """

    summary: str
    options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    environ: Mapping[str, str] = field(default_factory=dict)
    session: Mapping[str, str] = field(default_factory=dict)
    only_if_set: Mapping[str, str] = field(default_factory=dict)
    since: int = 0
    until: int = 999
    operators: tuple[str, ...] = ()
    widens: bool = False
    widens_fusions: bool = False
    is_on_cpu: bool = False
    is_another_backend: bool = False

    def apply(self, settings: Settings) -> Settings:
        present = {key: value for key, value in self.only_if_set.items() if key in settings.options}
        return replace(
            settings,
            options={**settings.options, **self.options, **present},
            config={**settings.config, **self.config},
            environ={**settings.environ, **self.environ},
            session={**settings.session, **self.session},
        )


# For any provider. A race or a shared buffer can show in any node.
_OF_THE_SESSION = (
    Switch("one thread", session={"intra_op_num_threads": "1"}),
    Switch("memory reuse off", session={"enable_mem_reuse": "false"}),
    Switch("memory patterns off", session={"enable_mem_pattern": "false"}),
    # The optimizer fuses integer weights and their MatMul into a MatMulNBits that quantizes the activations too.
    Switch(
        f"{_FUSED_ACCURACY}=0",
        config={_FUSED_ACCURACY: "0"},
        since=19,
        operators=("DequantizeLinear",),
        widens_fusions=True,
    ),
)


def _pin_by_session(settings: Settings, nodes: Mapping[str, str]) -> Iterator[Switch]:
    if nodes and all(name and not set(name) & set(",;()=") for name in nodes):
        entry = {"session.name_based_layer_assignment": f"cpu({', '.join(nodes)})"}
        yield Switch(f"nodes whose names contain {' or '.join(nodes)} on the CPU", config=entry, since=28)


def _pin_webgpu(settings: Settings, nodes: Mapping[str, str]) -> Iterator[Switch]:
    if nodes and all(nodes):
        key = _WEBGPU + "forceCpuNodeNames"
        names = filter(None, (settings.config.get(key), *nodes))
        yield Switch(f"{', '.join(nodes)} on the CPU", config={key: "\n".join(names)})


def _exclude_by_operator(option: str, behind: str, settings: Settings, nodes: Mapping[str, str]) -> Iterator[Switch]:
    if operators := sorted(set(nodes.values())):
        excluded = ",".join(filter(None, (settings.options.get(option), *operators)))
        yield Switch(f"{', '.join(operators)} left to {behind}", {option: excluded}, since=21)
    yield from _pin_by_session(settings, nodes)


@dataclass(frozen=True)
class Tuning:
    """`options` completes the user's, from the variables and the architecture of the provider's machine.

    `errors_stick` is whether an error may break the device for the rest of the process, as CUDA's do.
    """

    precision: Callable[[Settings], Precision] = lambda settings: "float32"
    switches: tuple[Switch, ...] = ()
    for_nodes: Callable[[Settings, Mapping[str, str]], Iterator[Switch]] = _pin_by_session
    options: Callable[[Mapping[str, str], Mapping[str, str], str], Mapping[str, str]] = lambda given, *machine: given
    errors_stick: Callable[[Settings], bool] = lambda settings: True
    advice_on_refusal: Callable[[Settings], str] = lambda settings: ""

    def variants(self, settings: Settings, nodes: Mapping[str, str], minor: int) -> Iterator[Variant]:
        for switch in (*self.switches, *self.for_nodes(settings, nodes), *(_OF_THE_SESSION if nodes else ())):
            changed = switch.apply(settings)
            bears = not switch.operators or not set(switch.operators).isdisjoint(nodes.values())
            differs = self.precision(changed) != self.precision(settings) if switch.widens else changed != settings
            if switch.since <= minor <= switch.until and bears and differs:
                yield Variant(
                    switch.summary, changed, switch.is_on_cpu, switch.widens_fusions, switch.is_another_backend
                )


_FULL_TENSORRT = dict.fromkeys(("trt_fp16_enable", "trt_bf16_enable", "trt_int8_enable"), "False")

CPU = Tuning(
    lambda settings: "bfloat16" if _on(settings.config.get(_FAST_MATH)) else "float32",
    (
        Switch("bfloat16 fast math off", config={_FAST_MATH: "0"}, widens=True),
        Switch(
            "weight prepacking off", config={"session.disable_prepacking": "1"}, operators=_PRODUCTS + _INTEGER_PRODUCTS
        ),
        Switch(
            "int8 products without saturation",
            config={"session.x64quantprecision": "1"},
            since=13,
            operators=(*_INTEGER_PRODUCTS, "DequantizeLinear"),
        ),
        Switch(
            "QDQ fusions off",
            config={"session.disable_quant_qdq": "1"},
            operators=("QuantizeLinear", "DequantizeLinear"),
        ),
    ),
    lambda settings, nodes: iter(()),
    errors_stick=lambda settings: False,
)
CUDA = Tuning(
    _cuda,
    (
        Switch("TF32 off", {"use_tf32": "0"}, since=18, widens=True),
        Switch(f"TF32 off ({_NO_TF32}=0)", environ={_NO_TF32: "0"}, until=17, widens=True),
        Switch("cuDNN's default algorithm", {"cudnn_conv_algo_search": "DEFAULT"}, operators=_CONVOLUTIONS),
        Switch("cuDNN's heuristic search", {"cudnn_conv_algo_search": "HEURISTIC"}, operators=_CONVOLUTIONS),
        Switch("NHWC layout off", only_if_set={"prefer_nhwc": "0"}),
    ),
)
TENSORRT = Tuning(
    lambda settings: _reduced(settings, "trt") or _tf32_unless_overridden(settings),
    (
        Switch("reduced precision off", only_if_set=_FULL_TENSORRT, widens=True),
        Switch(f"float32 throughout ({_NO_TF32}=0)", environ={_NO_TF32: "0"}, only_if_set=_FULL_TENSORRT, widens=True),
        Switch("builder optimizations off", {"trt_builder_optimization_level": "0"}, since=15),
    ),
    partial(_exclude_by_operator, "trt_op_types_to_exclude", "CUDA"),
    _tensorrt_options,
)
# It keeps the model's types, and has no option for TF32.
TENSORRT_RTX = Tuning(
    lambda settings: "tf32", for_nodes=partial(_exclude_by_operator, "nv_op_types_to_exclude", "the CPU")
)
DIRECTML = Tuning(
    switches=(
        Switch("DirectML graph fusion off", config={"ep.dml.disable_graph_fusion": "1"}, since=14),
        Switch("metacommands off", {"disable_metacommands": "true"}, since=17),
    )
)
OPENVINO = Tuning(
    _openvino,
    (
        Switch("float16 off", {"precision": "FP32"}, since=18, widens=True),
        Switch("static shapes", {"disable_dynamic_shapes": "true"}, since=17),
    ),
    _openvino_switches,
    errors_stick=lambda settings: not settings.options.get("device_type", "CPU").startswith("CPU"),
)
WEBGPU = Tuning(
    switches=(
        Switch("NCHW layout", config={_WEBGPU + "preferredLayout": "NCHW"}),
        Switch("buffer cache off", config={_WEBGPU + "storageBufferCacheMode": "disabled"}),
    ),
    for_nodes=_pin_webgpu,
)
MIGRAPHX = Tuning(
    lambda settings: _reduced(settings, "migraphx") or "float32",
    (
        Switch(
            "reduced precision off",
            environ={f"ORT_MIGRAPHX_{name}": "0" for name in _REDUCING},
            only_if_set={f"migraphx_{name.lower()}": "0" for name in _REDUCING},
            widens=True,
        ),
    ),
    options=_migraphx_options,
)
QNN = Tuning(_qnn, options=_qnn_options)
COREML = Tuning(
    _coreml,
    (
        Switch("the MLProgram format", {"ModelFormat": "MLProgram"}, since=21, is_another_backend=True),
        Switch("the NeuralNetwork format", only_if_set={"ModelFormat": "NeuralNetwork"}, is_another_backend=True),
        Switch("Core ML off the Neural Engine", {"MLComputeUnits": "CPUAndGPU"}, since=21),
        Switch("Core ML off the GPU", {"MLComputeUnits": "CPUAndNeuralEngine"}, since=21),
        Switch("Core ML on the CPU only", {"MLComputeUnits": "CPUOnly"}, since=21, is_on_cpu=True),
        Switch("nodes of open sizes left to the CPU", {"RequireStaticInputShapes": "1"}, since=21, is_on_cpu=True),
    ),
    advice_on_refusal=_coreml_refusal,
)
