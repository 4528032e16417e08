"""Where the original's values don't fit the narrow format: overflow, underflow and clipping."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto

from bisect_ort.graph.weights import array_in
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.notes import Note, Values
from bisect_ort.result import LossKind
from bisect_ort.tensors.float16 import misfit_in_float16
from bisect_ort.tensors.store import Array, Tensor, is_float

# The share of a tensor that must round to zero for that to be named.
_MANY_ZEROED = 0.5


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


def _in_float16(alignment: Alignment, region: Region) -> list[Cause]:
    graph, found = alignment.pairing.original, []
    roles = {value: "its result" for node in region.original for value in graph.writes[node]}
    for value in graph.needs(region.original):
        roles[value] = f"its constant {value}" if value in graph.constants else "its input"
    # Where only the weights are stored in float16, the rest has the range of float32.
    if not _computes_in_float16(alignment, region):
        roles = {value: role for value, role in roles.items() if value in graph.constants}
    for value, role in roles.items():
        array = array_in(graph, alignment.expected, alignment.store, value)
        misfit = misfit_in_float16(array) if array is not None and array.dtype.kind == "f" else None
        if misfit:
            found.append(Cause(misfit.kind, misfit.told_of(role)))
    own = alignment.own(region)
    if not found and own and own.mismatch == "nonfinite":
        return [Cause("overflow", Note("its inputs and its result fit float16, but it makes NaN or Inf on the way"))]
    return found


def _computes_in_float16(alignment: Alignment, region: Region) -> bool:
    pairing = alignment.pairing
    for node in (*region.rewritten, *pairing.converting(region)):
        if TensorProto.FLOAT16 in map(pairing.conversions.types.get, pairing.rewritten.writes[node]):
            return True
    return False


def _in_integers(alignment: Alignment, region: Region) -> Iterator[Cause]:
    pairing, store, graph = alignment.pairing, alignment.store, alignment.pairing.rewritten
    for name in graph.ordered({*region.rewritten, *pairing.converting(region)}):
        node = graph.nodes[name]
        if not node.op_type.endswith("QuantizeLinear"):
            continue
        root, is_dynamic = pairing.conversions.root(node.input[0]), node.op_type.startswith("Dynamic")
        want = alignment.expected.get(pairing.pairs.get(root, ""))
        step = array_in(graph, alignment.forced, store, node.output[1] if is_dynamic else node.input[1])
        if not (isinstance(want, Tensor) and is_float(want.type) and want.size) or step is None or step.size != 1:
            continue
        # Where a mask of -3.4e38 was calibrated, one step more lies beyond float32.
        values = store.get(want).astype(np.float64)
        role = "its result" if root in region.made else "its input"
        calibrated = None if is_dynamic else _calibrated(alignment, node, step.item())
        if calibrated:
            yield from _clipping(values, calibrated, step.item(), role)
        zeroed = np.mean(np.abs(values[values != 0]) < step.item() / 2) if values.any() else 0
        if zeroed >= _MANY_ZEROED:
            sentence = "{share:.0%} of {role} rounds to zero at a step of {step}"
            yield Cause("underflow", Note(sentence, share=zeroed, role=role, step=Values(f"{step.item():.2g}")))


def _calibrated(alignment: Alignment, quantizer: NodeProto, step: float) -> tuple[float, float] | None:
    """The range that its integers hold. None if it quantizes to a float."""
    zero_point = quantizer.input[2] if len(quantizer.input) > 2 else ""
    zero = array_in(alignment.pairing.rewritten, alignment.forced, alignment.store, zero_point)
    if zero is None:
        made = alignment.forced.get(quantizer.output[0])
        zero = np.zeros((), made.dtype if isinstance(made, Tensor) else np.uint8)
    if zero.dtype.kind not in "iu":
        return None
    limits = np.iinfo(zero.dtype)
    return (limits.min - zero.item()) * step, (limits.max - zero.item()) * step


def _clipping(values: Array, calibrated: tuple[float, float], step: float, role: str) -> Iterator[Cause]:
    low, high = calibrated
    clipped = np.count_nonzero((values < low - step) | (values > high + step))
    if clipped:
        evidence = Note(
            "{role} spans {span}, and {share:.2g}% of it lies outside the calibrated {calibrated}",
            role=role,
            span=Values(f"{values.min():.3g} to {values.max():.3g}"),
            share=100 * clipped / values.size,
            calibrated=Values(f"{low:.3g} to {high:.3g}"),
        )
        yield Cause("clipping", evidence)
