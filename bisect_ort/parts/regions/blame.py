"""Why a region had to be restored: it was changed, it was narrowed, or the runtime ran it wrongly."""

from copy import deepcopy
from typing import Literal, TypeAlias

import numpy as np
from onnx import TensorProto, ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.graph.weights import array_in
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.changes import RegionChange
from bisect_ort.parts.regions.conversions import INTEGERS, formats_of
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.parts.regions.ranges import misfit_in_float16
from bisect_ort.probe import Session, converted
from bisect_ort.probe.limits import BEYOND_ANOTHER_KERNEL, BEYOND_ROUNDED_WEIGHTS, NARROW
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.store import Feed, Tensor, Value, is_float

Blame: TypeAlias = Literal["changed", "narrowed", "reshaped", "misrun", "random", "unmeasured", "rounded"]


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
        in_integers = formats_of((pairing.rewritten.nodes[node] for node in change.rewritten), {})
        edited = change.edits and own and not own.agrees and not in_integers
        if not (edited or ((change.edits or change.others) and _differs_in_float32(alignment, region))):
            return "narrowed"
    elif not own:
        return "unmeasured"
    elif own.agrees and not (own.error and (change.edits or (change.others and pairing.is_alike(region)))):
        return "rounded"
    return "misrun" if _is_misrun(alignment, region) else "changed"


def _differs_in_float32(alignment: Alignment, region: Region) -> bool:
    """Is it still wrong in float32, on the original's exact inputs? False where that would prove nothing."""
    pairing, store, graph = alignment.pairing, alignment.store, alignment.pairing.rewritten
    weights = (array_in(pairing.original, {}, store, value) for value in pairing.original.needs(region.original))
    # The largest values of a tensor decide here: a weight that is lost beside them does no harm.
    sizes = (
        np.abs(found).max(initial=0, keepdims=True)
        for found in weights
        if found is not None and found.dtype.kind == "f"
    )
    quantized = INTEGERS in formats_of((graph.nodes[node] for node in region.rewritten), {})
    if quantized or not region.rewritten or any(map(misfit_in_float16, sizes)):
        return False
    feed: dict[str, Value] = {}
    for value in graph.needs(region.rewritten):
        if (name := pairing.pairs.get(pairing.conversions.root(value), "")) in alignment.expected:
            feed[value] = alignment.expected[name]
        elif (weight := array_in(graph, {}, store, value)) is not None:
            feed[value] = store.put(weight)
        else:
            return False
        if isinstance(found := feed[value], Tensor) and found.type in NARROW:
            feed[value] = converted(store, found, TensorProto.FLOAT)
    model = _without_narrow_casts(_alone(alignment, region, feed))
    results = alignment.traced.oracle.run(alignment.traced.problem.reference.of(model), Session({0: feed})).outputs.get(
        0, {}
    )
    return any(_differs(alignment, region, root, got) for root, got in results.items())


def _differs(alignment: Alignment, region: Region, root: str, got: Value) -> bool:
    store, want, kept = alignment.store, alignment.expected.get(alignment.pairing.pairs[root]), None
    if INTEGERS in alignment.pairing.formats(region):
        kept = alignment.value(root, alignment.forced)
    if isinstance(want, Tensor) and isinstance(got, Tensor) and isinstance(kept, Tensor) and is_float(kept.type):
        # A quantizer leaves the work of a Relu or a Clip to the range of the integers.
        low, high = store.get(kept).min(initial=np.inf), store.get(kept).max(initial=-np.inf)
        want, got = (store.put(np.asarray(store.get(side).clip(low, high))) for side in (want, got))
    return want is not None and not compare(store, want, got, BEYOND_ROUNDED_WEIGHTS).agrees


def _is_misrun(alignment: Alignment, region: Region) -> bool:
    """Does a third opinion get the original's results out of the rewritten nodes?"""
    pairing, store, graph = alignment.pairing, alignment.store, alignment.pairing.rewritten
    given = {value: alignment.given(value) for value in graph.needs(region.rewritten) if value not in graph.constants}
    if not region.rewritten or None in given.values() or not alignment.is_wrong(region):
        return False
    oracle = alignment.traced.oracle
    opinion = oracle.referee.evaluate(oracle.file_of(_alone(alignment, region, given)), given)
    limit = alignment.traced.problem.criterion.tolerance.loosen(BEYOND_ANOTHER_KERNEL)
    return bool(opinion) and all(
        compare(store, alignment.expected[pairing.pairs[root]], value, limit).agrees
        for root, value in (opinion or {}).items()
    )


def _alone(alignment: Alignment, region: Region, feed: Feed) -> Graph:
    outputs = [ValueInfoProto(name=root) for root in region.made]
    return cut_out(alignment.pairing.rewritten, region.rewritten, outputs, Knowledge({}), [feed], alignment.store)


def _without_narrow_casts(graph: Graph) -> Graph:
    model = deepcopy(graph.proto)
    del model.graph.value_info[:]
    for found in (found for node in model.graph.node for found in node.attribute):
        if found.name == "to" and found.i in NARROW:
            found.i = TensorProto.FLOAT
    return Graph(model)
