"""How much of the outputs' error each region causes by itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Self

import numpy as np
from onnx import TensorProto, helper

from bisect_ort.graph.feeding import given_name
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels, labelled
from bisect_ort.graph.protos import renamed, walk
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.kinds.rewrite.ranges import causes
from bisect_ort.probe import Deployment, Session
from bisect_ort.result import Loss
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import Feed, Store, Tensor, is_float, tensors_in

# Each takes a run of the whole model. The others have smaller errors of their own than all of these.
_MOST_RANKED = 256
_IN_ONE_SESSION = 64
# Values that don't fit are common and mostly harmless, so they are named only for regions near the top.
_NOTABLE = 0.1


@dataclass(frozen=True)
class Ranking:
    """`effects` is the error of the original's outputs when it gets the results of one rewritten region."""

    alignment: Alignment
    effects: Mapping[Region, float]

    @classmethod
    def of(cls, alignment: Alignment, on_cpu: Callable[[], Target]) -> Self:
        """It measures nothing unless a format got narrower."""
        if not alignment.pairing.conversions.formats:
            return cls(alignment, {})
        alignment.traced.oracle.step("Ranking")
        errors = _own_errors(alignment)
        erring = sorted(filter(errors.__getitem__, errors), key=errors.__getitem__, reverse=True)
        regions = [region for region in erring[:_MOST_RANKED] if not _fails(alignment, region)]
        effects = {region: inf for region in regions if not _fits(alignment, region)}
        able = [region for region in regions if region not in effects]
        reference = alignment.traced.problem.reference
        cpu = reference if reference.runtime.provider == CPU.name else on_cpu()
        for start in range(0, len(able), _IN_ONE_SESSION):
            effects |= _measured(alignment, able[start : start + _IN_ONE_SESSION], cpu)
        return cls(alignment, effects)

    def harm(self) -> dict[Region, float]:
        """A value stays narrow until its readers are restored too, so they follow close behind its maker."""
        pairing, found = self.alignment.pairing, {}
        of_maker = {root: self.effects.get(region, 0) for region in pairing.regions for root in region.made}
        for region in pairing.regions:
            inherited = [of_maker.get(root, 0) / 2 for root in region.reads] if pairing.formats(region) else []
            found[region] = inf if _fails(self.alignment, region) else max([self.effects.get(region, 0), *inherited])
        return found


def least_suspect_first(rankings: Sequence[Ranking]) -> list[Region]:
    suspicion = {}
    for ranking in rankings:
        harm = ranking.harm() if ranking.alignment.pairing.conversions.formats else {}
        for region, error in _own_errors(ranking.alignment).items():
            suspicion[region] = harm.get(region, 0), error
    return sorted(suspicion, key=suspicion.__getitem__)


def losses(rankings: Sequence[Ranking], labels: Labels, own_labels: Labels) -> tuple[Loss, ...]:
    """For the report, the largest first. An If, Loop or Scan makes way for its nodes, if those are ranked."""
    entries = [(ranking.alignment, *entry) for ranking in rankings for entry in ranking.effects.items()]
    ranked = {node for _, region, _ in entries for node in region.original}
    top, found = max((effect for *_, effect in entries if isfinite(effect)), default=0), []
    for alignment, region, effect in sorted(entries, key=lambda entry: -entry[2]):
        at_any_depth = {node.name for node in walk(map(alignment.pairing.original.nodes.__getitem__, region.original))}
        if not ranked.isdisjoint(at_any_depth.difference(region.original)):
            continue
        its_causes = causes(alignment, region) if effect >= _NOTABLE * top else []
        loss = Loss(
            labelled(region.original, labels),
            labelled(region.rewritten, own_labels),
            error=effect if isfinite(effect) else None,
            causes=tuple(cause.note for cause in its_causes),
            kinds=tuple(dict.fromkeys(cause.kind for cause in its_causes)),
        )
        found.append(loss)
    return tuple(found)


def _own_errors(alignment: Alignment) -> dict[Region, float]:
    errors = {}
    for region in alignment.pairing.regions:
        own = alignment.own(region)
        errors[region] = own.severity if own else inf
    return errors


def _fails(alignment: Alignment, region: Region) -> bool:
    return bool(alignment.failure(region) or alignment.miswiring(region))


def output_error(store: Store, want: Feed, got: Feed) -> float:
    """The largest relative root mean square error of an output. Where nothing is rounded, the share that differs."""
    wants = list(tensors_in(tuple(want[name] for name in got)))
    gots = list(tensors_in(tuple(got.values())))
    if [tensor.shape for tensor in wants] != [tensor.shape for tensor in gots]:
        return inf
    return max((_error(store, one, other) for one, other in zip(wants, gots, strict=True) if one != other), default=0.0)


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
    traced, store, pairs = alignment.traced, alignment.store, alignment.pairing.pairs
    (feed,) = traced.problem.runs.values()
    switched: dict[str, Tensor] = {}
    for region in regions:
        for root in region.made:
            want = alignment.expected[pairs[root]]
            if isinstance(want, Tensor) and is_float(want.type):
                switched[pairs[root]] = want
    all_off = dict(feed)
    for value, want in switched.items():
        all_off[_switch_of(value)] = store.put(np.array(False))
        all_off[given_name(value)] = store.put(np.zeros([1] * len(want.shape), want.dtype))
    runs = {run: dict(all_off) for run in range(len(regions))}
    for run, region in enumerate(regions):
        for root in region.made:
            if pairs[root] in switched:
                runs[run][_switch_of(pairs[root])] = store.put(np.array(True))
                runs[run][given_name(pairs[root])] = alignment.value(root, alignment.forced)
    model = _with_switches(traced.graph, switched)
    outcome = traced.oracle.run(Deployment(cpu.runner, cpu.settings, model), Session(runs))
    if outcome.load_failure:
        return {}
    effects, outputs = {}, outcome.outputs
    for run, region in enumerate(regions):
        # An output that is a constant is in no trace.
        computed = {name: value for name, value in outputs.get(run, {}).items() if name in alignment.expected}
        effects[region] = output_error(store, alignment.expected, computed) if run in outputs else inf
    return effects


def _switch_of(value: str) -> str:
    return f"{value}_on"


def _with_switches(graph: Graph, values: Mapping[str, Tensor]) -> Graph:
    inputs, nodes, own = graph.declared_inputs, [], {value: f"{value}_own" for value in values}
    for value, tensor in values.items():
        inputs.append(helper.make_tensor_value_info(_switch_of(value), TensorProto.BOOL, []))
        inputs.append(helper.make_tensor_value_info(given_name(value), tensor.type, [None] * len(tensor.shape)))
    for node in graph.nodes.values():
        nodes.append(renamed(node, {}, own))
        for value in filter(values.__contains__, node.output):
            choices = [_switch_of(value), given_name(value), own[value]]
            nodes.append(helper.make_node("Where", choices, [value], f"{value}_switch"))
    return graph.rebuilt(nodes, inputs, [graph.declared[name] for name in graph.outputs])
