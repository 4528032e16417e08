"""A model with the reference's trace, from which any set of its nodes can be cut and run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from bisect_ort.graph.cut import apart, cut_out, pad, values_of
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import Knowledge, Shapes, declare, fold, infer_types
from bisect_ort.graph.weights import array_in, initializer, self_contained
from bisect_ort.probe.allowance import node_allowance
from bisect_ort.probe.criterion import Criterion
from bisect_ort.probe.limits import group_limit, is_approximated, precision_of, rounding_of
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Observation, Problem, RunValues, Session, Symptom
from bisect_ort.probe.remake import Remake
from bisect_ort.probe.trace import Trace, Tracer, estimate_sizes, faithful_trace
from bisect_ort.search import Answer
from bisect_ort.targets.target import Precision, coarsest
from bisect_ort.tensors.store import Array, Feed, Tensor, bytes_in, is_float, tensors_in


@dataclass(frozen=True)
class CutSpec:
    """Run `nodes` as one model. What they read comes from `given`, or else from the reference's trace.

    `padded` values are kept from the edge of the graph, `constant` ones are no inputs, and `exposed` ones are
    outputs too. Large weights lie in the store, unless the cut `holds_its_weights`.
    """

    nodes: frozenset[str]
    runs: tuple[int, ...]
    given: RunValues = field(default_factory=dict)
    padded: frozenset[str] = frozenset()
    constant: frozenset[str] = frozenset()
    shapes: Shapes = "known"
    exposed: frozenset[str] = frozenset()
    holds_its_weights: bool = False

    def of(self, nodes: Iterable[str]) -> "CutSpec":
        return replace(self, nodes=frozenset(nodes))


@dataclass(frozen=True)
class CutResult:
    """A cut that was run, and asked for a symptom."""

    traced: "TracedModel"
    spec: CutSpec
    problem: Problem
    seen: Observation
    symptom: Symptom

    @property
    def answer(self) -> Answer:
        return self.seen.answer(self.symptom)


class TracedModel:
    """`placement` is where the nodes ran in the whole model, once it has loaded on the suspect.

    If `exposed` is given, the trace holds only those values and the outputs. One that is `sparing` keeps few of its
    large tensors on disk, which suits a search that reads few of them twice.
    """

    def __init__(
        self,
        oracle: Oracle,
        problem: Problem,
        placement: Mapping[str, str] | None = None,
        exposed: Collection[str] | None = None,
        sparing: bool = False,
    ) -> None:
        # Another machine sends each file only once.
        self.sparing = sparing and not (problem.reference.runtime.host or problem.suspect.runtime.host)
        self._exposed = bool if exposed is None else exposed.__contains__
        self.oracle, self.problem, self.graph, self.store = oracle, problem, problem.graph, oracle.store
        self.runs = tuple(problem.runs)
        self.placement = placement
        self._never_taken: set[str] = set()

    @cached_property
    def trace(self) -> Trace:
        graph, runs = self.graph, self.problem.runs
        sizes = estimate_sizes(graph, next(iter(runs.values()), {}))
        known = Knowledge(infer_types(graph))
        tracer = Tracer(self.oracle, self.problem.reference, known, self._exposed, sparing=self.sparing)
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

    def problem_of(self, spec: CutSpec) -> Problem:
        """Without the runs for which the reference could not compute what the nodes read."""
        traces = {run: {**self.trace.values[run], **spec.given.get(run, {})} for run in spec.runs}
        outputs = [self._declare_output(value, traces, spec.shapes) for value in self._outputs(spec)]
        known = replace(self.known, folded=self.known.folded | spec.constant)
        model = cut_out(self.graph, spec.nodes, outputs, known, traces.values(), self.store, spec.shapes)
        model = pad(model, spec.padded)
        if spec.holds_its_weights:
            model = Graph(self_contained(model.proto, self.store))
        runs = {run: model.feed_from(values) for run, values in traces.items() if values.keys() >= set(model.inputs)}
        return replace(self.problem.of(model, runs), criterion=self.criterion_of(spec.nodes))

    def problem_of_node(self, name: str, values: Feed) -> Problem:
        """In a single run, on `values` that need not be the reference's."""
        fed = dict.fromkeys(value for value in self.graph.reads[name] if value in values)
        inputs = [declare(value, self.known.types.get(value), [values[value]], "static") for value in fed]
        outputs = [ValueInfoProto(name=value) for value in self.graph.writes[name]]
        model = self.graph.rebuilt([self.graph.nodes[name]], inputs, outputs)
        return replace(self.problem.of(model, {0: model.feed_from(values)}), criterion=self.criterion_of([name]))

    def criterion_of(self, nodes: Collection[str]) -> Criterion:
        """For the results of these nodes on identical inputs."""
        criterion, rounding = self.problem.criterion, rounding_of([self.precision_of(nodes)])
        if len(nodes) > 1:
            return criterion.of_nodes(group_limit(rounding), rounding)
        (node,) = map(self.graph.nodes.__getitem__, nodes)
        if bodies(node):
            return criterion.of_bodies(rounding)
        return criterion.of_node(node_allowance(node, self.typed, rounding), rounding)

    def precision_of(self, nodes: Iterable[str]) -> Precision:
        return coarsest(self._precisions[node] for node in nodes)

    def is_approximated(self, name: str) -> bool:
        sides = self.problem.reference.runner.capabilities, self.problem.suspect.runner.capabilities
        return is_approximated(self.graph.nodes[name], self.typed, sides[0].approximated + sides[1].approximated)

    @cached_property
    def _precisions(self) -> dict[str, Precision]:
        graph, target, found = self.graph, self.problem.precision, {}
        for name, node in graph.nodes.items():
            precision = precision_of(node, graph.reads[name] + graph.writes[name], self.typed, target)
            # An approximation is about as far off as TF32.
            found[name] = coarsest([precision, "tf32"]) if self.is_approximated(name) else precision
        return found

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
        """Empty if it is no tensor."""
        found = array_in(self.graph, values, self.store, value)
        return np.zeros(0) if found is None else found

    def attempt(self, spec: CutSpec, symptom: Symptom) -> CutResult:
        """A cut that agrees only because the provider left it to the CPU is tried again, padded."""
        cut = self._run(spec, symptom)
        left = self._left_to_the_cpu(cut)
        if not left:
            return cut
        cut = self._run(replace(spec, padded=spec.padded | self.edges(spec.nodes, left)), symptom)
        if self.placement is None:
            self._never_taken.update(self._left_to_the_cpu(cut))
        return cut

    def replay(self, nodes: Sequence[str], values: Feed) -> Feed:
        """What the reference makes of `values` at each node. A node that refuses them has no results."""
        model, results = apart(self.graph, nodes, self.known, values)
        deployment, session = self.problem.reference.of(model), Session({0: model.feed_from(values)})
        self.store.need(session.values)
        before = self.store.files()
        outcome = self.oracle.run(deployment, session)
        if self.sparing:
            Remake(self.oracle, deployment, session, outcome).offer(before)
        if not outcome.failure:
            return {value: outcome.outputs[0][name] for value, name in results.items()}
        if len(nodes) <= 1:
            return {}
        half = len(nodes) // 2
        return {**self.replay(nodes[:half], values), **self.replay(nodes[half:], values)}

    def edges(self, nodes: Collection[str], of: Iterable[str]) -> frozenset[str]:
        """The values at the edge of a cut of `nodes` that the nodes `of` touch, and that can be padded."""
        touched = {value for node in of for value in self.graph.reads[node] + self.graph.writes[node]}
        edge = touched.intersection([*self.graph.needs(nodes), *self.graph.results(nodes)]) - self.known.folded
        return frozenset(filter(self._can_be_padded, edge))

    def _can_be_padded(self, name: str) -> bool:
        """A Concat takes no scalar, and an empty tensor is a corner with bugs of its own."""
        seen = values_of(name, self.trace.values.values())
        return bool(seen) and all(isinstance(value, Tensor) and value.shape and value.size for value in seen)

    def _run(self, spec: CutSpec, symptom: Symptom) -> CutResult:
        problem = self.problem_of(spec)
        return CutResult(self, spec, problem, self.oracle.observe(problem, symptom), symptom)

    def _left_to_the_cpu(self, cut: CutResult) -> list[str]:
        """In a cut that agrees, the nodes that the provider did not run, although it may in the model."""
        if cut.answer != "gone":
            return []
        provider, nodes = self.problem.suspect.runtime.provider, cut.spec.nodes
        placement = cut.seen.suspect.placement or {}
        left = [node for node in nodes - self._never_taken if placement.get(node, provider) != provider]
        if self.placement is not None:
            return [node for node in left if self.placement.get(node, provider) == provider]
        # With nothing to compare with, only a cut that is mostly on the CPU is in doubt.
        return left if 2 * len(left) >= len(nodes) else []

    def _outputs(self, spec: CutSpec) -> list[str]:
        graph = self.graph
        results = graph.results(spec.nodes)
        live = [value for value in results if value not in self.known.folded or value in graph.outputs]
        # Nodes that fold, or that nothing reads, must still show something when they are all there is.
        outputs = list(live or results or graph.writes[graph.ordered(spec.nodes)[-1]])
        exposed = [value for value in spec.exposed.difference(outputs) if graph.producer.get(value) in spec.nodes]
        return outputs + sorted(exposed)

    def _declare_output(self, value: str, traces: RunValues, shapes: Shapes) -> ValueInfoProto:
        if value in self.graph.outputs:
            return self.graph.declared[value]
        # A runtime infers the other shapes by itself, but an optimizer may act on one that is only declared.
        shapes = shapes if value in self.graph.declared else "dynamic"
        return declare(value, self.known.types.get(value), values_of(value, traces.values()), shapes)
