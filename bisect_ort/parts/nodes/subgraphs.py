"""Looking inside an If, Loop or Scan at fault: each body becomes a problem whose runs are its iterations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import can_lift, iterations, lift
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies, captured_by
from bisect_ort.method.parts import Candidate, Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.method.run_history import focus
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, CutSpec, Observation, Problem, TracedModel
from bisect_ort.tensors.store import Feed

# Runs the whole search on a body as it was seen. If the flag is set, only until the body loads.
SearchBody: TypeAlias = Callable[[Problem, Observation, bool], Proof]

_MOST_ITERATIONS = 2000
_NOT_SEARCHED = Note("The cause may lie inside its body, which could not be searched.")
_NOT_INSIDE = Note("Its body, run as a model of its own, does not show this.")


@dataclass(frozen=True)
class _Body:
    """`iterations` gives the iteration that each run stands for, and is empty for a branch of an If.

    A body that is not `taken` can fail to load, but nothing that it computes counts. It is `followed` if the reference
    got through every iteration.
    """

    problem: Problem
    iterations: tuple[int, ...]
    taken: bool
    followed: bool


def descend(candidate: Candidate, search_body: SearchBody) -> Candidate | None:
    """The candidate with what was found inside it. None if a body shows the symptom and nothing in it explains that."""
    cut = candidate.cut
    assert cut
    graph = cut.traced.graph
    enclosing = [graph.nodes[node] for node in candidate.nodes if bodies(graph.nodes[node])]
    if not enclosing:
        return candidate
    if len(candidate.nodes) > 1 or not can_lift(enclosing[0], graph.opset):
        return _as_a_whole(graph, candidate, _NOT_SEARCHED)
    cut.traced.oracle.step("Looking inside")
    searched: list[tuple[_Body, Proof]] = []
    others_are_right = True
    for body in _bodies_of(cut):
        # A branch that is not taken is still loaded, and so are the bodies of a provider that compiles late.
        if not body.problem.graph.nodes or not (body.taken or cut.symptom.failure):
            continue
        problem, seen = _observed(cut, body.problem)
        if _shows(cut, seen, body.taken):
            searched.append((body, search_body(problem, seen, not body.taken)))
        else:
            others_are_right &= _is_shown_right(body, seen)
    if not searched:
        return _as_a_whole(graph, candidate, _NOT_INSIDE if others_are_right else _NOT_SEARCHED)
    return _with_results(candidate, searched)


def _with_results(candidate: Candidate, searched: list[tuple[_Body, Proof]]) -> Candidate | None:
    """A culprit inside comes first. Else the enclosing node is as random, or as much noise, as what is inside."""
    culprits: list[Culprit] = []
    innocent: list[Candidate] = []
    for body, proof in searched:
        innocent += [*proof.rounding, *(each for each in proof.kept if each.is_random)]
        for culprit in proof.culprits:
            run = culprit.outer.symptom.run
            here = (body.iterations[run],) if body.iterations and run is not None else ()
            culprits.append(replace(culprit, iterations=here + culprit.iterations))
    if culprits:
        return replace(candidate, inner=tuple(culprits))
    has_artifact = any(each.role == "cut artifact" for _, proof in searched for each in proof.kept)
    is_explained = all(proof.complete for _, proof in searched) and not has_artifact
    candidate = replace(candidate, inner_candidates=tuple(innocent))
    if any(each.is_random for each in innocent):
        is_examined = is_explained and all(each.role != "unexamined" for each in innocent)
        return replace(candidate, role="random" if is_examined else "unexamined", group_key="random")
    return replace(candidate, role="amplifier", group_key="noise") if innocent and is_explained else None


def _as_a_whole(graph: Graph, candidate: Candidate, note: Note) -> Candidate:
    """Values that may be random are no evidence against it."""
    if candidate.values and any(may_be_random(graph.nodes[node]) for node in candidate.nodes):
        return replace(candidate, role="unexamined", group_key="random")
    return replace(candidate, notes=(note,))


def _is_shown_right(body: _Body, seen: Observation) -> bool:
    """Was the body tried in full, and right?"""
    if body.taken:
        return body.followed and not seen.symptoms and not seen.reference.failure
    loads_on_both_sides = not seen.reference.load_failure and not any(each.in_loading for each in seen.symptoms)
    return body.followed and loads_on_both_sides


def _observed(outer: CutResult, body: Problem) -> tuple[Problem, Observation]:
    """The body and what it shows. It is padded if the provider would otherwise leave a small body to the CPU."""
    oracle = outer.traced.oracle
    seen = oracle.observe(body)
    ran_on_the_provider = set((seen.suspect.placement or {}).values()) <= {body.suspect.runtime.provider}
    if seen.symptoms or ran_on_the_provider:
        return body, seen
    inside, nodes = TracedModel(oracle, focus(oracle, body, seen)), frozenset(body.graph.nodes)
    padded = inside.problem_of(CutSpec(nodes, inside.runs, padded=inside.edges(nodes, nodes)))
    padded = replace(padded, criterion=body.criterion)
    again = oracle.observe(padded)
    return (padded, again) if _shows(outer, again, taken=True) else (body, seen)


def _shows(outer: CutResult, seen: Observation, taken: bool) -> bool:
    """Does a body, as `seen`, show the symptom of the node that encloses it?"""
    wanted, names = outer.symptom.failure, outer.traced.oracle.names
    failures = [symptom.failure for symptom in seen.symptoms if taken or symptom.in_loading]
    if wanted is None:
        return None in failures
    # A runtime may word the failure differently at the top of a model, or meet it earlier.
    return any(failure and replace(failure, kind=wanted.kind).resembles(wanted, names) for failure in failures)


def _bodies_of(cut: CutResult) -> Iterator[_Body]:
    """Each body of the cut's one node, with the feeds that it gets on the reference."""
    (name,), oracle = cut.spec.nodes, cut.traced.oracle
    outer = cut.traced.problem_of(replace(cut.spec, padded=frozenset()))
    node = outer.graph.nodes[name]
    for role, body in bodies(node).items():
        feeds: list[Feed] = []
        numbers: list[int] = []
        lifted, followed = None, True
        for feed in outer.runs.values():
            first = next(iterations(outer.graph, node, role, body, feed, oracle.store), None)
            if first is None:
                continue
            lifted = lifted or lift(outer.graph, body, first)
            steps = iterations(outer.graph, node, role, body, feed, oracle.store)
            found = oracle.iterate(outer.reference.of(lifted), steps, _MOST_ITERATIONS)
            feeds += found
            numbers += range(len(found))
            followed &= 0 < len(found) < _MOST_ITERATIONS
        taken, is_branch = lifted is not None, node.op_type == "If"
        if is_branch and not taken:
            feeds = [{each: feed[each] for each in captured_by(body) if each in feed} for feed in outer.runs.values()]
        problem = outer.of(lifted or lift(outer.graph, body, {}), dict(enumerate(feeds)))
        yield _Body(problem, () if is_branch else tuple(numbers), taken, followed)
