"""Looking inside a node at fault: each of its bodies becomes a problem whose runs are its iterations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bisect_ort.diagnosis.locating.history import focus
from bisect_ort.diagnosis.locating.leads import Culprit, Lead
from bisect_ort.diagnosis.locating.prove import Proof
from bisect_ort.diagnosis.probing.problem import Observation, Problem
from bisect_ort.diagnosis.probing.scene import Plan, Scene, Trial
from bisect_ort.graph.lift import can_lift, iterations, lift
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies, captured_by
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


def descend(scene: Scene, lead: Lead, settle: Callable[[Problem, Observation, bool], Proof]) -> Lead | None:
    """The lead with the culprits inside it. None if a body shows the symptom and nothing in it explains that.

    `settle` runs the whole search on a body, or only until it loads.
    """
    trial = lead.trial
    assert trial
    enclosing = [scene.graph.nodes[node] for node in lead.nodes if bodies(scene.graph.nodes[node])]
    if not enclosing:
        return lead
    if len(lead.nodes) > 1 or not can_lift(enclosing[0], scene.graph.opset):
        return _as_a_whole(scene, lead, _NOT_SEARCHED)
    scene.oracle.step("Looking inside")
    culprits: list[Culprit] = []
    innocent: list[Lead] = []
    shown, cleared, complete = False, True, True
    for body in _bodies_of(scene, trial):
        # A branch that is not taken is still loaded, and so are the bodies of a provider that compiles late.
        if not body.problem.graph.nodes or not (body.taken or trial.symptom.failure):
            continue
        problem, seen = _observed(scene, trial, body.problem)
        if not _shows(scene, trial, seen, body.taken):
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
        return replace(lead, inner=tuple(culprits))
    if any(found.is_random for found in innocent):
        examined = complete and all(found.role != "unexamined" for found in innocent)
        return replace(lead, role="random" if examined else "unexamined", story="random", inner_leads=tuple(innocent))
    if innocent and complete:
        return replace(lead, role="amplifier", story="noise", inner_leads=tuple(innocent))
    return None if shown else _as_a_whole(scene, lead, _NOT_INSIDE if cleared else _NOT_SEARCHED)


def _as_a_whole(scene: Scene, lead: Lead, note: str) -> Lead:
    """Values that may be random are no evidence against it."""
    if lead.values and any(may_be_random(scene.graph.nodes[node]) for node in lead.nodes):
        return replace(lead, role="unexamined", story="random")
    return replace(lead, notes=(note,))


def _observed(scene: Scene, outer: Trial, problem: Problem) -> tuple[Problem, Observation]:
    """Padded, if the provider would otherwise leave a small body to the CPU."""
    seen = scene.oracle.observe(problem)
    provider = problem.suspect.runtime.provider
    if seen.symptoms or all(found == provider for found in (seen.suspect.placement or {}).values()):
        return problem, seen
    inside = Scene(scene.oracle, focus(scene.oracle, problem, seen))
    nodes = frozenset(problem.graph.nodes)
    padded = replace(
        inside.problem_of(Plan(nodes, inside.runs, padded=inside.edges(nodes, nodes))), criterion=problem.criterion
    )
    again = scene.oracle.observe(padded)
    return (padded, again) if _shows(scene, outer, again, True) else (problem, seen)


def _shows(scene: Scene, outer: Trial, seen: Observation, taken: bool) -> bool:
    wanted = outer.symptom.failure
    failures = [symptom.failure for symptom in seen.symptoms if taken or symptom.in_loading]
    if wanted is None:
        return None in failures
    # A runtime may word the failure differently at the top of a model, or meet it earlier.
    return any(
        failure and replace(failure, kind=wanted.kind).resembles(wanted, scene.oracle.names) for failure in failures
    )


def _bodies_of(scene: Scene, trial: Trial) -> Iterator[_Body]:
    (name,) = trial.plan.nodes
    outer = scene.problem_of(replace(trial.plan, padded=frozenset()))
    node = outer.graph.nodes[name]
    for role, body in bodies(node).items():
        feeds: list[Feed] = []
        numbers: list[int] = []
        graph, whole = None, True
        for feed in outer.runs.values():
            if (first := next(iterations(outer.graph, node, role, body, feed, scene.store), None)) is not None:
                graph = graph or lift(outer.graph, body, first)
                steps = iterations(outer.graph, node, role, body, feed, scene.store)
                found = scene.oracle.iterate(outer.reference, graph, steps, _MOST_ITERATIONS)
                feeds += found
                numbers += range(len(found))
                whole &= 0 < len(found) < _MOST_ITERATIONS
        if graph is None and node.op_type == "If":
            feeds = [{v: feed[v] for v in captured_by(body) if v in feed} for feed in outer.runs.values()]
        problem = replace(outer, graph=graph or lift(outer.graph, body, {}), runs=dict(enumerate(feeds)))
        yield _Body(problem, () if node.op_type == "If" else tuple(numbers), graph is not None, whole)
