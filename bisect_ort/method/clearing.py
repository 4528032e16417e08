"""Why nodes whose results differ on identical inputs are not at fault. Nothing else clears a node."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bisect_ort.graph import operators
from bisect_ort.graph.protos import bodies
from bisect_ort.method.float64 import exact_results, is_float32
from bisect_ort.method.open_choices import OPEN_CHOICES
from bisect_ort.probe import Criterion, Outcome, Problem, TracedModel
from bisect_ort.probe.allowance import Allowance, step_allowance, terms_summed
from bisect_ort.probe.limits import Rounding, group_limit
from bisect_ort.result import Excuse
from bisect_ort.tensors.compare import Difference, compare, pair_of, worst_of
from bisect_ort.tensors.store import Feed, Tensor

# A sum of fewer terms can't leave its allowance, whatever their order.
_LONG_SUM = 4096
# A reference that is this far off is not inexact but wrong, which is a finding.
_WRONG_FROM = 0.1


@dataclass(frozen=True)
class Computed:
    """What both sides made of one run of `problem`, which holds the `nodes` of a traced model. They read `inputs`.

    The `allowance` is for what the problem's criterion does not measure: a step, or several nodes.
    """

    traced: TracedModel
    nodes: Collection[str]
    problem: Problem
    run: int
    inputs: Feed
    expected: Feed
    actual: Feed
    allowance: Allowance | None

    @classmethod
    def by_node(cls, traced: TracedModel, name: str, inputs: Feed, expected: Feed, actual: Feed) -> Self:
        """Of the values given, only the node's own count."""
        problem = traced.problem_of_node(name, inputs)
        made = [value for value in traced.graph.writes[name] if value in expected and value in actual]
        is_narrowed = traced.problem.precision in ("float16", "bfloat16")
        allowance = step_allowance(traced.graph.nodes[name], problem.criterion.rounding(""), is_narrowed)
        expected = {value: expected[value] for value in made}
        actual = {value: actual[value] for value in made}
        return cls(traced, [name], problem, 0, inputs, expected, actual, allowance)

    @property
    def rounding(self) -> Rounding:
        return self.problem.criterion.rounding("")

    @cached_property
    def criterion(self) -> Criterion:
        sides = Outcome(None, {self.run: self.expected}), Outcome(None, {self.run: self.actual})
        return self.traced.oracle.gauge.criterion_for(self.problem, *sides)

    @cached_property
    def difference(self) -> Difference:
        return worst_of(self.criterion.compare(self.traced.store, self.expected, self.actual).values())


def why_cleared(computed: Computed, is_right_alone: bool = False) -> Excuse | None:
    """`is_right_alone` if these results come from a trace, and the cut of the nodes shows no symptom."""
    # 1. Can allowed rounding give these values? It may be the reference's own.
    if _reference_is_less_exact(computed):
        return "float64"
    if computed.difference.agrees or _is_within_reach(computed):
        return "rounding"
    # 2. Does the specification leave them open?
    if _is_left_open(computed):
        return "open"
    # 3. Did our own surgery cause them? A runtime may hand a node more precise inputs than the copies that it exposes.
    if is_right_alone and _is_near(computed):
        return "surgery"
    return None


def _is_within_reach(computed: Computed) -> bool:
    if computed.allowance is None:
        return False
    problem, gauge = replace(computed.problem, criterion=computed.criterion), computed.traced.oracle.gauge
    return gauge.explains(problem, computed.run, computed.expected, computed.actual, computed.allowance)


def _is_left_open(computed: Computed) -> bool:
    traced, (name, *others) = computed.traced, computed.nodes
    node = traced.graph.nodes[name]
    if others or node.op_type not in OPEN_CHOICES:
        return False
    results = {}
    for value, got in computed.actual.items():
        want = computed.expected[value]
        if not (isinstance(want, Tensor) and isinstance(got, Tensor) and want.type == got.type):
            return False
        results[list(node.output).index(value)] = traced.store.get(want), traced.store.get(got)
    inputs = [traced.array_of(value, computed.inputs) for value in node.input]
    rounding = computed.rounding.arithmetic * computed.rounding.unit
    return bool(inputs[0].size) and OPEN_CHOICES[node.op_type](node, inputs, results, rounding)


def _is_near(computed: Computed) -> bool:
    store, limit = computed.traced.store, group_limit(computed.rounding)
    return all(compare(store, computed.expected[name], got, limit).agrees for name, got in computed.actual.items())


def _reference_is_less_exact(computed: Computed) -> bool:
    """Is the suspect at least as near the result in float64, over all and at each value that is wrong?"""
    if not _is_worth_float64(computed):
        return False
    store, problem = computed.traced.store, computed.problem
    exact = exact_results(computed.traced.oracle, problem.graph, problem.runs[computed.run])
    for name, got in computed.actual.items():
        limit = computed.criterion.limit(name)
        pair = pair_of(store, computed.expected[name], got, limit)
        truth = pair_of(store, computed.expected[name], exact.get(name), limit)
        if pair is None or truth is None:
            return False
        of_reference = pair.gaps(truth.got, pair.want).reshape(-1).astype(np.float64)
        of_suspect = pair.gaps(truth.got, pair.got).reshape(-1).astype(np.float64)
        is_farther_somewhere = (of_suspect > of_reference)[pair.wrong_places()].any()
        is_nearer_over_all = np.linalg.norm(of_suspect) <= np.linalg.norm(of_reference) < np.inf
        if is_farther_somewhere or not is_nearer_over_all:
            return False
    return True


def _is_worth_float64(computed: Computed) -> bool:
    """That takes seconds, so it is asked only where a reference may be inexact by this much."""
    traced, rounding = computed.traced, computed.rounding
    nodes = [traced.graph.nodes[name] for name in computed.nodes]
    is_known = not any(bodies(node) or node.domain == "com.microsoft" for node in nodes)
    if not (is_known and all(map(is_float32, computed.expected.values()))):
        return False
    difference = computed.difference
    is_plain = difference.agrees and difference.severity <= rounding.sums * rounding.unit
    if is_plain or difference.severity >= _WRONG_FROM:
        return False
    for node in nodes:
        terms = None if node.op_type in operators.NORMALIZING else terms_summed(node, traced.typed)
        if terms is None and not difference.agrees and node.op_type not in operators.MOVING:
            return True
        if terms is not None and terms > _LONG_SUM:
            return True
    return False
