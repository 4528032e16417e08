"""Which limit holds for which value. The search, the pictures, the shrinker and the repro all ask a `Criterion`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.probe.allowance import Allowance
from bisect_ort.probe.judge import Judge
from bisect_ort.probe.limits import HALF, Rounding, group_limit, narrowly_computed, rounding_of
from bisect_ort.probe.metric import Metric
from bisect_ort.targets.target import Precision
from bisect_ort.tensors.compare import Difference, compare
from bisect_ort.tensors.pair import Limit, Measured
from bisect_ort.tensors.store import Feed, Store

# A difference by `audit` is only a reason to look at the nodes. One by `slices` is beyond the limit in some slice,
# and passes only if it is shown to be rounding. One by `whole` is beyond the limit, and never passes.
Strictness: TypeAlias = Literal["audit", "slices", "whole"]

# A conversion rounds a small slice as coarsely as the rest, so only a slice that is mostly lost counts there.
_LOST_SLICE = 0.5


@dataclass(frozen=True)
class Tolerance:
    """The user's own limit for the outputs. It can loosen the limit of a node, but never makes rounding a fault.

    `rtol` and `atol` are by output, and under the empty name for all the others.
    """

    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    judge: Judge | None = None
    metric: Metric | None = None

    def of_output(self, name: str, measured: float) -> Limit | None:
        """None if the user said nothing of it."""
        rtol = self.rtol.get(name, self.rtol.get(""))
        atol = self.atol.get(name, self.atol.get(""))
        if rtol is None and atol is None and not self.judge:
            return None
        return Limit(measured if rtol is None else rtol, atol)

    @property
    def everywhere(self) -> float:
        """The relative error that it allows in every output."""
        return min(self.rtol.values()) if "" in self.rtol else 0

    def loosen(self, limit: Limit) -> Limit:
        """The limit of some nodes, no stricter than the user's."""
        least = self.everywhere
        return replace(limit, rtol=max(limit.rtol, least), bias=limit.bias and max(limit.bias, least))


@dataclass(frozen=True)
class Limits:
    """Those of one value, and the rounding that it has been through."""

    audit: Limit
    slices: Limit
    whole: Limit
    rounding: Rounding


@dataclass(frozen=True)
class Criterion:
    """`default` holds for the values that `limits` lacks. The user's judge rules on the `judged` values together.

    With an `allowance`, the oracle measures what rounding can do to each value, and that decides.
    """

    tolerance: Tolerance
    default: Limits
    limits: Mapping[str, Limits] = field(default_factory=dict)
    judged: frozenset[str] = frozenset()
    strictness: Strictness = "audit"
    allowance: Allowance | None = None

    @classmethod
    def of_model(cls, graph: Graph, tolerance: Tolerance, precision: Precision, rewritten: bool = False) -> Self:
        """For the outputs of a model, and the values on the way. `precision` is the least that any node may have."""

        def limits_of(value: str, rounding: Rounding) -> Limits:
            given = tolerance.of_output(value, rounding.outputs)
            if given:
                return Limits(given, given, given, rounding)
            leeway = _LOST_SLICE / rounding.outputs if rewritten and rounding is HALF else 1
            # Below its smallest normal value, a type has ever fewer digits.
            whole = Limit(rounding.outputs, least_scale=rounding.smallest)
            slices = replace(whole, slice_leeway=leeway)
            audit = slices if rewritten else replace(slices, rtol=rounding.audit)
            return Limits(audit, slices, whole, rounding)

        usual, narrow = rounding_of([precision]), rounding_of([precision, "float16"])
        limits = {value: limits_of(value, usual) for value in graph.outputs}
        limits |= {value: limits_of(value, narrow) for value in narrowly_computed(graph)}
        return cls(tolerance, limits_of("", usual), limits, frozenset(graph.outputs))

    def of_nodes(self, limit: Limit, rounding: Rounding) -> "Criterion":
        """For the results of some nodes on identical inputs."""
        limit = self.tolerance.loosen(limit)
        whole = replace(limit, slice_leeway=None, bias=None)
        return Criterion(self.tolerance, Limits(limit, limit, whole, rounding))

    def of_node(self, allowance: Allowance, rounding: Rounding) -> "Criterion":
        """Where nothing can be measured, one node has the limit of several."""
        limit = replace(group_limit(rounding), least_scale=allowance.least / rounding.outputs, bias=rounding.bias)
        return replace(self.of_nodes(limit, rounding), allowance=allowance)

    def with_measured(self, measured: Measured) -> Self:
        limit = replace(self.default.slices, measured=measured)
        return replace(self, default=Limits(limit, limit, limit, self.default.rounding))

    def of_bodies(self, rounding: Rounding) -> "Criterion":
        """An If, Loop or Scan holds a model of its own, whose nodes are looked at on as little reason."""
        group = self.of_nodes(group_limit(rounding), rounding)
        audit = self.tolerance.loosen(replace(group.default.slices, rtol=rounding.audit, slice_leeway=1))
        return replace(group, default=replace(group.default, audit=audit))

    def at(self, strictness: Strictness) -> Self:
        return replace(self, strictness=strictness)

    def knowing(self, feeds: Mapping[int, Feed]) -> Self:
        """With the inputs of each run, for the judge."""
        judge = self.tolerance.judge and replace(self.tolerance.judge, feeds=feeds)
        return replace(self, tolerance=replace(self.tolerance, judge=judge))

    def between_suspects(self) -> Self:
        """For whether two results are the same, when neither need be right."""
        judge = self.tolerance.judge and replace(self.tolerance.judge, has_reference=False)
        return replace(self, tolerance=replace(self.tolerance, judge=judge, metric=None))

    def without_metric(self) -> Self:
        return replace(self, tolerance=replace(self.tolerance, metric=None))

    def limit(self, value: str) -> Limit:
        limit: Limit = getattr(self.limits.get(value, self.default), self.strictness)
        return limit

    def rounding(self, value: str) -> Rounding:
        return self.limits.get(value, self.default).rounding

    def compare(self, store: Store, want: Feed, got: Feed, run: int | None = None) -> dict[str, Difference]:
        """Of each value in `got`. The user's judge rules only on the outputs of a `run`."""
        found = {name: compare(store, want[name], value, self.limit(name)) for name, value in got.items()}
        judge = self.tolerance.judge
        if judge and run is not None and self.judged and self.judged <= got.keys():
            outputs = {name: found[name] for name in found if name in self.judged}
            found |= judge.overrule(store, run, want, {name: got[name] for name in outputs}, outputs)
        return found
