"""Whether a quantized region only loses what its steps explain, or is broken."""

from collections.abc import Sequence

import numpy as np
from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.protos import attribute
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.graph.weights import array_in
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import INTEGERS
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.kinds.rewrite.ranges import causes
from bisect_ort.probe import Session
from bisect_ort.tensors.scales import largest_magnitude, numbers
from bisect_ort.tensors.store import Array, Feed, Tensor, describe, is_float, type_name

# A broken region is off by this many times what its steps explain, and by this share of its values.
_FAR_BEYOND, _PLAINLY_OFF = 3, 0.25
# Where the steps are not known, only by this many times its values.
_ABSURD = 10
_USUAL_BITS = 8


def is_broken(alignment: Alignment, region: Region) -> bool:
    """Values that miss the range of the integers are lost, and that is no breakage."""
    if alignment.pairing.formats(region) != {INTEGERS} or causes(alignment, region):
        return False
    return any(_is_far_off(alignment, region, root) for root in region.made)


def _is_far_off(alignment: Alignment, region: Region, root: str) -> bool:
    name = alignment.pairing.pairs[root]
    want, got = alignment.expected.get(name), alignment.value(root, alignment.forced)
    if not (isinstance(want, Tensor) and isinstance(got, Tensor) and describe(want) == describe(got)):
        return False
    if not (is_float(want.type) and want.size):
        return False
    right = numbers(alignment.store.get(want))
    if not np.isfinite(right).all():
        return False
    size, error = _rms(right), _rms(numbers(alignment.store.get(got)) - right)
    if error <= _PLAINLY_OFF * size:
        return False
    explained = _explained(alignment, region, name)
    allowed = _ABSURD * size if explained is None else _FAR_BEYOND * explained
    # A NaN is far off too.
    return not error <= allowed


def _explained(alignment: Alignment, region: Region, result: str) -> float | None:
    """The error of the original's own nodes, if all that they read is rounded as coarsely as the rewrite may have."""
    graph, store, steps = alignment.pairing.original, alignment.store, _calibrated_steps(alignment, region)
    arrays = {value: array_in(graph, alignment.expected, store, value) for value in graph.needs(region.original)}
    floats = {value: found for value, found in arrays.items() if found is not None and found.dtype.kind == "f"}
    # Weights that were folded into others have a range that the original does not show.
    if steps is None or any(graph.nodes[node].op_type in ("BatchNormalization", "Mul") for node in region.original[1:]):
        return None
    bits = _bits_of_weights(alignment, region)
    for value, array in floats.items():
        levels = 2 ** (bits if value in graph.constants else _USUAL_BITS)
        steps[value] = max(steps.get(value, 0), 2 * largest_magnitude(array) / (levels - 1)) or 1e-30
    # Small values all round the same way, and others as if by chance.
    random = np.random.default_rng(0)
    to_nearest, by_chance = dict(alignment.expected), dict(alignment.expected)
    for value, array in floats.items():
        step = steps[value]
        to_nearest[value] = store.put(np.asarray(np.rint(array / step) * step, array.dtype))
        by_chance[value] = store.put(np.asarray(array + step * random.uniform(-0.5, 0.5, array.shape), array.dtype))
    errors = _errors_of(alignment, region, result, [to_nearest, by_chance])
    return max(errors) + steps.get(result, 0) if errors else None


def _errors_of(alignment: Alignment, region: Region, result: str, traces: Sequence[Feed]) -> list[float]:
    """Of the original's nodes on the values of each trace, which may stand for their weights too."""
    traced, store, want = alignment.traced, alignment.store, alignment.expected[result]
    assert isinstance(want, Tensor)
    outputs = [ValueInfoProto(name=result)]
    model = cut_out(alignment.pairing.original, region.original, outputs, Knowledge({}), traces, store, "static")
    session = Session(dict(enumerate(map(model.feed_from, traces))))
    errors = []
    for results in traced.oracle.run(traced.problem.reference.of(model), session).outputs.values():
        got = results[result]
        if isinstance(got, Tensor) and describe(got) == describe(want):
            errors.append(_rms(numbers(store.get(got)) - numbers(store.get(want))))
    return errors if np.isfinite(errors).all() else []


def _calibrated_steps(alignment: Alignment, region: Region) -> dict[str, float] | None:
    """By the original's values. None if a value is quantized that the original lacks."""
    pairing, graph, steps = alignment.pairing, alignment.pairing.rewritten, dict[str, float]()
    for node in map(graph.nodes.__getitem__, {*region.rewritten, *pairing.converting(region)}):
        if node.op_type.startswith(("QLinear", "QGemm")):
            return None
        if node.op_type == "QuantizeLinear":
            name = pairing.pairs.get(pairing.conversions.root(node.input[0]))
            step = array_in(graph, alignment.forced, alignment.store, node.input[1])
            if name is None or step is None:
                return None
            steps[name] = max(steps.get(name, 0), largest_magnitude(step))
    return steps


def _bits_of_weights(alignment: Alignment, region: Region) -> int:
    """Quantizers may use only seven of eight."""
    graph, found = alignment.pairing.rewritten, [_USUAL_BITS - 1]
    for node in map(graph.nodes.__getitem__, region.rewritten):
        types = (type_name(stored.data_type) for stored in map(graph.constant, node.input) if stored is not None)
        found += [int(name[-1]) for name in types if name.endswith(("int4", "int2"))]
        if node.op_type.endswith(("NBits", "Bnb4", "BlockQuantized")):
            found.append(attribute(node, "bits", 4))
    return min(found)


def _rms(array: Array) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).mean()))
