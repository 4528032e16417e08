"""Looking inside a node at fault: each of its bodies becomes a problem whose runs are its iterations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bisect_ort.graph.lift import can_lift, iterations, lift
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies, captured_by
from bisect_ort.method.parts import Candidate, Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.method.run_history import focus
from bisect_ort.probe.problem import Observation, Problem
from bisect_ort.probe.traced_model import CutResult, CutSpec, TracedModel
from bisect_ort.tensors.store import Feed

_MOST_ITERATIONS = 2000
_NOT_SEARCHED = "The cause may lie inside its body, which could not be searched."
_NOT_INSIDE = "Its body, run as a model of its own, does not show this."


@dataclass(frozen=True)
class _Body:
    """`iterations` gives the iteration that each run stands for, and is empty for a branch of an If.

    A body that is not `taken` can fail to load, but nothing that it computes counts. It is `whole` if the reference
    could follow it through every iteration.
    """

    problem: Problem
    iterations: tuple[int, ...]
    taken: bool
    whole: bool


def descend(
    traced: TracedModel, candidate: Candidate, settle: Callable[[Problem, Observation, bool], Proof]
) -> Candidate | None:
    """The candidate with the culprits inside it. None if a body shows the symptom and nothing in it explains that.

    `settle` runs the whole search on a body, or only until it loads.
    """
    cut = candidate.cut
    assert cut
    enclosing = [traced.graph.nodes[node] for node in candidate.nodes if bodies(traced.graph.nodes[node])]
    if not enclosing:
        return candidate
    if len(candidate.nodes) > 1 or not can_lift(enclosing[0], traced.graph.opset):
        return _as_a_whole(traced, candidate, _NOT_SEARCHED)
    traced.oracle.step("Looking inside")
    culprits: list[Culprit] = []
    innocent: list[Candidate] = []
    shown, cleared, complete = False, True, True
    for body in _bodies_of(traced, cut):
        # A branch that is not taken is still loaded, and so are the bodies of a provider that compiles late.
        if not body.problem.graph.nodes or not (body.taken or cut.symptom.failure):
            continue
        problem, seen = _observed(traced, cut, body.problem)
        if not _shows(traced, cut, seen, body.taken):
            cleared &= body.whole and not seen.reference.load_failure and not (body.taken and seen.symptoms)
            cleared &= not any(s.in_loading for s in seen.symptoms) and not (body.taken and seen.reference.failure)
            continue
        shown = True
        proof = settle(problem, seen, not body.taken)
        innocent += [*proof.rounding, *(found for found in proof.kept if found.is_random)]
        complete &= proof.complete
        for culprit in proof.culprits:
            run = culprit.outer.symptom.run
            here = (body.iterations[run],) if body.iterations and run is not None else ()
            culprits.append(replace(culprit, iterations=here + culprit.iterations))
    if culprits:
        return replace(candidate, inner=tuple(culprits))
    if any(found.is_random for found in innocent):
        examined = complete and all(found.role != "unexamined" for found in innocent)
        return replace(
            candidate, role="random" if examined else "unexamined", story="random", inner_candidates=tuple(innocent)
        )
    if innocent and complete:
        return replace(candidate, role="amplifier", story="noise", inner_candidates=tuple(innocent))
    return None if shown else _as_a_whole(traced, candidate, _NOT_INSIDE if cleared else _NOT_SEARCHED)


def _as_a_whole(traced: TracedModel, candidate: Candidate, note: str) -> Candidate:
    """Values that may be random are no evidence against it."""
    if candidate.values and any(may_be_random(traced.graph.nodes[node]) for node in candidate.nodes):
        return replace(candidate, role="unexamined", story="random")
    return replace(candidate, notes=(note,))


def _observed(traced: TracedModel, outer: CutResult, problem: Problem) -> tuple[Problem, Observation]:
    """Padded, if the provider would otherwise leave a small body to the CPU."""
    seen = traced.oracle.observe(problem)
    provider = problem.suspect.runtime.provider
    if seen.symptoms or all(found == provider for found in (seen.suspect.placement or {}).values()):
        return problem, seen
    inside = TracedModel(traced.oracle, focus(traced.oracle, problem, seen))
    nodes = frozenset(problem.graph.nodes)
    padded = replace(
        inside.problem_of(CutSpec(nodes, inside.runs, padded=inside.edges(nodes, nodes))), criterion=problem.criterion
    )
    again = traced.oracle.observe(padded)
    return (padded, again) if _shows(traced, outer, again, True) else (problem, seen)


def _shows(traced: TracedModel, outer: CutResult, seen: Observation, taken: bool) -> bool:
    wanted = outer.symptom.failure
    failures = [symptom.failure for symptom in seen.symptoms if taken or symptom.in_loading]
    if wanted is None:
        return None in failures
    # A runtime may word the failure differently at the top of a model, or meet it earlier.
    return any(
        failure and replace(failure, kind=wanted.kind).resembles(wanted, traced.oracle.names) for failure in failures
    )


def _bodies_of(traced: TracedModel, cut: CutResult) -> Iterator[_Body]:
    (name,) = cut.spec.nodes
    outer = traced.problem_of(replace(cut.spec, padded=frozenset()))
    node = outer.graph.nodes[name]
    for role, body in bodies(node).items():
        feeds: list[Feed] = []
        numbers: list[int] = []
        graph, whole = None, True
        for feed in outer.runs.values():
            if (first := next(iterations(outer.graph, node, role, body, feed, traced.store), None)) is not None:
                graph = graph or lift(outer.graph, body, first)
                steps = iterations(outer.graph, node, role, body, feed, traced.store)
                found = traced.oracle.iterate(outer.reference, graph, steps, _MOST_ITERATIONS)
                feeds += found
                numbers += range(len(found))
                whole &= 0 < len(found) < _MOST_ITERATIONS
        if graph is None and node.op_type == "If":
            feeds = [{v: feed[v] for v in captured_by(body) if v in feed} for feed in outer.runs.values()]
        problem = replace(outer, graph=graph or lift(outer.graph, body, {}), runs=dict(enumerate(feeds)))
        yield _Body(problem, () if node.op_type == "If" else tuple(numbers), graph is not None, whole)
