"""Families of operators, by what the ONNX specification lets them do."""

from onnx import NodeProto

from bisect_ort.graph.protos import walk

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)

# Operators on quantized tensors, which keep the float that they round to themselves.
QUANTIZED = frozenset(
    {"QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat", "QLinearConv", "QLinearGlobalAveragePool"}
    | {"QLinearLeakyRelu", "QLinearMatMul", "QLinearMul", "QLinearSigmoid", "QLinearSoftmax"}
)

# They round a float to a small integer.
QUANTIZING = QUANTIZED | {"DynamicQuantizeLinear", "QuantizeLinear"}

# Their result jumps when a float input passes some point.
STEPPING = QUANTIZING | (
    {"ArgMax", "ArgMin", "Ceil", "DynamicQuantizeMatMul", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax"}
    | {"Less", "LessOrEqual", "NonMaxSuppression", "Round", "Sign", "TopK"}
)

# The float inputs that set a size or a form, by position.
SETTINGS_AT = {"Dropout": (1,), "OneHot": (0, 1), "Pow": (1,), "Range": (1, 2), "Resize": (1, 2), "Upsample": (1,)}

# They are approximated to a fixed distance, so a tiny result may be off by much of itself.
CURVES = frozenset(
    {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BiasGelu", "Celu", "Cos", "Elu", "Erf", "FastGelu", "Gelu"}
    | {"HardSigmoid", "HardSwish", "Log", "LogSoftmax", "Mish", "QuickGelu", "Selu", "Sigmoid", "Sin", "Sinh"}
    | {"Softplus", "Swish", "Tan", "Tanh"}
)

# Each value of their result comes from one value of each input.
ELEMENTWISE = (CURVES - {"LogSoftmax"}) | (
    {"Abs", "Add", "BatchNormalization", "Cast", "CastLike", "Ceil", "Clip", "Cosh", "DequantizeLinear", "Div", "Exp"}
    | {"Floor", "LeakyRelu", "Max", "Mean", "Min", "Mul", "Neg", "PRelu", "Pow", "Reciprocal", "Relu", "Round"}
    | {"Shrink", "Sign", "Softsign", "Sqrt", "Sub", "Sum", "ThresholdedRelu", "Where"}
)

# They only move or pick values.
MOVING = frozenset(
    {"Compress", "Concat", "ConstantOfShape", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather"}
    | {"GatherElements", "GatherND", "GlobalMaxPool", "Identity", "MaxPool", "Pad", "ReduceMax", "ReduceMin"}
    | {"Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze"}
)

# They add up values along some axes: to give the sum or the like, or to divide by it.
REDUCING = frozenset(
    {"GlobalAveragePool", "GlobalLpPool", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean"}
    | {"ReduceSum", "ReduceSumSquare"}
)
_BY_SQUARES = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization", "RMSNormalization"}
    | {"SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
)
NORMALIZING = _BY_SQUARES | {"LogSoftmax", "Softmax"}
SQUARING = _BY_SQUARES | {"GlobalLpPool", "ReduceL2", "ReduceSumSquare"}

# They hold a matrix product or a convolution, which is all that an NVIDIA card computes in TF32.
USING_TF32 = frozenset(
    {"Attention", "Conv", "ConvTranspose", "DecoderAttention", "DeformConv", "Einsum", "FusedConv", "FusedGemm"}
    | {"FusedMatMul", "GRU", "Gemm", "GroupQueryAttention", "LSTM", "MatMul", "MatMulNBits", "MultiHeadAttention"}
    | {"NhwcConv", "PackedAttention", "PackedMultiHeadAttention", "RNN"}
)

# They read the shape of their input, and none of its values.
MEASURING = frozenset({"Shape", "Size"})
# The size of their result depends on the data.
SELECTING = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})


def may_be_random(node: NodeProto) -> bool:
    """A Dropout is, if its third input, `training_mode`, is true."""
    return any(n.op_type in RANDOM or (n.op_type == "Dropout" and any(n.input[2:])) for n in walk([node]))
