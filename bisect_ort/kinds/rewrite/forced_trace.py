"""Trace the rewritten graph as it is, and *forced*: each reader of a paired value gets the original's.

After a change every value differs. The forced trace shows which are the same again, and what each region gets wrong
by itself.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

from onnx import ValueInfoProto

from bisect_ort.graph.feeding import as_given, reading_given
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.shapes import Knowledge, infer_types
from bisect_ort.graph.weights import array_of
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import Conversions
from bisect_ort.kinds.rewrite.pairing import Pairing
from bisect_ort.notes import Note
from bisect_ort.probe import Ports, Trace, TracedModel, Tracer, converted
from bisect_ort.probe.trace import estimate_sizes
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.store import Feed, Tensor, type_name


class ForcedTrace:
    """`traced` has the original and the one run to trace."""

    def __init__(self, traced: TracedModel, ports: Ports, conversions: Conversions) -> None:
        self._traced, self._graph, self._conversions = traced, ports.rewritten, conversions
        (run,) = traced.runs
        self.expected = traced.trace.values[run]
        self._feed = ports.feed(traced.store, traced.problem.runs[run])
        self._known, self._sizes = Knowledge(infer_types(ports.rewritten)), estimate_sizes(ports.rewritten, self._feed)

    @cached_property
    def plain(self) -> Feed:
        return {**self.trace(list(self._graph.nodes), self._feed), **self._folded_outputs}

    def alignment(self, pairing: Pairing) -> Alignment:
        graph, given = self._graph, self.given(pairing.pairs)
        outputs = [ValueInfoProto(name=value) for value in dict.fromkeys([*given, *graph.outputs])]
        forcing = reading_given(graph, [given], outputs, "static", spared=self._conversions.nodes)
        trace = self._trace(forcing, list(graph.nodes), {**self._feed, **as_given(given)})
        forced, failures = {**trace.values[0], **self._folded_outputs}, {**trace.failures, **_unconnected(graph)}
        return Alignment(self._traced, pairing, self.expected, self.plain, forced, failures, _miswired(graph, forced))

    def given(self, pairs: Mapping[str, str]) -> Feed:
        """What the inputs go through is left to their first readers, which would else have no error to answer for."""
        store, types, given = self._traced.store, self._conversions.types, {}
        for root, name in pairs.items():
            if root in self._graph.producer and name in self.expected:
                for value in self._conversions.family(root):
                    given[value] = converted(store, self.expected[name], types.get(value, 0))
        return given

    def trace(self, nodes: Sequence[str], known: Feed) -> Feed:
        return self._trace(self._graph, nodes, known).values[0]

    @cached_property
    def _folded_outputs(self) -> Feed:
        store, stored = self._traced.store, {name: self._graph.constant(name) for name in self._graph.outputs}
        return {name: store.put(array_of(tensor, store)) for name, tensor in stored.items() if tensor is not None}

    def _trace(self, graph: Graph, nodes: Sequence[str], feed: Feed) -> Trace:
        tracer = Tracer(self._traced.oracle, self._traced.problem.suspect.of(graph), self._known, bool)
        return tracer.trace(nodes, {0: feed}, self._sizes)


def _unconnected(graph: Graph) -> dict[str, Failure]:
    """A trace passes over these nodes, as it does over those that follow a failure."""
    defined = {*graph.inputs, *graph.constants, *graph.producer}
    return {
        node: Failure("load-error", "load", f"It reads {value}, which is no input, constant or result of a node.")
        for node, values in graph.reads.items()
        for value in values
        if value not in defined
    }


def _miswired(graph: Graph, forced: Feed) -> dict[str, Note]:
    """The values that keep the model from loading although no node fails by itself."""
    defined = {*graph.inputs, *graph.constants, *graph.producer}
    found = {name: Note("No node makes the output {name}.", name=name) for name in graph.outputs if name not in defined}
    for name, value in forced.items():
        declared = graph.declared_type(name)
        if isinstance(value, Tensor) and name in graph.producer and declared not in (0, value.type):
            sentence = "Its result {name} is declared as {declared}, and is {made}."
            found[name] = Note(sentence, name=name, declared=type_name(declared), made=type_name(value.type))
    return found
