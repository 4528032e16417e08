"""Looking inside an If, Loop or Scan at fault: the whole search repeats on each body that shows the symptom."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.lift import can_lift
from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.protos import bodies
from bisect_ort.kinds.nodes.in_place import in_place, is_right_inside_an_if, needs_its_nodes
from bisect_ort.method.candidates import (
    Blamed,
    Candidate,
    Cleared,
    Culprit,
    Inside,
    WhyCleared,
    cleared_among,
    nodes_cleared_as,
)
from bisect_ort.method.proof import Proof
from bisect_ort.method.run_history import focus
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, CutSpec, Observation, Problem, TracedModel
from bisect_ort.probe.bodies import Body, bodies_of

# Runs the whole search on a body as it was seen. If the flag is set, only until the body loads.
SearchBody: TypeAlias = Callable[[Problem, Observation, bool], Proof]

_NOT_SEARCHED = Note("The cause may lie inside its body, which could not be searched.")
_NOT_INSIDE = Note("Its body, run as a model of its own, does not show this.")


class _Tried(NamedTuple):
    """A body as a problem, and what that shows."""

    body: Body
    problem: Problem
    seen: Observation


class _Searched(NamedTuple):
    body: Body
    proof: Proof


def descend(candidate: Blamed, search_body: SearchBody) -> Candidate | None:
    """The candidate with what was found inside it. None if a body shows the symptom and nothing in it explains that."""
    cut, graph = candidate.cut, candidate.cut.traced.graph
    enclosing = [name for name in graph.ordered(candidate.nodes) if bodies(graph.nodes[name])]
    if not enclosing:
        return candidate
    cut.traced.oracle.step("Looking inside")

    def searched(tried: _Tried) -> _Searched:
        return _Searched(tried.body, search_body(tried.problem, tried.seen, not tried.body.taken))

    # 1. Each body as a model of its own.
    is_liftable = len(candidate.nodes) == 1 and can_lift(graph.nodes[enclosing[0]], graph.opset)
    lifted = list(_lifted(cut)) if is_liftable else []
    showing = [searched(each) for each in lifted if _shows(cut, each.seen, each.body.taken)]

    # 2. In place, since lifting may have lost the symptom.
    if not showing and len(enclosing) == 1:
        showing = _searched_in_place(cut, enclosing[0], search_body)

    # 3. A failure may hide wrong values in a body that it does not come from.
    roles = {each.body.role for each in showing}
    others = [each for each in lifted if each.body.role not in roles]
    everything = showing + [searched(each) for each in others if _has_wrong_values(cut, each)]

    others_are_right = _are_accounted_for(cut, others)
    is_exhaustive = others_are_right and all(each.proof.is_exhaustive for each in everything)
    culprits = _culprits_in(cut, everything)
    if not showing:
        whole = replace(candidate, inside=Inside(culprits, is_exhaustive=is_liftable and is_exhaustive))
        return _as_a_whole(graph, whole, _NOT_INSIDE if is_liftable and others_are_right else _NOT_SEARCHED)
    candidate = replace(candidate, inside=Inside(culprits, bool(culprits), is_exhaustive))
    return candidate if culprits else _cleared_by_its_bodies(candidate, [each.proof for each in everything])


def _lifted(cut: CutResult) -> Iterator[_Tried]:
    for body in bodies_of(cut.traced, replace(cut.spec, padded=frozenset())):
        # A branch that is not taken is still loaded, and so are the bodies of a provider that compiles late.
        if body.problem.graph.nodes and (body.taken or cut.symptom.failure):
            yield _Tried(body, *_observed(cut, body.problem))


def _searched_in_place(cut: CutResult, name: str, search_body: SearchBody) -> list[_Searched]:
    """Empty if the node is at fault itself, whatever nodes it holds."""
    searched = []
    for body, problem, seen in in_place(cut, name):
        if _shows(cut, seen, body.taken):
            proof = search_body(problem, seen, not body.taken)
            if not all(needs_its_nodes(culprit.cut, cut.traced.graph, name) for culprit in proof.culprits):
                return []
            searched.append(_Searched(body, proof))
    return searched


def _are_accounted_for(cut: CutResult, lifted: list[_Tried]) -> bool:
    """Is each of these bodies right, or wrong in a way that can be searched?"""
    return all(_is_shown_right(each.body, each.seen) or _has_wrong_values(cut, each) for each in lifted)


def _has_wrong_values(cut: CutResult, tried: _Tried) -> bool:
    if not tried.body.taken or tried.seen.suspect.failure:
        return False
    return bool(cut.traced.oracle.compare_at(tried.seen, "whole").wrong())


def _culprits_in(outer: CutResult, searched: list[_Searched]) -> tuple[Culprit, ...]:
    """Like failures in several bodies are told as one."""
    by_kind: dict[Hashable, list[Culprit]] = {}
    for body, proof in searched:
        for culprit in proof.culprits:
            run, cut = culprit.outer.symptom.run, culprit.cut
            # The model itself has shown only the first of its symptoms.
            if not _shows(outer, cut.seen, taken=True) and is_right_inside_an_if(cut):
                continue
            if body.iterations and run is not None:
                culprit = replace(culprit, iterations=(body.iterations[run], *culprit.iterations))
            kind = (cut.symptom.signature or cut.spec.nodes, *_operators(cut))
            by_kind.setdefault(kind, []).append(culprit)
    found = []
    for first, *others in by_kind.values():
        elsewhere = [each for other in others for each in other.with_elsewhere]
        found.append(replace(first, elsewhere=(*first.elsewhere, *elsewhere)))
    return tuple(found)


def _operators(cut: CutResult) -> list[str]:
    graph = cut.traced.graph
    return [graph.nodes[node].op_type for node in graph.ordered(cut.spec.nodes)]


def _cleared_by_its_bodies(candidate: Blamed, proofs: list[Proof]) -> Cleared | None:
    """With no culprit inside, the enclosing node is as random, or as much noise, as what is there."""
    inside: list[Cleared] = []
    for proof in proofs:
        inside += proof.rounding
        inside += [each for each in cleared_among(proof.kept) if each.is_random]
    is_explained = all(proof.complete and not nodes_cleared_as(proof.kept, "cut artifact") for proof in proofs)
    why: WhyCleared
    if any(each.is_random for each in inside):
        is_examined = is_explained and all(each.why != "unexamined" for each in inside)
        why = "random" if is_examined else "unexamined"
    elif inside and is_explained:
        why = "amplifier"
    else:
        return None
    return Cleared(candidate.nodes, why, candidate.values, was=candidate, inside=tuple(inside))


def _as_a_whole(graph: Graph, candidate: Blamed, note: Note) -> Candidate:
    """Values that may be random are no evidence against it."""
    if candidate.values and any(may_be_random(graph.nodes[node]) for node in candidate.nodes):
        return Cleared(candidate.nodes, "unexamined", was=candidate)
    if candidate.signature and not candidate.inside.culprits:
        # What the bodies hold is not at fault, so it does not tell two such nodes apart.
        candidate = replace(candidate, group_key=(candidate.cut.symptom.signature, *_operators(candidate.cut)))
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
