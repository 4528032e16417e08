"""Gathering the evidence for one comparison: the search, and the runs around it that tell how far to trust it."""

import contextlib
from dataclasses import dataclass, field, replace

from bisect_ort.graph.labels import Labels, labelled
from bisect_ort.method.candidates import WhyCleared, cleared_among, nodes_cleared_as, nodes_of
from bisect_ort.method.events import Confirmed, Examination
from bisect_ort.method.flakiness import (
    NotRepeated,
    both_sides_repeat,
    measure_rate,
    repeats_itself,
    with_shared_randomness,
)
from bisect_ort.method.kind import Kind
from bisect_ort.method.loops import choices_in
from bisect_ort.method.proof import NothingToExplain, Proof, SearchResult, Unexplained
from bisect_ort.method.verdict import Evidence, decide
from bisect_ort.probe import Oracle, Policy
from bisect_ort.result import Rate

# A race can rest for some sessions, which would keep a sound node in a finding or pass a useless workaround.
_SESSIONS_OF_A_RACE = 12
_MOST_NAMED = 5
_NOT_EXAMINED: dict[WhyCleared, str] = {
    "random": "are random by design",
    "unexamined": "are random or hold a random node, and could not be cleared,",
    "cut artifact": "fail, perhaps only because others are cut away,",
}


@dataclass(frozen=True)
class Gathered:
    """`basis` has no verdict yet."""

    evidence: Evidence
    basis: Examination = field(default_factory=Examination)


def gather(oracle: Oracle, kind: Kind, confirmed: Confirmed, rate: Rate | None = None) -> Gathered:
    """A `rate` is given if the symptom is known to come and go."""
    problem, seen = confirmed.problem, confirmed.seen
    evidence = _of_the_untouched_model(oracle, confirmed)
    if not (problem.graph.can_be_cut and problem.suspect.graph.can_be_cut):
        oracle.warn("A .ort file was optimized when it was made, and no optimization level undoes that.")
        return Gathered(replace(evidence, could_not_search=bool(oracle.compare_at(seen, "slices").symptoms)))
    if not seen.symptoms:
        return Gathered(evidence)

    if evidence.failed or evidence.beyond_limit:
        # The proof will need a fresh worker, which can start meanwhile.
        problem.suspect.runner.stand_by()
        if not rate and not repeats_itself(oracle, problem, seen):
            rate = measure_rate(oracle, problem, seen)
    searched = kind.prepare(oracle.with_policy(Policy(rate.repeats)) if rate else oracle, confirmed)
    if searched is not confirmed:
        oracle.progress(searched)
    result, rate = _search_until_it_repeats(oracle, kind, searched, rate)

    if result is None:
        return Gathered(replace(evidence, did_not_repeat=True), Examination(rate=rate))
    if isinstance(result, NothingToExplain):
        return Gathered(evidence, Examination(rate=rate))
    basis = Examination(reason=result.reason or "", rate=rate)
    if isinstance(result, Unexplained):
        return Gathered(replace(evidence, complete=False), basis)
    _warn_of_what_was_left_out(result, searched)
    return _with_proof(oracle, confirmed, result, Gathered(evidence, replace(basis, proof=result)))


def _of_the_untouched_model(oracle: Oracle, confirmed: Confirmed) -> Evidence:
    problem, seen = confirmed.problem, confirmed.seen
    beyond_limit = bool(oracle.compare_at(seen, "whole").wrong())
    # A metric has said how many other tokens it allows.
    choices = {} if problem.criterion.tolerance.metric else choices_in(oracle.store, problem, confirmed.together)
    differs_together = bool(confirmed.texts and oracle.compare_at(confirmed.together, "whole").symptoms)
    return Evidence(
        failed=seen.failure is not None,
        beyond_limit=beyond_limit,
        differs_only_together=differs_together and not (beyond_limit or seen.failure),
        runs_not_compared=len(seen.reference.outputs) < len(problem.runs),
        lacks_outputs=bool(problem.suspect.ports and problem.suspect.ports.lacking),
        has_no_reference=oracle.alone,
        picks_another_token=any(choice.reference != choice.suspect for choice in choices.values()),
    )


def _search_until_it_repeats(
    oracle: Oracle, kind: Kind, confirmed: Confirmed, rate: Rate | None
) -> tuple[SearchResult | None, Rate | None]:
    """None if the nodes that were found never show the symptom again in a fresh process."""
    crashes = any(symptom.kind == "crash" for symptom in confirmed.seen.symptoms)
    policy = Policy(rate.repeats if rate else 1, doubts_survival=crashes)
    with contextlib.suppress(NotRepeated):
        return _search(oracle, kind, confirmed, policy), rate
    # Either the fault comes and goes, or a worker kept something from an earlier probe.
    afresh = oracle.with_policy(Policy(fresh_workers=True))
    rate = rate or measure_rate(afresh, confirmed.problem, confirmed.seen)
    policy = replace(policy, repeats=rate.repeats if rate else 1, fresh_workers=True)
    with contextlib.suppress(NotRepeated):
        return _search(oracle, kind, confirmed, policy), rate
    return None, rate


def _search(oracle: Oracle, kind: Kind, confirmed: Confirmed, policy: Policy) -> SearchResult:
    result = kind.search(oracle.with_policy(policy), confirmed)
    is_race = isinstance(result, Proof) and any(culprit.unsteady for culprit in result.culprits)
    if is_race and policy.repeats < _SESSIONS_OF_A_RACE:
        return kind.search(oracle.with_policy(replace(policy, repeats=_SESSIONS_OF_A_RACE)), confirmed)
    return result


def _with_proof(oracle: Oracle, confirmed: Confirmed, proof: Proof, so_far: Gathered) -> Gathered:
    problem, seen, basis = confirmed.problem, confirmed.seen, so_far.basis
    cleared = cleared_among(proof.kept)
    evidence = replace(
        so_far.evidence,
        culprits=bool(proof.culprits),
        rounding=bool(proof.rounding),
        unexamined=any(candidate.why in ("unexamined", "cut artifact") for candidate in cleared),
        complete=proof.complete,
    )
    random = [candidate for candidate in cleared if candidate.is_random]
    if random and problem.session.loop:
        oracle.warn("The two sides can't share random values while each keeps its own state.")
        return Gathered(replace(evidence, unexamined=True), basis)
    if random:
        shared = with_shared_randomness(oracle, problem.graph, nodes_of(random), seen, proof.healer.heal(random).seen)
        is_beyond_limit = bool(oracle.compare_at(shared, "whole").wrong())
        return Gathered(replace(evidence, beyond_limit=is_beyond_limit), replace(basis, shared=shared))
    _, reason = decide(evidence)
    if reason == "rounding":
        is_steady = not basis.rate and both_sides_repeat(oracle, problem, seen)
        return Gathered(replace(evidence, repeats_itself=is_steady), basis)
    return Gathered(evidence, basis)


def _warn_of_what_was_left_out(proof: Proof, confirmed: Confirmed) -> None:
    if proof.searched and proof.healer.problem is confirmed.problem:
        runs = ", ".join(str(run + 1) for run in proof.searched)
        sentence = "The search used runs {some}, and its result was tried on all {all}."
        proof.oracle.warn(sentence, some=runs, all=len(confirmed.problem.runs))
    for why, words in _NOT_EXAMINED.items():
        nodes = _titles(nodes_cleared_as(proof.kept, why), confirmed.loaded.labels)
        if nodes:
            sentence = "Nodes that {why} were computed by the reference, and not examined: {nodes}."
            proof.oracle.warn(sentence, why=words, nodes=nodes)


def _titles(nodes: frozenset[str], labels: Labels) -> str:
    return ", ".join(node.title for node in labelled(nodes, labels)[:_MOST_NAMED])
