"""Where the original's values don't fit the narrow format: overflow, underflow and clipping."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from bisect_ort.graph.weights import array_in
from bisect_ort.notes import Note, Values
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.result import LossKind
from bisect_ort.tensors.store import Array, Tensor, is_float

_FLOAT16 = np.finfo(np.float16)
# Below this, float16 keeps fewer than 7 of its 11 bits.
_FAINT = float(_FLOAT16.smallest_normal) / 16
# The share of a tensor that must be lost for that to be named.
_MANY_FAINT, _MANY_ZEROED = 0.1, 0.5


@dataclass(frozen=True)
class Cause:
    kind: LossKind
    evidence: Note

    @property
    def note(self) -> Note:
        return Note("{kind}: {evidence}", kind=self.kind, evidence=self.evidence)


def causes(alignment: Alignment, region: Region) -> list[Cause]:
    found = _in_float16(alignment, region) if "float16" in alignment.pairing.formats(region) else []
    return list(dict.fromkeys([*found, *_in_integers(alignment, region)]))


def misfit_in_float16(values: Array, role: str = "it") -> Cause | None:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if sizes.size and sizes.max() > _FLOAT16.max:
        size = Values(f"{sizes.max():.3g}")
        return Cause("overflow", Note("{role} reaches {size}, and float16 ends at 65504", role=role, size=size))
    if sizes.size and np.mean(sizes < _FAINT) >= _MANY_FAINT:
        size = Values(f"{np.median(sizes[sizes < _FAINT]):.1g}")
        return Cause(
            "underflow", Note("{role} has values near {size}, which float16 can't resolve", role=role, size=size)
        )
    return None


def _in_float16(alignment: Alignment, region: Region) -> list[Cause]:
    graph, found = alignment.pairing.original, list[Cause | None]()
    # Where only the weights are stored in float16, the rest has the range of float32.
    rewritten, types = alignment.pairing.rewritten, alignment.pairing.conversions.types
    nodes = (*region.rewritten, *alignment.pairing.converting(region))
    computes = any(types.get(value) == TensorProto.FLOAT16 for node in nodes for value in rewritten.writes[node])
    results = [value for node in region.original for value in graph.writes[node]]
    for role, values in (("its result", results), ("its input", graph.needs(region.original))):
        for value in values if computes else filter(graph.constants.__contains__, values):
            array = array_in(graph, alignment.expected, alignment.store, value)
            if array is not None and array.dtype.kind == "f":
                found.append(misfit_in_float16(array, f"its constant {value}" if value in graph.constants else role))
    own = alignment.own(region)
    if not any(found) and own and own.mismatch == "nonfinite":
        return [Cause("overflow", Note("its inputs and its result fit float16, but it makes NaN or Inf on the way"))]
    return list(filter(None, found))


def _in_integers(alignment: Alignment, region: Region) -> Iterator[Cause]:
    pairing, store, graph = alignment.pairing, alignment.store, alignment.pairing.rewritten
    for node in map(graph.nodes.__getitem__, graph.ordered({*region.rewritten, *pairing.converting(region)})):
        if not node.op_type.endswith("QuantizeLinear"):
            continue
        root, dynamic = pairing.conversions.root(node.input[0]), node.op_type.startswith("Dynamic")
        want, made = alignment.expected.get(pairing.pairs.get(root, "")), alignment.forced.get(node.output[0])
        names = [*(node.output if dynamic else node.input)[1:], ""]
        step, zero = (array_in(graph, alignment.forced, store, name) for name in names[:2])
        if not (isinstance(want, Tensor) and is_float(want.type) and want.size and step is not None and step.size == 1):
            continue
        # Where a mask of -3.4e38 was calibrated, one step more lies beyond float32.
        values = store.get(want).astype(np.float64)
        role = "its result" if root in region.made else "its input"
        kind = zero.dtype if zero is not None else made.dtype if isinstance(made, Tensor) else np.dtype(np.uint8)
        if kind.kind in "iu" and not dynamic:
            offset, limits = 0 if zero is None else zero.item(), np.iinfo(kind)
            low, high = ((edge - offset) * step.item() for edge in (limits.min, limits.max))
            if clipped := np.count_nonzero((values < low - step.item()) | (values > high + step.item())):
                evidence = Note(
                    "{role} spans {span}, and {share:.2g}% of it lies outside the calibrated {calibrated}",
                    role=role,
                    span=Values(f"{values.min():.3g} to {values.max():.3g}"),
                    share=100 * clipped / values.size,
                    calibrated=Values(f"{low:.3g} to {high:.3g}"),
                )
                yield Cause("clipping", evidence)
        if values.any() and (share := np.mean(np.abs(values[values != 0]) < step.item() / 2)) >= _MANY_ZEROED:
            sentence = "{share:.0%} of {role} rounds to zero at a step of {step}"
            yield Cause("underflow", Note(sentence, share=share, role=role, step=Values(f"{step.item():.2g}")))
