"""A body of an If, Loop or Scan and its rewritten form, paired as two models of their own."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from onnx import GraphProto, ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.feeding import given_name
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import can_lift, iterations, lift
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import Knowledge, declare
from bisect_ort.kinds.rewrite.align import Aligner
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.probe import Ports, TracedModel, converted
from bisect_ort.probe.stepwise import iterate
from bisect_ort.tensors.store import Feed, Store

# A node of the rewritten model, and which of its bodies is meant.
Place: TypeAlias = tuple[str, str]

# The last of these is traced, since the state of the first is often all zeros.
_MOST_ITERATIONS = 64


@dataclass(frozen=True)
class PairedBody:
    """`ports` has what the bodies capture too. The `alignment` is of one iteration, and has the number of its run."""

    place: Place
    original: GraphProto
    rewritten: GraphProto
    ports: Ports
    alignment: Alignment


def holders(graph: Graph, nodes: Collection[str]) -> list[str]:
    """Those of the nodes that have bodies to look into."""
    return [name for name in nodes if can_lift(graph.nodes[name], graph.opset)]


def paired_bodies(alignment: Alignment, region: Region, known: Collection[Place]) -> Iterator[PairedBody]:
    """Those of the region that the traced run enters, but for the `known` ones."""
    original, rewritten = alignment.pairing.original, alignment.pairing.rewritten
    theirs, own = holders(original, region.original), holders(rewritten, region.rewritten)
    if [original.nodes[name].op_type for name in theirs] != [rewritten.nodes[name].op_type for name in own]:
        return
    for name, own_name in zip(theirs, own, strict=True):
        given = {value: alignment.given(value) for value in rewritten.reads[own_name]}
        outer = _alone(original, name, alignment.expected, alignment.store)
        own_outer = _alone(rewritten, own_name, given, alignment.store)
        if outer is None or own_outer is None:
            continue
        for role in bodies(original.nodes[name]):
            paired = None if (own_name, role) in known else _paired(alignment, outer, own_outer, role)
            if paired:
                yield paired


def _alone(graph: Graph, name: str, values: Feed, store: Store) -> Graph | None:
    """The node, with constants for what is no data. None if something that it reads could not be computed."""
    read = {value: values.get(value) for value in graph.reads[name] if value not in graph.constants}
    if None in read.values():
        return None
    fixed = Knowledge({}, frozenset(read.keys() - graph.data_values))
    outputs = [ValueInfoProto(name=value) for value in graph.writes[name]]
    return cut_out(graph, [name], outputs, fixed, [read], store)


def _paired(alignment: Alignment, outer: Graph, own_outer: Graph, role: str) -> PairedBody | None:
    (node,), (own_node,) = outer.nodes.values(), own_outer.nodes.values()
    body, own_body, store = bodies(node)[role], bodies(own_node)[role], alignment.store
    if (len(body.input), len(body.output)) != (len(own_body.input), len(own_body.output)):
        return None
    feed = _feed_of_an_iteration(alignment, outer, role)
    if feed is None:
        return None
    inputs = {own.name: value.name for own, value in zip(own_body.input, body.input, strict=True)}
    outputs = {own.name: value.name for own, value in zip(own_body.output, body.output, strict=True)}
    own_feed = {}
    for own in own_body.input:
        own_feed[own.name] = converted(store, feed[inputs[own.name]], own.type.tensor_type.elem_type)
    original, rewritten = lift(outer, body, feed), lift(own_outer, own_body, own_feed)

    captured = [value for value in rewritten.inputs if value not in inputs]
    partners = _partners(alignment, captured, original)
    # What only the rewritten body captures becomes an input of both, which the original doesn't read.
    unpaired = {given_name(value): alignment.given(value) for value in captured if value not in partners}
    inputs |= {value: partners.get(value, given_name(value)) for value in captured}
    original.proto.graph.input.extend(declare(name, None, [value]) for name, value in unpaired.items())
    original = Graph(original.proto)

    ports, (run,) = Ports(rewritten, original, inputs, outputs), alignment.traced.runs
    traced = TracedModel(alignment.traced.oracle, alignment.traced.problem.of(original, {run: {**feed, **unpaired}}))
    return PairedBody((own_node.name, role), body, own_body, ports, Aligner(traced, ports).align())


def _partners(alignment: Alignment, captured: Collection[str], original: Graph) -> Mapping[str, str]:
    """For the values that the rewritten body captures, those that the `original` body does."""
    pairing, found = alignment.pairing, {}
    for value in captured:
        partner = pairing.pairs.get(pairing.conversions.root(value), "")
        if partner in original.inputs:
            found[value] = partner
    return found


def _feed_of_an_iteration(alignment: Alignment, outer: Graph, role: str) -> Feed | None:
    """In the original. None if the run doesn't enter the body."""
    (node,), traced = outer.nodes.values(), alignment.traced
    body, feed = bodies(node)[role], outer.feed_from(alignment.expected)
    first = next(iterations(outer, node, role, body, feed, traced.store), None)
    if first is None or node.op_type == "If":
        return first
    steps = iterations(outer, node, role, body, feed, traced.store)
    feeds = iterate(traced.oracle, traced.problem.reference.of(lift(outer, body, first)), steps, _MOST_ITERATIONS)
    return feeds[-1] if feeds else None
