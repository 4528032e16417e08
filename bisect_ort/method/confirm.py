"""The first step: run the untouched model on both sides, and make sure that the comparison means something."""

from collections.abc import Iterable
from dataclasses import replace

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.method.loops import as_plain_runs, with_first_wrong_step, with_loop
from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.method.refusals import check_suspect, reference_fails
from bisect_ort.notes import Quoted
from bisect_ort.probe import (
    Criterion,
    Observation,
    Oracle,
    Outcome,
    Problem,
)
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.inputs import Inputs


def confirm(oracle: Oracle, attempts: Iterable[Inputs], partial: PartialResult) -> Confirmed:
    """Tries each of the `attempts`. Raises BisectError if nothing can be compared."""
    oracle.step("Confirming", 1)
    tried = _tried(oracle, attempts, partial)
    differing = [each for each in tried if each.seen.symptoms]
    found = differing[0] if differing else tried[-1]
    for each in differing or [found]:
        check_suspect(oracle, each)
    oracle.journal.resume(oracle.names)
    if found.problem.reference.widened:
        sentence = "The reference has no kernel for {operators} in the model's type, so it used a wider type."
        partial.warn(sentence, operators=", ".join(sorted(found.problem.reference.widened)))
    for note in (note for each in tried for note in each.inputs.notes):
        partial.warn("{note}", note=Quoted(note))
    if len(tried) > 1:
        partial.warn("These were tried: {inputs}.", inputs="; ".join(each.inputs.sources[0] for each in tried))
    for run, result in found.seen.reference.results.items():
        if isinstance(result, Failure):
            sentence = "Run {run} is not compared, since the reference fails on it: {message}"
            partial.warn(sentence, run=run + 1, message=result.quoted)
    confirmed = _inlined(oracle, _together(oracle, differing or [found]))
    partial.adopt(confirmed)
    return confirmed


def _tried(oracle: Oracle, attempts: Iterable[Inputs], partial: PartialResult) -> list[Confirmed]:
    """Those that the reference takes. Wrong outputs may be rounding, so only a failure spares the later ones."""
    tried: list[Confirmed] = []
    refused = None
    for inputs in attempts:
        if inputs.links and oracle.alone:
            inputs = as_plain_runs(oracle, partial.problem.suspect, inputs)
        found = Confirmed(partial.loaded, inputs, *_observe(oracle, partial, inputs))
        failure = next((symptom.failure for symptom in found.seen.symptoms if symptom.failure), None)
        if not found.seen.reference.outputs:
            refused = refused or found
        elif failure and failure.out_of_memory and any(oracle.compare_at(each.seen, "whole").wrong() for each in tried):
            partial.warn("Not examined, since the device's memory is too small: {input}.", input=inputs.sources[0])
        else:
            tried.append(found)
        if failure or found.seen.reference.load_failure:
            break
    if not tried:
        assert refused
        raise reference_fails(oracle, refused)
    return tried


def _together(oracle: Oracle, attempts: list[Confirmed]) -> Confirmed:
    """As the runs of one session, so that the search has to explain each."""
    first, *later = attempts = [_without_idle_repeat(oracle, each) for each in attempts]
    if not later:
        return first
    feeds = tuple(feed for each in attempts for feed in each.problem.runs.values())
    sources = tuple(each.inputs.sources[0] for each in attempts for _ in each.problem.runs)
    problem = first.problem.fed(dict(enumerate(feeds)))
    return Confirmed(first.loaded, Inputs(feeds, sources, ()), problem, oracle.observe(problem))


def _observe(oracle: Oracle, partial: PartialResult, inputs: Inputs) -> tuple[Problem, Observation]:
    """The reference computes in a wider type what it has no kernel for."""
    problem = _with_runs(oracle, partial, partial.problem, inputs)
    wider, seen = problem, oracle.observe(problem)
    if not problem.graph.can_be_cut:
        return with_first_wrong_step(oracle, problem, seen) if inputs.links else (problem, seen)
    while (missing := _missing_operator(seen.reference)) and missing not in wider.reference.widened:
        wider = replace(wider, reference=replace(wider.reference, widened=wider.reference.widened | {missing}))
        wider = _with_runs(oracle, partial, wider, inputs)
        seen = oracle.observe(wider)
    # What both sides lack is no fault of the suspect.
    if _missing_operator(seen.suspect) in wider.reference.widened:
        return problem, oracle.observe(problem)
    return with_first_wrong_step(oracle, wider, seen) if inputs.links else (wider, seen)


def _with_runs(oracle: Oracle, partial: PartialResult, problem: Problem, inputs: Inputs) -> Problem:
    if not inputs.links:
        # A single input runs twice, since some faults show only from the second run on.
        return problem.fed(dict(enumerate(inputs.feeds * 2 if len(inputs.feeds) == 1 else inputs.feeds)))
    problem = with_loop(oracle, problem, inputs)
    outcome = oracle.run(problem.reference, problem.session)
    if inputs.follow and outcome.failure and outcome.outputs:
        sentence = "The text ends after step {step}, since the reference then fails: {message}"
        partial.warn(sentence, step=len(outcome.outputs), message=outcome.failure.quoted)
        return problem.only(outcome.outputs)
    return problem


def _missing_operator(outcome: Outcome) -> str | None:
    return outcome.load_failure.missing_operator if outcome.load_failure else None


def _without_idle_repeat(oracle: Oracle, found: Confirmed) -> Confirmed:
    """The second run of a single input is dropped once it has shown nothing new."""
    results = found.seen.suspect.results
    if len(found.inputs.sources) > 1 or 1 not in results:
        return found
    first, second = ([s.signature for s in found.seen.symptoms if s.run == run] for run in (0, 1))
    whole = oracle.compare_at(found.seen, "whole")
    if first != second or any(seen.wrong(0) != seen.wrong(1) for seen in (found.seen, whole)):
        return found
    if not whole.symptoms and found.seen.severity(1) > 2 * found.seen.severity(0):
        return found
    problem = found.problem.only([0])
    return replace(found, problem=problem, seen=oracle.observe(problem))


def _inlined(oracle: Oracle, found: Confirmed) -> Confirmed:
    """Runtimes write local functions out before they fuse anything, so the search does too, if the symptom stays."""
    if not found.loaded.source.functions or found.problem.has_two_models:
        return found
    loaded = found.loaded.inlined()
    criterion = Criterion.of_model(loaded.graph, found.problem.criterion.tolerance, found.problem.precision)
    problem = replace(found.problem.of(loaded.graph), criterion=criterion)
    seen = oracle.observe(problem)
    kinds = [[(s.run, s.failure and s.failure.kind) for s in each.symptoms] for each in (seen, found.seen)]
    usable = kinds[0] == kinds[1] and not seen.reference.load_failure
    return Confirmed(loaded, found.inputs, problem, seen) if usable else found


def at_full_precision(oracle: Oracle, confirmed: Confirmed) -> tuple[Variant, Confirmed] | None:
    """None unless the outputs exceed the limit of float32, and the suspect can be made to compute in it."""
    problem, seen = confirmed.problem, confirmed.seen
    suspect = problem.suspect
    if suspect.precision == "float32" or problem.has_two_models or seen.suspect.failure:
        return None
    strict = Criterion.of_model(problem.graph, problem.criterion.tolerance, problem.reference.precision)
    if not oracle.compare(seen.reference, seen.suspect, strict).symptoms:
        return None
    for variant in suspect.runner.variants(suspect.settings, {}):
        precise = replace(problem.with_suspect(settings=variant.settings), criterion=strict)
        if precise.suspect.precision != "float32":
            continue
        try:
            seen = oracle.observe(precise)
        except ConnectionLost:
            raise
        except BisectError:
            # The provider does not start with this setting.
            continue
        if not seen.suspect.failure:
            return variant, replace(confirmed, problem=precise, seen=seen)
    return None
