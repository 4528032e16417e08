import pytest

from bisect_ort.targets import binding, tuning
from bisect_ort.targets.target import Settings


@pytest.fixture(autouse=True)
def no_override(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)


def variants(provider, minor, nodes=None, **options):
    return {
        variant.summary: variant.settings for variant in provider.variants(Settings("all", options), nodes or {}, minor)
    }


@pytest.mark.parametrize(
    ("provider", "options", "precision"),
    [
        (tuning.CUDA, {}, "tf32"),
        (tuning.CUDA, {"use_tf32": "0"}, "float32"),
        (tuning.CUDA, {"use_tf32": "False"}, "float32"),
        (tuning.TENSORRT, {"trt_fp16_enable": "True"}, "float16"),
        (tuning.TENSORRT, {"trt_fp16_enable": "0"}, "tf32"),
        (tuning.OPENVINO, {}, "float32"),
        (tuning.OPENVINO, {"device_type": "GPU"}, "float16"),
        (tuning.OPENVINO, {"device_type": "CPU_FP16"}, "float16"),
        (tuning.OPENVINO, {"device_type": "GPU", "precision": "FP32"}, "float32"),
        (tuning.OPENVINO, {"device_type": "NPU", "precision": "ACCURACY"}, "float16"),
        (tuning.OPENVINO, {"load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "bf16"}}'}, "bfloat16"),
        (
            tuning.OPENVINO,
            {"device_type": "GPU", "load_config": '{"GPU":{"INFERENCE_PRECISION_HINT":"f32"}}'},
            "float32",
        ),
        (tuning.MIGRAPHX, {"migraphx_fp8_enable": "1"}, "bfloat16"),
        (tuning.QNN, {"backend_path": "QnnHtp.dll"}, "float16"),
        (tuning.QNN, {"backend_type": "cpu"}, "float32"),
        (tuning.COREML, {}, "float16"),
        (tuning.COREML, {"MLComputeUnits": "CPUAndGPU"}, "float16"),
        (tuning.COREML, {"MLComputeUnits": "CPUOnly"}, "float32"),
        (tuning.COREML, {"ModelFormat": "MLProgram"}, "float32"),
        (tuning.COREML, {"flags": "COREML_FLAG_CREATE_MLPROGRAM"}, "float32"),
    ],
)
def test_precision_follows_the_options(provider, options, precision):
    assert provider.precision(Settings("all", options)) == precision


def test_tf32_is_switched_off_the_way_that_the_release_allows():
    assert list(variants(tuning.CUDA, 18).values()) == [Settings("all", {"use_tf32": "0"})]
    assert list(variants(tuning.CUDA, 17).values()) == [Settings("all", environ={"NVIDIA_TF32_OVERRIDE": "0"})]
    assert variants(tuning.CUDA, 18, use_tf32="0") == {}


def test_a_switch_is_offered_only_for_the_operators_that_it_bears_on():
    assert "cuDNN's default algorithm" in variants(tuning.CUDA, 22, {"n": "ConvTranspose"})
    assert "cuDNN's default algorithm" not in variants(tuning.CUDA, 22, {"n": "Relu"})


def test_an_exclusion_adds_to_the_users():
    found = variants(tuning.TENSORRT, 22, {"a": "TopK"}, trt_op_types_to_exclude="NonZero")
    assert found["TopK left to CUDA"].options == {"trt_op_types_to_exclude": "NonZero,TopK"}


@pytest.mark.parametrize(
    ("name", "minor", "pinned"), [("a", 28, True), ("a", 27, False), ("a,b", 28, False), ("", 28, False)]
)
def test_a_node_is_pinned_where_the_release_and_its_name_allow(name, minor, pinned):
    entries = [settings.config for settings in variants(tuning.CUDA, minor, {name: "Relu"}).values()]
    assert ({"session.name_based_layer_assignment": f"cpu({name})"} in entries) == pinned


@pytest.mark.parametrize(
    ("key", "on", "off"), [("trt_cuda_graph_enable", "True", "False"), ("enable_cuda_graph", "1", "0")]
)
def test_graph_capture_is_switched_off_in_a_spelling_that_the_provider_takes(key, on, off):
    [variant] = binding.variants(Settings("all", {key: on}, session={"io_binding": "true"}))
    assert variant.settings.options == {key: off}


def test_an_npu_is_not_asked_for_float32():
    assert "float16 off" in variants(tuning.OPENVINO, 24, device_type="GPU")
    assert "float16 off" not in variants(tuning.OPENVINO, 24, device_type="NPU")


def test_a_variable_of_migraphx_overrules_its_option():
    options = tuning.MIGRAPHX.options({"migraphx_fp16_enable": "0"}, {"ORT_MIGRAPHX_FP16_ENABLE": "1"}, "x86_64")
    assert tuning.MIGRAPHX.precision(Settings("all", options)) == "float16"
