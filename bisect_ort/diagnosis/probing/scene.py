"""A problem with the reference's trace, from which any plan becomes a problem of its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from bisect_ort.diagnosis.probing.criterion import Criterion
from bisect_ort.diagnosis.probing.faithful import faithful_trace
from bisect_ort.diagnosis.probing.limits import coarsest, group_limit, node_limit, precision_of, rounding_of
from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Observation, Problem, Runs, Symptom
from bisect_ort.diagnosis.probing.trace import Trace, Tracer, estimate_sizes
from bisect_ort.graph.cut import apart, cut, pad, values_of
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import Knowledge, Shapes, declare, fold, infer_types
from bisect_ort.graph.weights import array_of, initializer
from bisect_ort.search.answer import Answer
from bisect_ort.targets.target import Precision
from bisect_ort.tensors.store import Array, Feed, Tensor, bytes_in, is_float, tensors_in


@dataclass(frozen=True)
class Plan:
    """Run `nodes` as one model. What they read comes from `given`, or else from the reference's trace.

    A cut is the plan of a few nodes, a heal that of all the others, and its control the heal with the cut's
    results given. `padded` values are kept from the edge of the graph, `constant` ones are no inputs, and
    `exposed` ones are outputs too.
    """

    nodes: frozenset[str]
    runs: tuple[int, ...]
    given: Runs = field(default_factory=dict)
    padded: frozenset[str] = frozenset()
    constant: frozenset[str] = frozenset()
    shapes: Shapes = "known"
    exposed: frozenset[str] = frozenset()

    def of(self, nodes: Iterable[str]) -> "Plan":
        return replace(self, nodes=frozenset(nodes))


@dataclass(frozen=True)
class Trial:
    """A plan that was run, and asked for a symptom."""

    plan: Plan
    problem: Problem
    seen: Observation
    symptom: Symptom

    @property
    def answer(self) -> Answer:
        return self.seen.answer(self.symptom)


class Scene:
    """`placement` is where the nodes ran in the whole model, once it has loaded on the suspect.

    If `traced` is given, the trace holds only those values and the outputs.
    """

    def __init__(
        self,
        oracle: Oracle,
        problem: Problem,
        placement: Mapping[str, str] | None = None,
        traced: Collection[str] | None = None,
    ) -> None:
        self._exposed = bool if traced is None else traced.__contains__
        self.oracle, self.problem, self.graph, self.store = oracle, problem, problem.graph, oracle.store
        self.runs = tuple(problem.runs)
        self.placement = placement
        self._never_taken: set[str] = set()

    @cached_property
    def trace(self) -> Trace:
        graph, runs = self.graph, self.problem.runs
        sizes = estimate_sizes(graph, next(iter(runs.values()), {}))
        tracer = Tracer(self.oracle, self.problem.reference, graph, Knowledge(infer_types(graph)), self._exposed)
        return faithful_trace(tracer, self.problem, sizes)

    @cached_property
    def sizes(self) -> dict[str, int]:
        sizes = dict.fromkeys(self.graph.producer, 0)
        for values in self.trace.values.values():
            for name, value in values.items():
                sizes[name] = max(sizes.get(name, 0), bytes_in(value))
        return sizes

    @cached_property
    def known(self) -> Knowledge:
        def fixed_value(name: str) -> TensorProto | None:
            seen = set(values_of(name, self.trace.values.values()))
            value = seen.pop() if len(seen) == 1 else None
            return initializer(self.store, value, name) if isinstance(value, Tensor) else None

        return fold(self.graph, fixed_value)

    def problem_of(self, plan: Plan) -> Problem:
        """Without the runs for which the reference could not compute what the nodes read."""
        traces = {run: {**self.trace.values[run], **plan.given.get(run, {})} for run in plan.runs}
        outputs = [self._declare_output(value, traces) for value in self._outputs(plan)]
        known = replace(self.known, folded=self.known.folded | plan.constant)
        model = cut(self.graph, plan.nodes, outputs, known, traces.values(), self.store, plan.shapes)
        model = pad(model, plan.padded)
        able = {run: values for run, values in traces.items() if all(name in values for name in model.inputs)}
        runs = {run: {name: values[name] for name in model.inputs} for run, values in able.items()}
        return replace(self.problem, graph=model, runs=runs, criterion=self.criterion_of(plan.nodes))

    def criterion_of(self, nodes: Collection[str]) -> Criterion:
        """For the results of these nodes on identical inputs."""
        criterion, rounding = self.problem.criterion, rounding_of([self.precision_of(nodes)])
        if len(nodes) > 1:
            return criterion.of_nodes(group_limit(rounding), rounding)
        (node,) = map(self.graph.nodes.__getitem__, nodes)
        if bodies(node):
            return criterion.of_bodies(rounding)
        return criterion.of_nodes(node_limit(node, self.typed, rounding), rounding)

    def precision_of(self, nodes: Iterable[str]) -> Precision:
        return coarsest(self._precisions[node] for node in nodes)

    @cached_property
    def _precisions(self) -> dict[str, Precision]:
        graph, target = self.graph, self.problem.precision
        return {
            name: precision_of(node, graph.reads[name] + graph.writes[name], self.typed, target)
            for name, node in graph.nodes.items()
        }

    def typed(self, value: str) -> tuple[int, tuple[int, ...]] | None:
        """The element type and the largest shape that the reference gave a tensor."""
        tensors = list(tensors_in(tuple(values_of(value, self.trace.values.values()))))
        if tensors:
            return tensors[0].type, max(tensors, key=lambda tensor: tensor.size).shape
        stored = self.graph.constant(value)
        return None if stored is None else (stored.data_type, tuple(stored.dims))

    def holds_floats(self, value: str) -> bool:
        known = self.typed(value)
        return known is not None and is_float(known[0])

    def types_at(self, nodes: Iterable[str]) -> dict[str, TypeProto]:
        """Of all that these nodes read and write."""
        touched = (value for node in nodes for value in self.graph.reads[node] + self.graph.writes[node])
        traces = self.trace.values.values()
        return {value: declare(value, self.known.types.get(value), values_of(value, traces)).type for value in touched}

    def array_of(self, value: str, values: Feed) -> Array:
        """From `values`, or else from the model's constants. Empty if it is no tensor."""
        tensor, stored = values.get(value), self.graph.constant(value)
        if isinstance(tensor, Tensor):
            return self.store.get(tensor)
        return np.zeros(0) if stored is None else array_of(stored, self.store)

    def attempt(self, plan: Plan, symptom: Symptom) -> Trial:
        """A cut that agrees only because the provider left it to the CPU is tried again, padded."""
        trial = self._run(plan, symptom)
        if trial.answer == "gone" and (fallen := self._fallen(trial)):
            trial = self._run(replace(plan, padded=plan.padded | self.edges(plan.nodes, fallen)), symptom)
            if trial.answer == "gone":
                self._never_taken.update(node for node in self._fallen(trial) if self.placement is None)
        return trial

    def replay(self, nodes: Sequence[str], values: Feed) -> Feed:
        """What the reference makes of `values` at each node. A node that refuses them has no results."""
        model, results = apart(self.graph, nodes, self.known, values)
        outcome = self.oracle.execute(self.problem.reference, model, {0: {name: values[name] for name in model.inputs}})
        if not outcome.failure:
            return {value: outcome.outputs[0][name] for value, name in results.items()}
        half = len(nodes) // 2
        return {**self.replay(nodes[:half], values), **self.replay(nodes[half:], values)} if half else {}

    def edges(self, nodes: Collection[str], of: Iterable[str]) -> frozenset[str]:
        """The values at the edge of a cut of `nodes` that the nodes `of` touch, and that can be padded."""
        touched = {value for node in of for value in (*self.graph.reads[node], *self.graph.writes[node])}
        edge = touched.intersection([*self.graph.needs(nodes), *self.graph.results(nodes)]) - self.known.folded
        seen = {value: values_of(value, self.trace.values.values()) for value in edge}
        return frozenset(
            value
            for value, tensors in seen.items()
            if tensors and all(isinstance(tensor, Tensor) and tensor.shape and tensor.size for tensor in tensors)
        )

    def _run(self, plan: Plan, symptom: Symptom) -> Trial:
        problem = self.problem_of(plan)
        return Trial(plan, problem, self.oracle.observe(problem, symptom), symptom)

    def _fallen(self, trial: Trial) -> list[str]:
        provider, nodes = self.problem.suspect.runtime.provider, trial.plan.nodes
        placement = trial.seen.suspect.placement or {}
        left = [node for node in nodes - self._never_taken if placement.get(node, provider) != provider]
        if self.placement is not None:
            return [node for node in left if self.placement.get(node, provider) == provider]
        # With nothing to compare with, only a cut that is mostly on the CPU is in doubt.
        return left if 2 * len(left) >= len(nodes) else []

    def _outputs(self, plan: Plan) -> list[str]:
        graph = self.graph
        results = graph.results(plan.nodes)
        live = [value for value in results if value not in self.known.folded or value in graph.outputs]
        # Nodes that fold, or that nothing reads, must still show something when they are all there is.
        outputs = list(live or results or graph.writes[graph.ordered(plan.nodes)[-1]])
        return outputs + sorted(v for v in plan.exposed.difference(outputs) if graph.producer.get(v) in plan.nodes)

    def _declare_output(self, value: str, traces: Runs) -> ValueInfoProto:
        if value in self.graph.outputs:
            return self.graph.declared[value]
        return declare(value, self.known.types.get(value), values_of(value, traces.values()), "dynamic")
