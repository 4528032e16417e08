"""The method on one page: confirm, search, decide.

`probe/criterion.py` says which values are wrong, the `Kind` where to look, `prove.py` which nodes are to blame, and
`verdict.py` what that adds up to.
"""

from collections.abc import Iterable
from dataclasses import replace

from bisect_ort.errors import BisectError
from bisect_ort.method.agreement import both_miss, compare_with_expected, warn_of_idle_parts, warn_of_shared_scales
from bisect_ort.method.audit import Audit
from bisect_ort.method.confirm import announced, at_full_precision, confirm
from bisect_ort.method.events import Audited, Confirmed, Misses
from bisect_ort.method.evidence import Gathered, gather
from bisect_ort.method.flakiness import later_symptom, measure_rate
from bisect_ort.method.kind import Kind
from bisect_ort.method.loops import unrolled
from bisect_ort.method.own_file import fault_of_the_file
from bisect_ort.method.refusals import check_suspect
from bisect_ort.method.verdict import decide, in_words
from bisect_ort.probe import Oracle, Problem, TracedModel
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Feed


def examine(oracle: Oracle, kind: Kind, problem: Problem, attempts: Iterable[Inputs], expected: Feed | None) -> None:
    """From the first run to the `Examination`. `attempts` are the user's inputs, or generated ones in several sizes."""
    if expected and oracle.alone:
        raise BisectError("With --reference none only failures are looked for. Leave out --expected.")

    # 1. Run the untouched model on both sides.
    confirmed = confirm(oracle, kind.original, problem, attempts)
    file_fault = fault_of_the_file(oracle, kind.of_suspect, confirmed.problem, confirmed.seen)
    misses: Misses = compare_with_expected(oracle, confirmed, expected) if expected else {}

    # 2. If it shows a symptom, locate the nodes behind it and prove them.
    gathered = _in_float32_first(oracle, kind, confirmed)
    if decide(gathered.evidence)[0] == "agree":
        gathered = _in_later_sessions(oracle, kind, confirmed) or gathered
    evidence = replace(gathered.evidence, misses_expected=both_miss(misses, problem.graph))
    if file_fault:
        has_culprits = evidence.culprits or bool(file_fault.flaws)
        evidence = replace(evidence, culprits=has_culprits, only_the_copy_works=True)
    left_out = kind.left_out(oracle, confirmed)
    if left_out:
        evidence = replace(evidence, unexamined=True)

    # 3. Decide, from the evidence alone.
    verdict, reason = decide(evidence)
    own_reason = gathered.basis.reason or (left_out if reason == "unexamined" else None)
    examination = replace(
        gathered.basis,
        verdict=verdict,
        reason=own_reason or (in_words(reason, misses) if reason else ""),
        file_fault=file_fault,
        is_near_tie=reason == "near tie",
        probes=len(oracle.log),
    )
    oracle.progress(examination)

    # 4. Say what an agreement is worth.
    if verdict == "agree":
        warn_of_idle_parts(oracle, confirmed)
        warn_of_shared_scales(oracle, confirmed)


def _in_float32_first(oracle: Oracle, kind: Kind, confirmed: Confirmed) -> Gathered:
    """An option such as TF32 hides small faults, so it stays on only if it is all that differs."""
    found = at_full_precision(oracle, confirmed)
    if found is None:
        return gather(oracle, kind, confirmed)
    setting, precise = found
    oracle.progress(precise)
    in_float32 = gather(oracle, kind, precise)
    verdict, _ = decide(in_float32.evidence)
    if verdict in ("fault", "inconclusive"):
        if precise.seen.symptoms:
            oracle.warn("The outputs differ with {setting} too, so the search used that.", setting=setting.summary)
        return in_float32
    oracle.progress(confirmed)
    if in_float32.evidence.beyond_limit:
        return gather(oracle, kind, confirmed)
    as_given = gather(oracle, kind, confirmed)
    # The setting may also avoid a broken kernel, which is no matter of precision.
    is_rounding = decide(as_given.evidence)[0] in ("agree", "noise")
    sentence = "With {setting}, every output agrees" + (": {narrow} is the whole difference." if is_rounding else ".")
    oracle.warn(sentence, setting=setting.summary, narrow=confirmed.problem.suspect.precision)
    return replace(as_given, basis=replace(as_given.basis, precise=setting))


def _in_later_sessions(oracle: Oracle, kind: Kind, confirmed: Confirmed) -> Gathered | None:
    """A fault that comes and goes may have spared the first session. None if the later ones agree too."""
    seen = later_symptom(oracle, confirmed.problem, confirmed.seen)
    if seen is None:
        return None
    unlucky = replace(confirmed, seen=seen)
    check_suspect(oracle, unlucky)
    return gather(oracle, kind, announced(oracle, unlucky), measure_rate(oracle, confirmed.problem, confirmed.seen))


def trace_only(oracle: Oracle, kind: Kind, problem: Problem, attempts: Iterable[Inputs]) -> None:
    """Stops after the trace and the audit, of the first run that shows a symptom."""
    if oracle.alone or problem.reference.view or not problem.reference.runner.capabilities.cuts:
        raise BisectError("A trace needs an ONNX runtime as its --reference. Name one, or use `bisect-ort run`.")
    confirmed = confirm(oracle, kind.original, problem, attempts)
    wrong_runs = [symptom.run for symptom in confirmed.seen.symptoms if symptom.run is not None]
    last = wrong_runs[0] if wrong_runs else max(confirmed.seen.reference.outputs)
    oracle.step("Tracing")
    runs = [last] if confirmed.problem.session.loop else range(last + 1)
    traced = TracedModel(oracle, unrolled(oracle, confirmed.problem, runs), sparing=True)
    audit = Audit(traced, traced.graph.nodes, traced.runs)
    oracle.progress(Audited(audit))
    oracle.step("Auditing")
    audit.replay(audit.nodes)
    for node, failure in audit.trace.failures.items():
        sentence = "The trace stops at {node}, which fails on the suspect: {message}"
        oracle.warn(sentence, node=confirmed.loaded.labels[node].title, message=failure.quoted)
