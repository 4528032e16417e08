"""How much of the outputs' error each region causes by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite

import numpy as np
from onnx import NodeProto, TensorProto, helper

from bisect_ort.graph.protos import renamed
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.probe import Deployment, Session
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, is_float, tensors_in

# Each takes a run of the whole model. The others have smaller errors of their own than all of these.
MOST_RANKED = 256
_IN_ONE_SESSION = 64


def effects(alignment: Alignment, regions: Sequence[Region], cpu: Target) -> dict[Region, float]:
    """The error of the original's outputs when it gets the results of one rewritten region in place of its own."""
    regions = [region for region in regions if not (alignment.failure(region) or alignment.miswiring(region))]
    found = dict.fromkeys((region for region in regions if not _fits(alignment, region)), inf)
    able = [region for region in regions if region not in found]
    for start in range(0, len(able), _IN_ONE_SESSION):
        found |= _measured(alignment, able[start : start + _IN_ONE_SESSION], cpu)
    return found


def harm_of(alignment: Alignment, measured: Mapping[Region, float]) -> dict[Region, float]:
    """A value stays narrow until its readers are restored too, so they follow close behind the region that makes it."""
    pairing, found = alignment.pairing, {}
    made = {root: measured.get(region, 0) for region in pairing.regions for root in region.made}
    for region in pairing.regions:
        inherited = max((made.get(root, 0) for root in region.reads), default=0) if pairing.formats(region) else 0
        is_broken = alignment.failure(region) or alignment.miswiring(region)
        found[region] = inf if is_broken else max(measured.get(region, 0), inherited / 2)
    return found


def output_error(store: Store, want: Feed, got: Feed) -> float:
    """The largest relative root mean square error of an output. Where nothing is rounded, the share that differs."""
    wants, gots = ([tensor for name in got for tensor in tensors_in(side[name])] for side in (want, got))
    if [tensor.shape for tensor in wants] != [tensor.shape for tensor in gots]:
        return inf
    return max((_error(store, *pair) for pair in zip(wants, gots, strict=True) if pair[0] != pair[1]), default=0.0)


def _error(store: Store, want: Tensor, got: Tensor) -> float:
    one, other = store.get(want), store.get(got)
    if not is_float(want.type):
        return float(np.mean(one != other))
    finite = np.isfinite(one)
    one, other = one[finite].astype(np.float64), other[finite].astype(np.float64)
    error = float(np.linalg.norm(other - one) / (np.linalg.norm(one) or 1))
    return error if isfinite(error) else inf


def _fits(alignment: Alignment, region: Region) -> bool:
    """Can its results stand in for the original's?"""
    found = alignment.differences(region, alignment.forced)
    return len(found) == len(region.made) and all(each.mismatch != "shape" for each in found.values())


def _measured(alignment: Alignment, regions: Sequence[Region], cpu: Target) -> dict[Region, float]:
    """One session serves all: each result passes a Where, which a run can switch to a value that it gives."""
    traced, store, graph, pairs = alignment.traced, alignment.store, alignment.traced.graph, alignment.pairing.pairs
    (feed,) = traced.problem.runs.values()
    idle: dict[str, Value] = {}
    inputs, switches = graph.declared_inputs, dict[str, NodeProto]()
    for value in (pairs[root] for region in regions for root in region.made):
        if isinstance(want := alignment.expected[value], Tensor) and is_float(want.type):
            on, given = f"{value}_on", f"{value}_given"
            idle |= {on: store.put(np.array(False)), given: store.put(np.zeros([1] * len(want.shape), want.dtype))}
            inputs.append(helper.make_tensor_value_info(on, TensorProto.BOOL, []))
            inputs.append(helper.make_tensor_value_info(given, want.type, [None] * len(want.shape)))
            switches[value] = helper.make_node("Where", [on, given, f"{value}_own"], [value], f"{value}_switch")
    own = {value: switch.input[2] for value, switch in switches.items()}
    nodes = [
        new
        for node in graph.nodes.values()
        for new in (renamed(node, {}, own), *(switches[value] for value in node.output if value in switches))
    ]
    runs: dict[int, Feed] = {}
    for run, region in enumerate(regions):
        switched = {pairs[root]: root for root in region.made if pairs[root] in switches}
        on_values = {f"{value}_on": store.put(np.array(True)) for value in switched}
        results = {f"{value}_given": alignment.value(root, alignment.forced) for value, root in switched.items()}
        runs[run] = {**feed, **idle, **on_values, **results}
    model = graph.rebuilt(nodes, inputs, [graph.declared[name] for name in graph.outputs])
    outcome = replace(traced.oracle, reference=cpu.runner).run(
        Deployment(cpu.runner, cpu.settings, model), Session(runs)
    )
    if outcome.load_failure:
        return {}
    return {
        region: output_error(store, alignment.expected, outcome.outputs[run]) if run in outcome.outputs else inf
        for run, region in enumerate(regions)
    }
