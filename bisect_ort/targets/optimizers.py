"""The names that ONNX Runtime's `disabled_optimizers` takes. It ignores those that a release lacks."""

import re
from collections.abc import Iterable

# The log never names a rewrite rule, only the transformer that holds them all.
_RULES = """
    CastChainElimination CastElimination ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion
    EliminateDropout EliminateIdentity EliminateSlice ExpandElimination FuseReluClip GemmSumFusion GemmTransposeFusion
    LabelEncoderFusion MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion Pad_Fusion
    PreShapeNodeElimination ReluQuantRewrite UnsqueezeElimination
""".split()  # noqa: SIM905

# Before 1.17 the log names no transformer either.
_EARLY_TRANSFORMERS = """
    Level1_RuleBasedTransformer DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding
    MatMulAddFusion ReshapeFusion QDQPropagationTransformer TransposeOptimizer Level2_RuleBasedTransformer
    QDQS8ToU8Transformer QDQSelectorActionTransformer GemmActivationFusion MatMulIntegerToFloatFusion
    DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusion LayerNormFusion SimplifiedLayerNormFusion
    AttentionFusion EmbedLayerNormFusion GatherToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    SkipLayerNormFusion FastGeluFusion QuickGeluFusion BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion
    Avx2WeightS8ToU8Transformer QDQFinalCleanupTransformer NchwcTransformer NhwcTransformer ConvAddActivationFusion
""".split()  # noqa: SIM905

_LOGGED = re.compile(r"GraphTransformer (\w+) modified")


def names(log: Iterable[str]) -> tuple[str, ...]:
    """Rules, then transformers from the last to run to the first, since a later one undoes less."""
    logged = [match[1] for line in log if (match := _LOGGED.search(line))]
    return (*_RULES, *reversed(dict.fromkeys([*logged, *_EARLY_TRANSFORMERS])))
