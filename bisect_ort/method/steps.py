"""The method on one page: confirm, locate, prove, decide.

`probe/criterion.py` says which values are wrong, `prove.py` which nodes are to blame, and `verdict.py` what that
adds up to.
"""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from bisect_ort.errors import BisectError
from bisect_ort.graph.labels import labelled
from bisect_ort.method.agreement import compare_with_expected, warn_of_idle_parts
from bisect_ort.method.audit import Audit
from bisect_ort.method.confirm import at_full_precision, confirm
from bisect_ort.method.flakiness import both_sides_repeat, measure_rate, repeats_itself, with_shared_randomness
from bisect_ort.method.loops import choices_in, unrolled
from bisect_ort.method.own_file import fault_of_the_file
from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.method.parts import Role, nodes_in_role, nodes_of
from bisect_ort.method.prove import NotRepeated, Proof
from bisect_ort.method.verdict import Evidence, decide, in_words
from bisect_ort.probe import LoadedModel, Observation, Oracle, Policy, Problem, TracedModel
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Feed

# Locates and proves, from the untouched model as it was seen: among its nodes, or the regions of two models.
Search: TypeAlias = Callable[[Oracle, Problem, Observation, PartialResult], Proof]

# A race can rest for some sessions, which would keep a sound node in a finding or pass a useless workaround.
_SESSIONS_OF_A_RACE = 12

_NOT_EXAMINED: dict[Role, str] = {
    "random": "are random by design",
    "unexamined": "are random or hold a random node, and could not be cleared,",
    "cut artifact": "fail, perhaps only because others are cut away,",
}


def examine(
    oracle: Oracle,
    attempts: Iterable[Inputs],
    search: Search,
    partial: PartialResult,
    expected: Feed | None,
    of_suspect: LoadedModel,
) -> None:
    """Fills `partial` in, from the first run to the verdict.

    `attempts` are the user's inputs, or else generated ones in several sizes.
    `of_suspect` is the model that the suspect runs.
    """
    # 1. Run the untouched model on both sides.
    confirmed = confirm(oracle, attempts, partial)
    partial.file_fault = fault_of_the_file(oracle, of_suspect, confirmed.problem, confirmed.seen)
    if expected and oracle.alone:
        raise BisectError("With --reference none only failures are looked for. Leave out --expected.")
    if expected:
        compare_with_expected(oracle, confirmed, expected, partial)
    # 2. If it shows a symptom, locate the nodes behind it and prove them.
    evidence = _evidence_in_float32_first(oracle, confirmed, search, partial)
    if partial.file_fault:
        is_proven = bool(partial.file_fault.flaws)
        evidence = replace(evidence, culprits=evidence.culprits or is_proven, only_the_copy_works=True)
    # 3. Decide, from the evidence alone.
    partial.verdict, reason = decide(evidence)
    partial.is_near_tie = reason == "near tie"
    if reason and not partial.reason:
        partial.reason = in_words(reason, partial.misses)
    partial.probes = len(oracle.log)
    # 4. Say what an agreement is worth.
    if partial.verdict == "agree":
        partial.narrowed = []
        warn_of_idle_parts(oracle, confirmed, partial)


def _evidence_in_float32_first(
    oracle: Oracle, confirmed: Confirmed, search: Search, partial: PartialResult
) -> Evidence:
    """An option such as TF32 hides small faults, so it stays on only if it is all that differs."""
    found = at_full_precision(oracle, confirmed)
    if found:
        variant, precise = found
        partial.adopt(precise)
        evidence = _evidence(oracle, precise, search, partial)
        if decide(evidence)[0] in ("fault", "inconclusive"):
            if precise.seen.symptoms:
                partial.warn("The outputs differ with {setting} too, so the search used that.", setting=variant.summary)
            return evidence
        partial.adopt(confirmed)
        partial.proof, partial.rate, partial.shared, partial.audits = None, None, None, []
        if not evidence.beyond_limit:
            partial.precise = variant
            sentence = "With {setting}, every output agrees: {narrow} is the whole difference."
            partial.warn(sentence, setting=variant.summary, narrow=confirmed.problem.suspect.precision)
    return _evidence(oracle, confirmed, search, partial)


def _evidence(oracle: Oracle, confirmed: Confirmed, search: Search, partial: PartialResult) -> Evidence:
    problem, seen = confirmed.problem, confirmed.seen
    evidence = Evidence(
        failed=any(symptom.failure for symptom in seen.symptoms),
        beyond_limit=bool(oracle.compare_at(seen, "whole").wrong()),
        runs_not_compared=len(seen.reference.outputs) < len(problem.runs),
        lacks_outputs=bool(problem.suspect.ports and problem.suspect.ports.lacking),
        has_no_reference=oracle.alone,
        misses_expected=_both_miss(partial),
        picks_another_token=any(each.reference != each.suspect for _, each in choices_in(oracle.store, problem, seen)),
    )
    if not (problem.graph.can_be_cut and problem.suspect.graph.can_be_cut):
        partial.warn("A .ort file was optimized when it was made, and no optimization level undoes that.")
        return replace(evidence, could_not_search=bool(oracle.compare_at(seen, "slices").symptoms))
    if not seen.symptoms:
        return evidence
    if evidence.failed or evidence.beyond_limit:
        # The proof will need a fresh worker, which can start meanwhile.
        problem.suspect.runner.stand_by()
        if not repeats_itself(oracle, problem, seen):
            partial.rate = measure_rate(oracle, problem, seen)
    proof = partial.proof = _locate_and_prove(oracle, confirmed, search, partial)
    if proof is None:
        return replace(evidence, did_not_repeat=True)
    _warn_of_nodes_not_examined(proof, partial)
    evidence = replace(
        evidence,
        culprits=bool(proof.culprits),
        rounding=bool(proof.rounding),
        unexamined=any(candidate.role in ("unexamined", "cut artifact") for candidate in proof.kept),
        complete=proof.complete,
    )
    random = [candidate for candidate in proof.kept if candidate.is_random]
    if random and problem.session.loop:
        partial.warn("The two sides can't share random values while each keeps its own state.")
        return replace(evidence, unexamined=True)
    if random:
        shared = proof.parts.heal(random).seen
        partial.shared = with_shared_randomness(oracle, problem.graph, nodes_of(random), seen, shared)
        return replace(evidence, beyond_limit=bool(oracle.compare_at(partial.shared, "whole").wrong()))
    if decide(evidence)[1] == "rounding":
        return replace(evidence, repeats_itself=not partial.rate and both_sides_repeat(oracle, problem, seen))
    return evidence


def _both_miss(partial: PartialResult) -> bool:
    """A tensor inside the model is the same for both, unless the search finds a fault."""
    by_reference = partial.misses.get("reference") or {}
    is_inside = not by_reference.keys() <= set(partial.problem.graph.outputs)
    return bool(by_reference) and (is_inside or bool(partial.misses["suspect"]))


def _locate_and_prove(oracle: Oracle, confirmed: Confirmed, search: Search, partial: PartialResult) -> Proof | None:
    """None if the nodes that were found never show the symptom again in a fresh process."""
    problem, seen = confirmed.problem, confirmed.seen
    for fresh_workers in (False, True):
        if fresh_workers:
            # Either the fault comes and goes, or a worker kept something from an earlier probe.
            afresh = oracle.with_policy(Policy(fresh_workers=True))
            partial.rate = partial.rate or measure_rate(afresh, problem, seen)
        policy = Policy(partial.rate.repeats if partial.rate else 1, fresh_workers)
        partial.unproven.clear()
        with contextlib.suppress(NotRepeated):
            proof = search(oracle.with_policy(policy), problem, seen, partial)
            if policy.repeats < _SESSIONS_OF_A_RACE and any(culprit.unsteady for culprit in proof.culprits):
                policy = replace(policy, repeats=_SESSIONS_OF_A_RACE)
                proof = search(oracle.with_policy(policy), problem, seen, partial)
            partial.unproven.clear()
            return proof
    return None


def _warn_of_nodes_not_examined(proof: Proof, partial: PartialResult) -> None:
    for role, why in _NOT_EXAMINED.items():
        nodes = labelled(nodes_in_role(proof.kept, role), partial.loaded.labels)
        if nodes:
            sentence = "Nodes that {why} were computed by the reference, and not examined: {nodes}."
            partial.warn(sentence, why=why, nodes=", ".join(node.title for node in nodes[:5]))


def trace_only(oracle: Oracle, attempts: Iterable[Inputs], partial: PartialResult) -> None:
    """Stops after the trace and the audit, of the first run that shows a symptom."""
    if oracle.alone or not oracle.reference.capabilities.cuts:
        raise BisectError("A trace needs an ONNX runtime as its --reference. Name one, or use `bisect-ort run`.")
    confirmed = confirm(oracle, attempts, partial)
    shown = (symptom.run for symptom in confirmed.seen.symptoms if symptom.run is not None)
    last = next(shown, max(confirmed.seen.reference.outputs))
    oracle.step("Tracing")
    problem = confirmed.problem
    traced = TracedModel(oracle, unrolled(oracle, problem, [last] if problem.session.loop else range(last + 1)))
    audit = Audit(traced, traced.graph.nodes, traced.runs)
    partial.audits.append(audit)
    oracle.step("Auditing")
    audit.replay(audit.nodes)
    for node, failure in audit.trace.failures.items():
        sentence = "The trace stops at {node}, which fails on the suspect: {message}"
        partial.warn(sentence, node=partial.loaded.labels[node].title, message=failure.quoted)
