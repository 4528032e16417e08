"""How much rounding a node may do, by the kind of its operator. docs/method.md has the table."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from onnx import NodeProto

from bisect_ort.graph import operators
from bisect_ort.graph.protos import attribute, walk
from bisect_ort.probe.limits import COARSE, Rounding, Typed, is_coarse

# What a sum inside an unknown operator is taken to have.
_USUAL_TERMS = 1024
# However long a sum is, more than this share is no rounding.
_MOST = 0.1
# A quantizer may multiply by an inverse and add the zero point first. A fused one may hold its scale in few bits.
_OF_A_QUANTIZER, _OF_A_FUSED_QUANTIZER = 4e-4, 2e-3


@dataclass(frozen=True)
class Allowance:
    """A value may be off by the sum of these, which counts as so many `units`.

    - As far as it moves when each float input moves by the share `inputs` of itself, or `by_row` of its row's largest.
    - The share `result` of itself, and the share `plane` of the largest value in its plane.
    - The gap `least`.

    Inputs below `smallest` may be lost. Small weights move like inputs, if `of_constants`.
    """

    units: float
    inputs: float
    result: float
    least: float
    smallest: float
    plane: float = 0.0
    by_row: bool = False
    of_constants: bool = True


def node_allowance(node: NodeProto, typed: Typed, rounding: Rounding) -> Allowance:
    """For one node without bodies."""
    operator, terms = node.op_type, terms_summed(node, typed)
    arithmetic = _in_units(rounding, rounding.arithmetic, rounding.arithmetic)
    units = min(rounding.sums + rounding.per_root_term * math.sqrt(terms or _USUAL_TERMS), _MOST / rounding.unit)
    least = rounding.curve if operator in operators.CURVES else rounding.smallest
    tile = rounding.tile * rounding.unit
    if is_coarse(node):
        return int8_allowance()
    if rounding is COARSE:
        # A target that is this coarse may compute in integers, whose step is the same for all values.
        return replace(_in_units(rounding, units, units), plane=tile, least=least)
    if operator in operators.MOVING or operator in ("Cast", "CastLike"):
        return replace(arithmetic, inputs=0)
    if operator in operators.ELEMENTWISE:
        if operator in operators.STEPPING:
            return replace(arithmetic, inputs=0)
        if operator in operators.CURVES:
            return replace(_in_units(rounding, rounding.arithmetic, rounding.sums), least=least)
        # The zero point may be scaled before it is subtracted.
        return replace(arithmetic, plane=arithmetic.result * (operator == "DequantizeLinear"))
    if operator in operators.NORMALIZING:
        # The error of the sum inside reaches all values, and is as large where a mean or a bias cancels them.
        found = replace(_in_units(rounding, rounding.arithmetic, units), least=least)
        return found if operator == "Softmax" else replace(found, plane=found.result)
    if terms is not None:
        return replace(_in_units(rounding, units, units), plane=tile * _may_work_by_tiles(node, typed))
    unknown = _in_units(rounding, 0 if operator == "Hardmax" else 2 * rounding.arithmetic, units)
    return replace(unknown, plane=max(tile, unknown.result))


def group_allowance(nodes: Collection[NodeProto], rounding: Rounding) -> Allowance:
    has_curve = any(node.op_type in operators.CURVES for node in walk(nodes))
    found = _in_units(rounding, 2 * rounding.arithmetic, rounding.sums)
    return replace(found, least=rounding.curve) if has_curve else found


def int8_allowance() -> Allowance:
    """For arithmetic that quantizes each row of its input."""
    return replace(_in_units(COARSE, COARSE.arithmetic, COARSE.arithmetic), by_row=True, of_constants=False)


def step_allowance(node: NodeProto, rounding: Rounding, is_narrowed: bool) -> Allowance | None:
    """How near a boundary a step may go either way. Most are exact, unless the target narrows their input."""
    arithmetic = _in_units(rounding, rounding.arithmetic, rounding.arithmetic)
    if node.op_type in operators.QUANTIZED:
        return replace(arithmetic, inputs=max(arithmetic.inputs, _OF_A_FUSED_QUANTIZER))
    if node.op_type in operators.QUANTIZING:
        is_finer = arithmetic.inputs < _OF_A_QUANTIZER
        return replace(arithmetic, inputs=_OF_A_QUANTIZER, by_row=True, of_constants=False) if is_finer else arithmetic
    return arithmetic if is_narrowed and node.op_type in {*operators.STEPPING, "Cast"} else None


def terms_summed(node: NodeProto, typed: Typed) -> int | None:
    """At most how many terms go into one value of the result. None where that is not known."""
    operator = node.op_type
    first, second, *_ = (*map(typed, node.input), None, None)
    result = typed(node.output[0]) if node.output else None
    if not (first and result):
        return None
    shape = first[1]
    if operator in ("Conv", "ConvTranspose") and second:
        return math.prod(second[1]) // max(second[1][operator == "ConvTranspose"], 1)
    if operator in ("MatMul", "Gemm"):
        return shape[0 if attribute(node, "transA", 0) else -1]
    if operator in ("AveragePool", "LpPool"):
        return math.prod(attribute(node, "kernel_shape", ()))
    if operator in ("CumSum", "Range"):
        return max(result[1], default=1)
    if operator in operators.REDUCING:
        return math.prod(shape) // max(math.prod(result[1]), 1)
    if operator in operators.NORMALIZING:
        # Without the attribute, the axis depends on the operator and the opset.
        return math.prod(shape[attribute(node, "axis", 1 if len(shape) > 1 else 0) :])
    return None


def _in_units(rounding: Rounding, of_inputs: float, of_result: float) -> Allowance:
    unit = rounding.unit
    return Allowance(of_result, of_inputs * unit, of_result * unit, rounding.smallest, rounding.smallest)


def _may_work_by_tiles(node: NodeProto, typed: Typed) -> bool:
    """Winograd's method and the FFT spread the error of large values over their neighbours."""
    weights = typed(node.input[1]) if node.op_type in ("Conv", "ConvTranspose") else None
    return weights is not None and math.prod(weights[1][2:]) > 1
