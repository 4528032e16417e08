"""Why a region had to be restored: it was changed, it was narrowed, or the runtime ran it wrongly."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from onnx import TensorProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import attribute
from bisect_ort.graph.weights import array_in
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.broken import is_broken
from bisect_ort.kinds.rewrite.changes import RegionChange
from bisect_ort.kinds.rewrite.conversions import INTEGERS, element_types, formats_of
from bisect_ort.kinds.rewrite.misrun import misrun_of, rewritten_alone
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.probe import CutSpec, Session, converted
from bisect_ort.probe.allowance import group_allowance
from bisect_ort.probe.limits import BEYOND_ROUNDED_WEIGHTS, NARROW
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.float16 import misfit_in_float16
from bisect_ort.tensors.pair import Limit
from bisect_ort.tensors.store import Feed, Tensor, Value, is_float

Blame: TypeAlias = Literal["changed", "broken", "narrowed", "reshaped", "misrun", "random", "unmeasured", "rounded"]


def blame(alignment: Alignment, region: Region, change: RegionChange) -> Blame:
    pairing, own = alignment.pairing, alignment.own(region)
    if alignment.miswiring(region):
        return "changed"
    # A simplifier writes the shapes that follow from an edit into the nodes after it.
    if any(map(alignment.other_shape, region.reads)) and not (change.edits and pairing.is_alike(region)):
        return "reshaped"
    # Nodes that fail only on the original's values may do so because of the surgery.
    if alignment.failure(region) and not all(root in alignment.plain for root in region.made):
        return "changed"
    if not change.edits and random_nodes(alignment.traced, region.original):
        return "random"
    if pairing.formats(region):
        if not _was_edited_too(alignment, region, change):
            if not is_broken(alignment, region):
                return "narrowed"
            return "misrun" if misrun_of(alignment, region) else "broken"
    elif own is None:
        return "unmeasured"
    elif own.agrees and not (own.error and _is_another_formula(alignment, region, change)):
        return "rounded"
    return "misrun" if misrun_of(alignment, region) else "changed"


def _was_edited_too(alignment: Alignment, region: Region, change: RegionChange) -> bool:
    """For a region in a narrow format: does something else differ that makes it wrong?"""
    own = alignment.own(region)
    is_quantized = formats_of(map(alignment.pairing.rewritten.nodes.__getitem__, change.rewritten), {})
    # A quantizer changes attributes and wiring as a matter of course.
    if change.edits and own and not own.agrees and not is_quantized:
        return True
    return bool(change.edits or change.others) and _differs_in_float32(alignment, region)


def _is_another_formula(alignment: Alignment, region: Region, change: RegionChange) -> bool:
    """For a region that is only a little off. A fusion may round otherwise, but only as far as its type explains."""
    if change.edits or (change.others and alignment.pairing.is_alike(region)):
        return True
    pairing = alignment.pairing
    theirs = _casts(pairing.original, region.original, alignment.expected, element_types(pairing.original))
    if theirs != _casts(pairing.rewritten, region.rewritten, alignment.forced, pairing.conversions.types):
        return True
    return bool(change.others) and not _is_rounding(alignment, region)


def _casts(graph: Graph, nodes: Sequence[str], trace: Feed, types: Mapping[str, int]) -> Counter[tuple[str, int]]:
    """Each that rounds data to another type, with the operator that it follows among these nodes."""
    data, found = graph.data_values, Counter[tuple[str, int]]()
    for node in map(graph.nodes.__getitem__, nodes):
        if node.op_type != "Cast" or node.input[0] not in data:
            continue
        value, new_type = node.input[0], attribute(node, "to", 0)
        tensor, source = trace.get(value), graph.producer.get(value, "")
        old_type = tensor.type if isinstance(tensor, Tensor) else types.get(value)
        if new_type != old_type:
            follows = graph.nodes[source].op_type if source in nodes else ""
            found[follows, new_type] += 1
    return found


def _is_rounding(alignment: Alignment, region: Region) -> bool:
    """Can rounding in the original's nodes give each value of the rewritten ones?"""
    traced, actual = alignment.traced, {}
    for root in alignment.differences(region, alignment.forced):
        actual[alignment.pairing.pairs[root]] = alignment.value(root, alignment.forced)
    problem = traced.problem_of(CutSpec(frozenset(region.original), traced.runs[-1:], exposed=frozenset(actual)))
    rounding = problem.criterion.rounding("")
    allowance = group_allowance([traced.graph.nodes[node] for node in region.original], rounding)
    # In a fusion, a value that is small by cancellation has the error of the terms around it.
    allowance = replace(allowance, plane=allowance.inputs)
    exactly = replace(problem, criterion=problem.criterion.of_nodes(Limit(0), rounding))
    return traced.oracle.gauge.explains(exactly, traced.runs[-1], alignment.expected, actual, allowance)


def _differs_in_float32(alignment: Alignment, region: Region) -> bool:
    """Is it still wrong in float32, on the original's exact inputs? False where that would prove nothing."""
    traced, graph = alignment.traced, alignment.pairing.rewritten
    is_quantized = INTEGERS in formats_of(map(graph.nodes.__getitem__, region.rewritten), {})
    if is_quantized or not region.rewritten or _has_lost_a_weight(alignment, region):
        return False
    feed = {value: _in_float32(alignment, value) for value in graph.needs(region.rewritten)}
    if None in feed.values():
        return False
    model = _without_narrow_casts(rewritten_alone(alignment, region, feed))
    results = traced.oracle.run(traced.problem.reference.of(model), Session({0: feed})).outputs.get(0, {})
    return any(_differs(alignment, region, root, got) for root, got in results.items())


def _has_lost_a_weight(alignment: Alignment, region: Region) -> bool:
    """The largest value of a tensor decides here: one that is lost beside it does no harm."""
    original = alignment.pairing.original
    for value in original.needs(region.original):
        weight = array_in(original, {}, alignment.store, value)
        if weight is None or weight.dtype.kind != "f":
            continue
        if misfit_in_float16(np.abs(weight).max(initial=0, keepdims=True)):
            return True
    return False


def _in_float32(alignment: Alignment, value: str) -> Value:
    """For what a rewritten node reads: the original's value, or its own weight. None if it has neither."""
    pairing, store = alignment.pairing, alignment.store
    found = alignment.expected.get(pairing.pairs.get(pairing.conversions.root(value), ""))
    if found is None:
        weight = array_in(pairing.rewritten, {}, store, value)
        found = None if weight is None else store.put(weight)
    is_narrow = isinstance(found, Tensor) and found.type in NARROW
    return converted(store, found, TensorProto.FLOAT) if is_narrow else found


def _differs(alignment: Alignment, region: Region, root: str, got: Value) -> bool:
    store, want, kept = alignment.store, alignment.expected.get(alignment.pairing.pairs[root]), None
    if INTEGERS in alignment.pairing.formats(region):
        kept = alignment.value(root, alignment.forced)
    if isinstance(want, Tensor) and isinstance(got, Tensor) and isinstance(kept, Tensor) and is_float(kept.type):
        # A quantizer leaves the work of a Relu or a Clip to the range of the integers.
        low, high = store.get(kept).min(initial=np.inf), store.get(kept).max(initial=-np.inf)
        want, got = (store.put(np.asarray(store.get(side).clip(low, high))) for side in (want, got))
    return want is not None and not compare(store, want, got, BEYOND_ROUNDED_WEIGHTS).agrees


def _without_narrow_casts(graph: Graph) -> Graph:
    model = deepcopy(graph.proto)
    del model.graph.value_info[:]
    for node in model.graph.node:
        for found in node.attribute:
            if found.name == "to" and found.i in NARROW:
                found.i = TensorProto.FLOAT
    return Graph(model)
