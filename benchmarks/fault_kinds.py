"""The faults that the sensitivity benchmark plants, of kinds that real kernels have had.

Each is ONNX text that makes the node's result `y` from its right result `r`, or its new input `x` from the true `x0`.
It uses only what opset 11 has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper, parser

PRODUCTS = ("Conv", "Gemm", "MatMul", "ReduceMean", "GlobalAveragePool")
PREFIX = "planted_"


def along(value, axis):
    """Gives the `length` of this axis, and each `place` on it."""
    return f"""shape = Shape({value})  axis = Constant <value = int64 {{{axis}}}> ()  length = Gather(shape, axis)
        place = Range(zero, length, one) """


def scaled(error):
    return f"by = Constant <value = float {{{1 + error}}}> ()  factor = Cast <to = $type> (by)  y = Mul(r, factor)"


def with_size(size, text):
    """Computes in float32, from `wide` to `wrong`."""
    return f"""size = Constant <value = float {{{size}}}> ()  wide = Cast <to = 1> (r)  {text}
        y = Cast <to = $type> (wrong)"""


def after(text):
    return lambda node, dtype: [renamed(node, outputs=[PREFIX + "r"]), *parsed(text, dtype, y=node.output[0])]


def without_last_terms(node, dtype):
    """The last two values of the axis that is summed are taken as zero. Of a Conv, that is the channels."""
    shaped = "to = Constant <value = int64[2] {-1, 1}> ()  column = Reshape(keep, to)  x = Mul(x0, column)"
    axis, text = (-2, shaped) if node.op_type in ("Conv", "GlobalAveragePool") else (-1, "x = Mul(x0, keep)")
    if node.op_type == "Conv":
        ones = ", 1" * len(next((found.ints for found in node.attribute if found.name == "kernel_shape"), (1, 1)))
        axis, text = 1, shaped.replace("int64[2] {-1, 1}", f"int64[{1 + ones.count('1')}] {{-1{ones}}}")
    kept = "end = Sub(length, two)  is_kept = Less(place, end)  keep = Cast <to = $type> (is_kept) "
    return [*parsed(along("x0", axis) + kept + text, dtype, x0=node.input[0]), renamed(node, [PREFIX + "x"])]


def without_constant(node, dtype):
    """A bias or an epsilon is left out: the last input, or the constant of an Add."""
    lost = parsed("none = Cast <to = $type> (zero)  x = Mul(x0, none)", dtype, x0=node.input[-1])
    return [*lost, renamed(node, [*node.input[:-1], PREFIX + "x"])]


def without_epsilon(node, dtype):
    if node.op_type == "Add":
        return without_constant(node, dtype)
    changed = renamed(node)
    next(found for found in changed.attribute if found.name == "epsilon").f = 1e-12
    return [changed]


def has_bias(node, constants):
    last = constants.get(node.input[-1])
    takes_one = node.op_type == "Add" or (node.op_type in ("Conv", "Gemm", "LayerNormalization") and node.input[2:])
    return bool(takes_one) and last is not None and last.size > 1 and last.any()


def has_epsilon(node, constants):
    last = constants.get(node.input[-1])
    is_added = node.op_type == "Add" and last is not None and last.size == 1 and 1e-8 < last.item() < 2e-3
    return is_added or any(found.name == "epsilon" and found.f > 1e-8 for found in node.attribute)


@dataclass(frozen=True)
class Kind:
    """`plant` gives the nodes that stand for one node. `fits` is asked with the model's constants."""

    plant: Callable
    fits: Callable = lambda node, constants: True


SHIFTED = along("r", -1) + "next = Add(place, one)  source = Mod(next, length)  y = Gather <axis = -1> (r, source)"
BORDER = along("r", -1) + """last = Sub(length, one)  is_last = Equal(place, last)  back = Cast <to = 7> (is_last)
    source = Sub(place, back)  y = Gather <axis = -1> (r, source)"""  # fmt: skip
CHANNEL = along("r", -1) + with_size(
    0.1,
    """middle = Div(length, two)  is_it = Equal(place, middle)  it = Cast <to = 1> (is_it)  share = Mul(it, size)
    lost = Mul(wide, share)  wrong = Sub(wide, lost)""",
)
TAIL = """all = Constant <value = int64[1] {-1}> ()  flat = Reshape(r, all) """ + along("flat", 0) + """
    end = Sub(length, two)  is_kept = Less(place, end)  keep = Cast <to = $type> (is_kept)  cut = Mul(flat, keep)
    whole = Shape(r)  y = Reshape(cut, whole)"""  # fmt: skip
FLUSHED = "sizes = Abs(wide)  is_kept = Greater(sizes, size)  keep = Cast <to = 1> (is_kept)  wrong = Mul(wide, keep)"
SATURATED = "least = Neg(size)  wrong = Clip(wide, least, size)"
COARSE = "steps = Div(wide, size)  whole = Floor(steps)  wrong = Mul(whole, size)"


def kinds(dtype):
    """The faults that have a size are larger in float16."""
    errors, small = ((0.001, 0.01, 0.1), 2**-7) if dtype == "float32" else ((0.02, 0.05, 0.2), 2**-4)
    return {f"a scale error of {error:.1%}": Kind(after(scaled(error))) for error in errors} | {
        "a lost bias": Kind(without_constant, has_bias),
        "a lost epsilon": Kind(without_epsilon, has_epsilon),
        "dropped last terms": Kind(without_last_terms, lambda node, constants: node.op_type in PRODUCTS),
        "a wrong border": Kind(after(BORDER)),
        "one channel 10% off": Kind(after(CHANNEL)),
        "a shift by one": Kind(after(SHIFTED)),
        "an unwritten tail": Kind(after(TAIL)),
        "small values flushed": Kind(after(with_size(small, FLUSHED))),
        "large values saturated": Kind(after(with_size(2, SATURATED))),
        "low bits cut off": Kind(after(with_size(small, COARSE))),
    }


def parsed(text, dtype, **outer):
    """The nodes of this text, with the `outer` names for some values, and names of their own for all others."""
    used = [name for name in ("zero", "one", "two") if name in text]
    counts = "".join(f"{name} = Constant <value = int64 {{{'zot'.index(name[0])}}}> () " for name in used)
    body = (counts + text).replace("$type", str(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
    nodes = parser.parse_graph(f"g () => () {{ {body} }}").node
    for values in (side for node in nodes for side in (node.input, node.output)):
        values[:] = [outer.get(value, PREFIX + value) for value in values]
    return list(nodes)


def renamed(node, inputs=(), outputs=()):
    """A copy, with these names for its first inputs and outputs."""
    copy = type(node).FromString(node.SerializeToString())
    copy.input[: len(inputs)], copy.output[: len(outputs)] = inputs, outputs
    return copy


def constants_of(model):
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"}
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items() if tensor.data_type}


def with_fault(model, name, kind, dtype):
    """In the node of this name, if the model has it."""
    for index, node in enumerate(model.graph.node):
        if node.name == name:
            nodes = kind.plant(node, dtype)
            del model.graph.node[index]
            for new in reversed(nodes):
                model.graph.node.insert(index, new)
            break
    return model
