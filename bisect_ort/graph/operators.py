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

# They add terms in an order of their choice, so a result in which the terms cancel is mostly rounding.
SUMMING = frozenset(
    {"AveragePool", "Conv", "ConvTranspose", "CumSum", "DFT", "Det", "Einsum", "Gemm", "GlobalAveragePool", "MatMul"}
    | {"Mean", "ReduceMean", "ReduceSum", "STFT", "Sum"}
)

# The size of their result depends on the data.
SELECTING = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})


def may_be_random(node: NodeProto) -> bool:
    """A Dropout is, if its third input, `training_mode`, is true."""
    return any(n.op_type in RANDOM or (n.op_type == "Dropout" and any(n.input[2:])) for n in walk([node]))
