"""Every intermediate tensor of one side, computed a window of nodes at a time so that memory stays bounded."""

import math
import shutil
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from onnx import TensorProto, ValueInfoProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.cut import cut_out, values_of
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import Knowledge, declare, infer_types, static_shape
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Deployment, Outcome, Problem, RunValues, Session
from bisect_ort.probe.remake import Remake
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.compare import has_nonfinite
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, bytes_in, largest_in, tensors_in

# A value of unknown size may be far larger than what it is made from, so a window holds only so many.
_MOST_UNKNOWN = 64
_SPARE_WINDOWS = 2
_SHARE_THAT_STAYS = 0.25


@dataclass
class Trace:
    """`values` starts with what is given. `failures` are the nodes that failed alone."""

    values: dict[int, dict[str, Value]]
    failures: dict[str, Failure] = field(default_factory=dict)
    # By run and value, if the trace is sparing.
    remakes: dict[tuple[int, str], Remake] = field(default_factory=dict)

    def bring_back(self, store: Store, run: int, names: Iterable[str]) -> None:
        """Unlike `Store.need`, this uses no runner but that of this trace, whose windows keep their inputs."""
        for name in names:
            if (run, name) in self.remakes and any(map(store.lacks, tensors_in(self.values[run][name]))):
                self.remakes[run, name]()


@dataclass(frozen=True)
class Tracer:
    """Exposes the values that `exposed` accepts. It halves a window that fails, and goes on.

    With `like`, it stores no value that is far larger than in that trace. If it is `sparing`, the values inside a
    window need not stay on disk. Those at its edges do, so that it can run again.
    """

    oracle: Oracle
    deployment: Deployment
    known: Knowledge
    exposed: Callable[[str], bool]
    like: Trace | None = None
    sparing: bool = False

    def trace(self, nodes: Sequence[str], given: RunValues, sizes: Mapping[str, int]) -> Trace:
        trace = Trace({run: dict(values) for run, values in given.items()})
        for window in self.windows(nodes, trace, sizes):
            self.extend(trace, window)
        return trace

    def windows(self, nodes: Sequence[str], trace: Trace, sizes: Mapping[str, int]) -> Iterator[list[str]]:
        """Each is chosen once the trace has been extended by the one before."""
        made = (value for node in nodes for value in self.deployment.graph.writes[node])
        bytes_of_one_run = sum(sizes.get(value, 0) for value in filter(self.exposed, made))
        # Equal tensors are stored once.
        distinct_runs = {tuple(feed.items()) for feed in trace.values.values()}
        self._check_disk(bytes_of_one_run * len(distinct_runs) * (_SHARE_THAT_STAYS if self.sparing else 1))
        pending = deque(nodes)
        while pending:
            window = next(windows(self._costs(pending, trace, sizes), self.oracle.trace_bytes))
            yield [pending.popleft() for _ in window]

    def extend(self, trace: Trace, window: Sequence[str]) -> None:
        self._run(window, trace, list(trace.values))

    def _costs(self, nodes: Iterable[str], trace: Trace, sizes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        """A value whose size depends on data counts as the largest that its node reads, as traced so far."""
        expected: dict[str, int] = {}

        def size_of(value: str) -> int:
            return max([expected.get(value, 0), *(bytes_in(values.get(value)) for values in trace.values.values())])

        for node in nodes:
            guess = max([self.oracle.trace_bytes // _MOST_UNKNOWN, *map(size_of, self.deployment.graph.reads[node])])
            expected |= {value: sizes.get(value, guess) for value in self.deployment.graph.writes[node]}
            yield node, sum(expected[value] for value in self.deployment.graph.writes[node] if self.exposed(value))

    def _run(self, nodes: Sequence[str], trace: Trace, runs: list[int]) -> None:
        """A node before these may have failed in some runs, so the runs differ in what can be computed."""
        runs_by_nodes: dict[tuple[str, ...], list[int]] = {}
        for run in runs:
            runs_by_nodes.setdefault(self._computable(nodes, trace.values[run]), []).append(run)
        for able, their_runs in runs_by_nodes.items():
            outcome = self._window(able, trace, their_runs)
            for run, values in outcome.outputs.items():
                trace.values[run].update(values)
            if outcome.failure and len(able) == 1:
                trace.failures[able[0]] = outcome.failure
            elif outcome.failure:
                failed, half = [run for run in their_runs if run not in outcome.outputs], len(able) // 2
                self._run(able[:half], trace, failed)
                self._run(able[half:], trace, failed)

    def _window(self, nodes: Sequence[str], trace: Trace, runs: list[int]) -> Outcome:
        graph, outputs = self.deployment.graph, self._outputs(nodes)
        if not outputs:
            return Outcome(None, {})
        declared = [graph.declared[name] if name in graph.outputs else ValueInfoProto(name=name) for name in outputs]
        traces = [trace.values[run] for run in runs]
        model = cut_out(graph, nodes, declared, self.known, traces, self.oracle.store)
        feeds = {run: model.feed_from(trace.values[run]) for run in runs}
        deployment, session, store = self.deployment.of(model), Session(feeds), self.oracle.store
        if not self.sparing:
            return self.oracle.run(deployment, session, largest=self._largest(outputs))
        store.keep(session.values)
        before = store.files()
        outcome = self.oracle.run(deployment, session, largest=self._largest(outputs))
        remake = Remake(self.oracle, deployment, session, outcome)
        remake.offer(before, staying={*graph.results(nodes), *self.known.folded, *_read_by_bodies(graph, nodes)})
        for run, values in outcome.outputs.items():
            trace.remakes |= {(run, name): remake for name in values}
        return outcome

    def _outputs(self, nodes: Sequence[str]) -> list[str]:
        """What later nodes need, and the exposed values. One that nothing reads stays unused."""
        graph, outputs = self.deployment.graph, []
        needed_later = set(graph.results(nodes))
        for node in nodes:
            for value in graph.writes[node]:
                is_wanted = value in needed_later or (value in graph.readers and self.exposed(value))
                if is_wanted and value not in self.known.folded:
                    outputs.append(value)
        return outputs

    def _largest(self, outputs: Sequence[str]) -> int | None:
        traces = self.like.values.values() if self.like else ()
        expected = [values_of(name, traces) for name in outputs]
        return largest_in(chain(*expected)) if all(expected) else None

    def _computable(self, nodes: Sequence[str], values: Feed) -> tuple[str, ...]:
        graph, able = self.deployment.graph, []
        available = graph.constants | values.keys()
        for node in nodes:
            if available.issuperset(graph.reads[node]):
                able.append(node)
                available.update(graph.writes[node])
        return tuple(able)

    def _check_disk(self, needed: float) -> None:
        folder = self.oracle.store.folder
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise BisectError(
                f"A trace needs about {needed / 1e9:.1f} GB, and {folder.parent} has {free / 1e9:.1f} GB free. "
                "Name a roomier folder with --scratch, or use a smaller input."
            )


def _read_by_bodies(graph: Graph, nodes: Iterable[str]) -> list[str]:
    """A body is fed them while its model is loaded."""
    enclosing = [node for node in nodes if bodies(graph.nodes[node])]
    return [value for node in enclosing for value in graph.reads[node]]


def is_crowded(oracle: Oracle) -> bool:
    """Is it time to let go of what can be made again? A small trace stays whole."""
    return oracle.store.spare_bytes() > _SPARE_WINDOWS * oracle.trace_bytes


def windows(costs: Iterable[tuple[str, int]], budget: int) -> Iterator[list[str]]:
    """Consecutive nodes whose costs add up to no more than the budget, and at least one."""
    window: list[str] = []
    total = 0
    for node, cost in costs:
        if window and total + cost > budget:
            yield window
            window, total = [], 0
        window.append(node)
        total += cost
    if window:
        yield window


def estimate_sizes(graph: Graph, feed: Feed) -> dict[str, int]:
    """The bytes of each value for this feed, where inference can tell."""
    inputs = [declare(name, graph.declared[name].type, [feed.get(name)], "static") for name in graph.inputs]
    sized = graph.rebuilt(list(graph.nodes.values()), inputs, [ValueInfoProto(name=name) for name in graph.outputs])
    sizes = {}
    for name, known in infer_types(sized).items():
        shape, element_type = static_shape(known), known.tensor_type.elem_type
        if name in graph.producer and element_type and shape is not None:
            sizes[name] = math.prod(shape) * helper.tensor_dtype_to_np_dtype(element_type).itemsize
    return sizes


def faithful_trace(tracer: Tracer, problem: Problem, sizes: Mapping[str, int]) -> Trace:
    """A runtime may skip a float16 tensor that nobody asks for. If that overflows, the rest is traced without it."""
    trace, overflowing = _with_overflows(tracer, problem, sizes)
    hidden: set[str] = set()
    without_hidden = replace(tracer, exposed=lambda value: tracer.exposed(value) and value not in hidden)
    while not (overflowing <= hidden or _gives_the_untouched_outputs(tracer, problem, trace)):
        hidden |= overflowing
        later, overflowing = _with_overflows(without_hidden, problem, sizes, trace)
        trace.remakes |= later.remakes
        for run, values in later.values.items():
            trace.values[run].update(values)
    return trace


def _with_overflows(
    tracer: Tracer, problem: Problem, sizes: Mapping[str, int], earlier: Trace | None = None
) -> tuple[Trace, set[str]]:
    """A trace, and its values that overflow. Each window is looked at while its tensors are on disk."""
    graph, oracle = problem.graph, tracer.oracle
    trace, overflowing = Trace({run: dict(feed) for run, feed in problem.runs.items()}), set[str]()
    for window in tracer.windows(list(graph.nodes), trace, sizes):
        tracer.extend(trace, window)
        for run, values in trace.values.items():
            known = ChainMap(values, earlier.values[run] if earlier else {})
            overflowing.update(_overflowing(graph, oracle.store, window, known))
        if is_crowded(oracle):
            oracle.store.let_go()
    return trace, overflowing


def _overflowing(graph: Graph, store: Store, nodes: Iterable[str], values: Feed) -> Iterator[str]:
    """The float16 results of these nodes that hold NaN or Inf, and are made from none."""

    def is_nonfinite(name: str) -> bool:
        tensor = values.get(name)
        return isinstance(tensor, Tensor) and has_nonfinite(store, tensor)

    for node in nodes:
        for name in graph.writes[node]:
            value = values.get(name)
            is_half = isinstance(value, Tensor) and value.type == TensorProto.FLOAT16
            if is_half and is_nonfinite(name) and not any(map(is_nonfinite, graph.reads[node])):
                yield name


def _gives_the_untouched_outputs(tracer: Tracer, problem: Problem, trace: Trace) -> bool:
    oracle, traced = tracer.oracle, {}
    for run, values in trace.values.items():
        traced[run] = {name: values[name] for name in problem.graph.outputs if name in values}
    return not oracle.compare(oracle.expected(problem), Outcome(None, traced), problem.criterion.at("whole")).symptoms
