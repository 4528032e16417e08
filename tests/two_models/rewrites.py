"""Small models, and the real converters."""

import numpy as np
import onnx
import onnx_graphsurgeon
import onnxruntime
import onnxsim
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

from bisect_ort import diagnose
from tests.models import parse

RANDOM = np.random.RandomState(0)
IMAGE = {"x": RANDOM.randn(2, 3, 12, 12).astype(np.float32)}
ROWS = {"x": RANDOM.randn(8, 32).astype(np.float32)}


def weighted(text, **shapes):
    model, random = parse(text), np.random.RandomState(1)
    for name, shape in shapes.items():
        values = (
            random.uniform(0.5, 1.5, shape) if len(shape) == 1 else random.randn(*shape) / np.prod(shape[1:]) ** 0.5
        )
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    del model.opset_import[1:]
    return model


def network():
    """With all that a simplifier removes: batch norms, an Identity, a duplicate, shape arithmetic, a bias apart."""
    norms = {f"{part}{layer}": (8,) for part in "sbmv" for layer in (1, 2)}
    return weighted(
        """g (float[2, 3, 12, 12] x) => (float[2, 10] y) <int64[1] first = {0}, int64[1] rest = {-1}> {
        conv1 = Conv <pads = [1, 1, 1, 1]> (x, w1)
        norm1 = BatchNormalization(conv1, s1, b1, m1, v1)
        copy = Identity(norm1)
        leaky = LeakyRelu <alpha = 0.1> (copy)
        conv2 = Conv <pads = [1, 1, 1, 1]> (leaky, w2)
        norm2 = BatchNormalization(conv2, s2, b2, m2, v2)
        gate = Sigmoid(norm2)
        again = Sigmoid(norm2)
        gated = Mul(gate, norm2)
        scaled = Mul(gated, again)
        joined = Sub(scaled, leaky)
        relu = Relu(joined)
        conv3 = Conv(relu, w3)
        pool = AveragePool <kernel_shape = [3, 3], strides = [3, 3], pads = [1, 1, 1, 1]> (conv3)
        shape = Shape(pool)
        batch = Gather(shape, first)
        size = Concat <axis = 0> (batch, rest)
        flat = Reshape(pool, size)
        product = MatMul(flat, w4)
        logits = Add(product, bias)
        y = Tanh(logits) }""",
        **norms,
        w1=(8, 3, 3, 3),
        w2=(8, 8, 3, 3),
        w3=(8, 8, 1, 1),
        w4=(128, 10),
        bias=(10,),
    )


def normalizing(gain):
    """Squares of `gain`, under a root that no fusion knows."""
    return weighted(
        f"""g (float[N, 32] x) => (float[N, 32] y)
        <float gain = {{{gain}}}, float two = {{2}}, int64[1] last = {{-1}}> {{
        first = MatMul(x, w1)
        loud = Mul(first, gain)
        mean = ReduceMean(loud, last)
        centred = Sub(loud, mean)
        square = Pow(centred, two)
        variance = ReduceMean(square, last)
        deviation = Sqrt(variance)
        normal = Div(centred, deviation)
        second = MatMul(normal, w2)
        y = Tanh(second) }}""",
        w1=(32, 32),
        w2=(32, 32),
    )


def with_an_outlier():
    """One feature of `loud` is so large that 8 bits leave nothing for the others, and only the others matter."""
    model = weighted(
        """g (float[N, 32] x) => (float[N, 32] y) {
        first = Gemm(x, w1, b1)
        bent = Tanh(first)
        loud = Mul(bent, gains)
        second = Gemm(loud, w2, b2)
        again = Tanh(second)
        y = MatMul(again, w3) }""",
        w1=(32, 32),
        b1=(32,),
        b2=(32,),
        w3=(32, 32),
    )
    gains, weights = np.ones(32, np.float32), (np.random.RandomState(2).randn(32, 32) / 6).astype(np.float32)
    gains[0], weights[0] = 1000, 0
    model.graph.initializer.extend([numpy_helper.from_array(gains, "gains"), numpy_helper.from_array(weights, "w2")])
    return model


def edited(model, edit):
    graph = onnx_graphsurgeon.import_onnx(model)
    edit({node.name: node for node in graph.nodes}, graph)
    model, ir_version = onnx_graphsurgeon.export_onnx(graph.cleanup().toposort()), model.ir_version
    model.ir_version = ir_version
    del model.graph.value_info[:]
    return model


def simplified(model):
    return onnxsim.simplify(model)[0]


def anonymous(model):
    """Each inner value gets the name of another, so that names mislead."""
    graph = onnx_graphsurgeon.import_onnx(model)
    inner = [tensor for node in graph.nodes for tensor in node.outputs if tensor not in graph.outputs]
    for tensor, name in zip(inner, np.roll([tensor.name for tensor in inner], 2), strict=True):
        tensor.name = str(name)
    for number, node in enumerate(graph.nodes):
        node.name = f"n{number}"
    model, ir_version = onnx_graphsurgeon.export_onnx(graph), model.ir_version
    model.ir_version = ir_version
    return model


def in_float16(model, keep_io_types=True, **arguments):
    converter = OnnxModel(onnx.ModelProto.FromString(model.SerializeToString()))
    converter.convert_float_to_float16(keep_io_types=keep_io_types, **arguments)
    return converter.model


def quantized(model, folder, calibration=None, **arguments):
    source, target = folder / "to-quantize.onnx", folder / "quantized.onnx"
    onnx.save(model, source)
    if calibration is None:
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8, **arguments)
        return onnx.load(target)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([calibration])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(source, target, Reader(), **arguments)
    return onnx.load(target)


def compared(folder, original, rewritten, inputs, **options):
    onnx.save(original, folder / "original.onnx")
    onnx.save(rewritten, folder / "rewritten.onnx")
    return diagnose(folder / "original.onnx", inputs, suspect_model=folder / "rewritten.onnx", **options)


def outputs(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, inputs)[0]


def arguments_of(diagnosis):
    return eval(f"dict({diagnosis.rewrite.argument})")
