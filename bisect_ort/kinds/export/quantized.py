"""Quantized nodes differ from PyTorch by design. That may hide a mistake, so they are neither blamed nor sound."""

from collections.abc import Iterable, Sequence

from bisect_ort.graph.graph import Graph
from bisect_ort.kinds.rewrite.conversions import INTEGERS, formats_of
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult

_WHAT_TO_DO = (
    "Quantization can hide a mistake of the export. To tell the two apart, compare the float export with PyTorch, "
    "and then with this file: give the float one as MODEL, and this one as --suspect-model."
)


def quantized_among(graph: Graph, nodes: Iterable[str]) -> set[str]:
    return {name for name in nodes if INTEGERS in formats_of([graph.nodes[name]], {})}


def told_as_quantization(cuts: Sequence[tuple[str, CutResult]]) -> Note:
    """`cuts` are the parts that differ, each with its module."""
    module, cut = max(cuts, key=lambda each: each[1].seen.severity(each[1].symptom.run))
    error = max((difference.error for difference in cut.seen.differences.values()), default=0.0)
    sentence = "The model is quantized, and so differs from PyTorch: most in {module}, by a relative error of {error}. "
    return Note(sentence + _WHAT_TO_DO, module=module or "the root module", error=float(f"{error:.2g}"))
