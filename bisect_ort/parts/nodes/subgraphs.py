"""Looking inside an If, Loop or Scan at fault: the whole search repeats on each body that shows the symptom."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import can_lift
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies
from bisect_ort.method.parts import Candidate, Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.method.run_history import focus
from bisect_ort.notes import Note
from bisect_ort.parts.nodes.in_place import in_place, is_right_inside_an_if, needs_its_nodes
from bisect_ort.probe import CutResult, CutSpec, Observation, Problem, TracedModel
from bisect_ort.probe.bodies import Body, bodies_of

# Runs the whole search on a body as it was seen. If the flag is set, only until the body loads.
SearchBody: TypeAlias = Callable[[Problem, Observation, bool], Proof]

_NOT_SEARCHED = Note("The cause may lie inside its body, which could not be searched.")
_NOT_INSIDE = Note("Its body, run as a model of its own, does not show this.")


def descend(candidate: Candidate, search_body: SearchBody) -> Candidate | None:
    """The candidate with what was found inside it. None if a body shows the symptom and nothing in it explains that."""
    cut = candidate.cut
    assert cut
    graph = cut.traced.graph
    enclosing = [name for name in graph.ordered(candidate.nodes) if bodies(graph.nodes[name])]
    if not enclosing:
        return candidate
    cut.traced.oracle.step("Looking inside")
    is_liftable = len(candidate.nodes) == 1 and can_lift(graph.nodes[enclosing[0]], graph.opset)
    lifted = list(_lifted(cut)) if is_liftable else []
    shown = [
        (body, search_body(problem, seen, not body.taken))
        for body, problem, seen in lifted
        if _shows(cut, seen, body.taken)
    ]
    if not shown and len(enclosing) == 1 and not (is_liftable and _are_accounted_for(cut, lifted)):
        shown = _searched_in_place(cut, enclosing[0], search_body)
    others = [each for each in lifted if all(each[0].role != body.role for body, _ in shown)]
    # A failure may hide wrong values in a body that it does not come from.
    hidden = [
        (body, search_body(problem, seen, False))
        for body, problem, seen in others
        if _has_wrong_values(cut, body, seen)
    ]
    searched, others_are_right = shown + hidden, _are_accounted_for(cut, others)
    culprits = _culprits_in(cut, searched)
    is_exhaustive = others_are_right and all(proof.is_exhaustive for _, proof in searched)
    if shown:
        return _with_results(replace(candidate, is_exhaustive=is_exhaustive), culprits, searched)
    note = _NOT_INSIDE if is_liftable and others_are_right else _NOT_SEARCHED
    whole = replace(candidate, inner=culprits, is_exhaustive=is_liftable and is_exhaustive)
    return _as_a_whole(graph, whole, note)


def _lifted(cut: CutResult) -> Iterator[tuple[Body, Problem, Observation]]:
    for body in bodies_of(cut.traced, replace(cut.spec, padded=frozenset())):
        # A branch that is not taken is still loaded, and so are the bodies of a provider that compiles late.
        if body.problem.graph.nodes and (body.taken or cut.symptom.failure):
            yield body, *_observed(cut, body.problem)


def _searched_in_place(cut: CutResult, name: str, search_body: SearchBody) -> list[tuple[Body, Proof]]:
    """Empty if the If is at fault itself, whatever nodes it holds."""
    searched = []
    for body, problem, seen in in_place(cut, name):
        if _shows(cut, seen, body.taken):
            proof = search_body(problem, seen, not body.taken)
            if not all(needs_its_nodes(culprit.cut, name) for culprit in proof.culprits):
                return []
            searched.append((body, proof))
    return searched


def _are_accounted_for(cut: CutResult, lifted: list[tuple[Body, Problem, Observation]]) -> bool:
    """Is each of these bodies right, or wrong in a way that can be searched?"""
    return all(_is_shown_right(body, seen) or _has_wrong_values(cut, body, seen) for body, _, seen in lifted)


def _has_wrong_values(cut: CutResult, body: Body, seen: Observation) -> bool:
    return body.taken and not seen.suspect.failure and bool(cut.traced.oracle.compare_at(seen, "whole").wrong())


def _culprits_in(outer: CutResult, searched: list[tuple[Body, Proof]]) -> tuple[Culprit, ...]:
    """Like failures in several bodies are told as one."""
    by_kind: dict[Hashable, list[Culprit]] = {}
    for body, proof in searched:
        for culprit in proof.culprits:
            run, cut = culprit.outer.symptom.run, culprit.cut
            # The model itself has shown only the first of its symptoms.
            if not _shows(outer, cut.seen, taken=True) and is_right_inside_an_if(cut):
                continue
            here = (body.iterations[run],) if body.iterations and run is not None else ()
            operators = [cut.traced.graph.nodes[node].op_type for node in cut.traced.graph.ordered(cut.spec.nodes)]
            kind = (cut.symptom.signature or cut.spec.nodes, *operators)
            by_kind.setdefault(kind, []).append(replace(culprit, iterations=here + culprit.iterations))
    return tuple(
        replace(first, elsewhere=(*first.elsewhere, *(each for other in others for each in other.with_elsewhere)))
        for first, *others in by_kind.values()
    )


def _with_results(
    candidate: Candidate, culprits: tuple[Culprit, ...], searched: list[tuple[Body, Proof]]
) -> Candidate | None:
    """A culprit inside comes first. Else the enclosing node is as random, or as much noise, as what is inside."""
    if culprits:
        return replace(candidate, inner=culprits, only_encloses=True)
    innocent = [each for _, proof in searched for each in (*proof.rounding, *(c for c in proof.kept if c.is_random))]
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
    if candidate.signature and not candidate.inner:
        # What the bodies hold is not at fault, so it does not tell two such nodes apart.
        operators = (graph.nodes[node].op_type for node in graph.ordered(candidate.nodes))
        candidate = replace(candidate, group_key=(candidate.cut and candidate.cut.symptom.signature, *operators))
    return replace(candidate, notes=(note,))


def _is_shown_right(body: Body, seen: Observation) -> bool:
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
