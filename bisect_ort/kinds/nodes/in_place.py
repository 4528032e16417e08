"""Looking inside an If, Loop or Scan without lifting its body: for a fault that needs it, or a node outside it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import helper, parser

from bisect_ort.graph.branches import resolved
from bisect_ort.graph.cut import without_unread
from bisect_ort.graph.enclosure import Enclosure
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import can_lift
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import declare
from bisect_ort.probe import CutResult, CutSpec, Observation, Problem
from bisect_ort.probe.bodies import Body, bodies_of
from bisect_ort.tensors.store import Feed, Tensor

_PLAIN_BODY = "plain (float[2, 3] x0) => (float[2, 3] y0) { [add0] t0 = Add(x0, x0) [tanh0] y0 = Tanh(t0) }"


def in_place(cut: CutResult, name: str) -> Iterator[tuple[Body, Problem, Observation]]:
    """For each body of the node `name`, a model with that body's nodes at its top, and what it shows.

    The search then sees plain nodes, while the suspect gets those of the body inside such a node in every probe.
    """
    graph = cut.traced.graph
    if not can_lift(graph.nodes[name], graph.opset) or _any_body_shows_it(cut, name):
        return
    yield from _branches(cut, name) if graph.nodes[name].op_type == "If" else _iterations(cut, name)


def _iterations(cut: CutResult, name: str) -> Iterator[tuple[Body, Problem, Observation]]:
    """Each iteration is a run, with the state that the reference had."""
    traced = cut.traced
    for body in bodies_of(traced, CutSpec(frozenset([name]), cut.spec.runs)):
        nodes = frozenset(body.problem.graph.nodes)
        if nodes and (body.taken or cut.symptom.in_loading):
            problem = _enclosing(body.problem, Enclosure(name, nodes, traced.graph.nodes[name].op_type))
            yield body, problem, traced.oracle.observe(problem)


def _branches(cut: CutResult, name: str) -> Iterator[tuple[Body, Problem, Observation]]:
    """Each beside the other nodes of the cut."""
    traced = cut.traced
    outer = traced.problem_of(replace(cut.spec, padded=frozenset()))
    for body in bodies_of(traced, CutSpec(frozenset([name]), cut.spec.runs)):
        graph = without_unread(resolved(outer.graph, {name: body.role}))
        runs = {run: graph.feed_from(feed) for run, feed in outer.runs.items()}
        inside = frozenset(graph.nodes.keys() - outer.graph.nodes.keys())
        is_worth_a_probe = body.taken or cut.symptom.in_loading
        if is_worth_a_probe and bodies(outer.graph.nodes[name])[body.role].node:
            problem = _enclosing(outer.of(graph, runs), Enclosure(name, inside))
            seen = traced.oracle.observe(problem)
            # Our If is not the user's, and wrong values of another kind would be of our own making.
            if cut.symptom.failure or _has_the_same_values(cut, problem, seen):
                yield body, problem, seen


def _has_the_same_values(cut: CutResult, problem: Problem, seen: Observation) -> bool:
    return not cut.traced.oracle.compare(cut.seen.suspect, seen.suspect, problem.criterion.between_suspects()).symptoms


def needs_its_nodes(cut: CutResult, outer: Graph, name: str) -> bool:
    """The control for nodes found in place: a body that only copies tensors like their results must be right."""
    values = cut.traced.trace.values[max(cut.spec.runs)]
    feed, copies, inputs, outputs = dict[str, Tensor](), [], [], []
    for tensor in map(values.get, cut.problem.graph.outputs):
        if isinstance(tensor, Tensor):
            given, copy = f"x{len(feed)}", f"x{len(feed)}_copy"
            feed[given] = tensor
            copies.append(helper.make_node("Identity", [given], [copy], copy))
            inputs.append(declare(given, None, [tensor], "static"))
            outputs.append(declare(copy, None, [tensor], "static"))
    return not (feed and _goes_wrong_inside(cut, outer, name, cut.problem.graph.rebuilt(copies, inputs, outputs), feed))


def is_right_inside_an_if(cut: CutResult) -> bool:
    """Then what the nodes show comes from lifting them out of their body. The provider must have run them."""
    problem = _enclosing(cut.problem, Enclosure("if0", frozenset(cut.problem.graph.nodes)))
    seen = cut.traced.oracle.observe(problem, cut.symptom)
    ran_on_the_provider = set((seen.suspect.placement or {}).values()) == {problem.suspect.runtime.provider}
    return seen.answer(cut.symptom) == "gone" and ran_on_the_provider


def _any_body_shows_it(cut: CutResult, name: str) -> bool:
    """Then the search would blame any node that it left in the body."""
    source = cut.problem.graph.proto
    header = f'<ir_version: {source.ir_version}, opset_import: ["": {cut.problem.graph.opset}]>'
    feed = {"x0": cut.traced.store.put(np.ones((2, 3), np.float32))}
    return _goes_wrong_inside(cut, cut.traced.graph, name, Graph(parser.parse_model(header + _PLAIN_BODY)), feed)


def _goes_wrong_inside(cut: CutResult, outer: Graph, name: str, graph: Graph, feed: Feed) -> bool:
    oracle = cut.traced.oracle
    enclosure = Enclosure(name, frozenset(graph.nodes), outer.nodes[name].op_type)
    problem = cut.problem.of(graph, {0: feed}).with_suspect(enclosures=(enclosure,))
    return bool(oracle.compare_at(oracle.observe(problem), "whole").symptoms)


def _enclosing(problem: Problem, enclosure: Enclosure) -> Problem:
    return problem.with_suspect(enclosures=(*problem.suspect.enclosures, enclosure))
