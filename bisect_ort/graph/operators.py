"""Families of operators, by what the ONNX specification lets them do."""

from onnx import NodeProto

from bisect_ort.graph.protos import walk

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)

# They round a float that they computed themselves to a small integer.
QUANTIZING = frozenset(
    {"DynamicQuantizeLinear", "QuantizeLinear", "QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat"}
    | {"QLinearConv", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearMatMul", "QLinearMul"}
    | {"QLinearSigmoid", "QLinearSoftmax"}
)

# Their result jumps when a float input passes some point.
STEPPING = QUANTIZING | (
    {"ArgMax", "ArgMin", "Ceil", "DynamicQuantizeMatMul", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax"}
    | {"Less", "LessOrEqual", "NonMaxSuppression", "Round", "Sign", "TopK"}
)

# Rounding inside them can decide their result: they add terms that may cancel, feed a state back, or take a step.
ILL_CONDITIONED = frozenset(
    {"AveragePool", "Conv", "ConvTranspose", "CumSum", "DFT", "Det", "Einsum", "Gemm", "GlobalAveragePool", "MatMul"}
    | {"Mean", "ReduceMean", "ReduceSum", "STFT", "Sum"}
    | {"GRU", "LSTM", "RNN", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "NonMaxSuppression"}
)

# The size of their result depends on the data.
SELECTING = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})


def may_be_random(node: NodeProto) -> bool:
    """A Dropout is, if its third input, `training_mode`, is true."""
    return any(n.op_type in RANDOM or (n.op_type == "Dropout" and any(n.input[2:])) for n in walk([node]))
