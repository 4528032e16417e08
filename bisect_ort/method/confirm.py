"""The first step: run the untouched model on both sides, and make sure that the comparison means something."""

from collections.abc import Iterable
from dataclasses import replace

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.method.events import Confirmed
from bisect_ort.method.loops import as_plain_runs, with_first_wrong_step, with_loop, with_steps_named
from bisect_ort.method.refusals import check_suspect, reference_fails
from bisect_ort.method.side_by_side import side_by_side
from bisect_ort.notes import Note, Quoted
from bisect_ort.probe import Criterion, LoadedModel, Observation, Oracle, Outcome, Problem
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.inputs import Inputs


def confirm(oracle: Oracle, loaded: LoadedModel, problem: Problem, attempts: Iterable[Inputs]) -> Confirmed:
    """Tries each of the `attempts`. Raises BisectError if nothing can be compared."""
    oracle.step("Confirming", 1)
    tried = _tried(oracle, loaded, problem, attempts)
    differing = [each for each in tried if each.seen.symptoms]
    examined = differing or tried[-1:]
    for each in examined:
        check_suspect(oracle, each)
    oracle.journal.resume(oracle.names)
    _warn_of_the_reference(oracle, examined[0])
    _warn_of_the_inputs(oracle, tried)
    return announced(oracle, _inlined(oracle, _together(oracle, examined)))


def announced(oracle: Oracle, confirmed: Confirmed) -> Confirmed:
    """With the text that each side writes, where tokens are generated."""
    if confirmed.inputs.generation:
        confirmed = replace(confirmed, texts=side_by_side(oracle, confirmed.problem, confirmed.seen, confirmed.inputs))
    oracle.progress(confirmed)
    return confirmed


def _tried(oracle: Oracle, loaded: LoadedModel, problem: Problem, attempts: Iterable[Inputs]) -> list[Confirmed]:
    """Those that the reference takes. Wrong outputs may be rounding, so only a failure spares the later ones."""
    tried: list[Confirmed] = []
    refused: list[Confirmed] = []
    for inputs in attempts:
        if inputs.links and oracle.alone:
            inputs = as_plain_runs(oracle, problem.suspect, inputs)
        found = _observe(oracle, loaded, problem, inputs)
        failure = found.seen.failure
        if not found.seen.reference.outputs:
            refused.append(found)
        elif failure and failure.out_of_memory and _is_any_wrong(oracle, tried):
            oracle.warn("Not examined, since the device's memory is too small: {input}.", input=inputs.sources[0])
        else:
            tried.append(found)
        if failure or found.seen.reference.load_failure:
            break
    if not tried:
        raise reference_fails(oracle, refused[0])
    return tried


def _is_any_wrong(oracle: Oracle, tried: list[Confirmed]) -> bool:
    return any(oracle.compare_at(each.seen, "whole").wrong() for each in tried)


def _observe(oracle: Oracle, loaded: LoadedModel, problem: Problem, inputs: Inputs) -> Confirmed:
    """The reference computes in a wider type what it has no kernel for."""
    plain = wider = _with_runs(oracle, problem, inputs)
    seen = oracle.observe(plain)
    missing = _missing_operator(seen.reference)
    while problem.graph.can_be_cut and missing and missing not in wider.reference.widened:
        reference = replace(wider.reference, widened=wider.reference.widened | {missing})
        wider = _with_runs(oracle, replace(wider, reference=reference), inputs)
        seen = oracle.observe(wider)
        missing = _missing_operator(seen.reference)
    # What both sides lack is no fault of the suspect.
    if _missing_operator(seen.suspect) in wider.reference.widened:
        return Confirmed(loaded, with_steps_named(inputs, plain.session), plain, oracle.observe(plain))
    if inputs.links:
        wider, seen = with_first_wrong_step(oracle, wider, seen)
    return Confirmed(loaded, with_steps_named(inputs, wider.session), wider, seen)


def _with_runs(oracle: Oracle, problem: Problem, inputs: Inputs) -> Problem:
    if not inputs.links:
        # A single input runs twice, since some faults show only from the second run on.
        feeds = inputs.feeds * 2 if len(inputs.feeds) == 1 else inputs.feeds
        return _knowing_its_runs(problem.fed(dict(enumerate(feeds))), inputs.samples or inputs.sources)
    problem = with_loop(oracle, problem, inputs)
    outcome = oracle.run(problem.reference, problem.session)
    if inputs.generation and outcome.failure and outcome.outputs:
        _check_that_every_text_ran(problem, inputs, outcome)
        sentence = "The text ends after step {step}, since the reference then fails: {message}"
        oracle.warn(sentence, step=len(outcome.outputs), message=outcome.failure.quoted)
        problem = problem.only(outcome.outputs)
    return _knowing_its_runs(problem, tuple(f"step {step + 1}" for step in problem.runs))


def _check_that_every_text_ran(problem: Problem, inputs: Inputs, outcome: Outcome) -> None:
    assert problem.session.loop and outcome.failure
    starts = problem.session.loop.starts
    if len(starts) < len(inputs.sources) or starts[-1] not in outcome.outputs:
        sentence = "The reference fails in the text of {source}: {message}\nShorten that prompt, or lower --generate."
        raise BisectError(
            Note(sentence, source=Quoted(inputs.sources[len(starts) - 1]), message=outcome.failure.quoted)
        )


def _knowing_its_runs(problem: Problem, names: tuple[str, ...]) -> Problem:
    """A judge and a metric may ask for the inputs, and a metric knows the runs by their `names`."""
    tolerance, loop = problem.criterion.tolerance, problem.session.loop
    if tolerance.metric:
        graph, state = problem.graph.proto.graph, frozenset(loop.state if loop else ())
        metric = replace(tolerance.metric, samples=names, feeds=problem.runs, graph=graph, state=state)
        tolerance = replace(tolerance, metric=metric)
    return replace(problem, criterion=replace(problem.criterion, tolerance=tolerance).knowing(problem.runs))


def _missing_operator(outcome: Outcome) -> str | None:
    return outcome.load_failure.missing_operator if outcome.load_failure else None


def _warn_of_the_reference(oracle: Oracle, found: Confirmed) -> None:
    widened = found.problem.reference.widened
    if widened:
        sentence = "The reference has no kernel for {operators} in the model's type, so it used a wider type."
        oracle.warn(sentence, operators=", ".join(sorted(widened)))
    for run, result in found.seen.reference.results.items():
        if isinstance(result, Failure):
            sentence = "Run {run} is not compared, since the reference fails on it: {message}"
            oracle.warn(sentence, run=run + 1, message=result.quoted)


def _warn_of_the_inputs(oracle: Oracle, tried: list[Confirmed]) -> None:
    for each in tried:
        for note in each.inputs.notes:
            oracle.warn("{note}", note=Quoted(note))
    if len(tried) > 1:
        oracle.warn("These were tried: {inputs}.", inputs="; ".join(each.inputs.sources[0] for each in tried))


def _together(oracle: Oracle, attempts: list[Confirmed]) -> Confirmed:
    """As the runs of one session, so that the search has to explain each."""
    attempts = [_without_idle_repeat(oracle, each) for each in attempts]
    if len(attempts) == 1:
        return attempts[0]
    feeds, sources = [], []
    for each in attempts:
        for feed in each.problem.runs.values():
            feeds.append(feed)
            sources.append(each.inputs.sources[0])
    problem = _knowing_its_runs(attempts[0].problem.fed(dict(enumerate(feeds))), ())
    return Confirmed(attempts[0].loaded, Inputs(tuple(feeds), tuple(sources), ()), problem, oracle.observe(problem))


def _without_idle_repeat(oracle: Oracle, found: Confirmed) -> Confirmed:
    """The second run of a single input is dropped once it has shown nothing new."""
    was_repeated = len(found.inputs.sources) == 1 and 1 in found.seen.suspect.results
    if not was_repeated or _second_run_differs(oracle, found.seen):
        return found
    problem = found.problem.only([0])
    return replace(found, problem=problem, seen=oracle.observe(problem))


def _second_run_differs(oracle: Oracle, seen: Observation) -> bool:
    first = [symptom.signature for symptom in seen.symptoms if symptom.run == 0]
    second = [symptom.signature for symptom in seen.symptoms if symptom.run == 1]
    whole = oracle.compare_at(seen, "whole")
    if first != second or seen.wrong(0) != seen.wrong(1) or whole.wrong(0) != whole.wrong(1):
        return True
    return not whole.symptoms and seen.severity(1) > 2 * seen.severity(0)


def _inlined(oracle: Oracle, found: Confirmed) -> Confirmed:
    """Runtimes write local functions out before they fuse anything, so the search does too, if the symptom stays."""
    if not found.loaded.source.functions or found.problem.has_two_models:
        return found
    loaded = found.loaded.inlined()
    criterion = Criterion.of_model(loaded.graph, found.problem.criterion.tolerance, found.problem.precision)
    problem = replace(found.problem.of(loaded.graph), criterion=criterion)
    problem = replace(problem, reference=replace(problem.reference, view=found.problem.reference.view))
    seen = oracle.observe(problem)
    if seen.reference.load_failure or _kinds_of_symptoms(seen) != _kinds_of_symptoms(found.seen):
        return found
    return Confirmed(loaded, found.inputs, problem, seen)


def _kinds_of_symptoms(seen: Observation) -> list[tuple[int | None, str]]:
    return [(symptom.run, symptom.kind) for symptom in seen.symptoms]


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
        if precise.suspect.precision != "float32" or variant.is_another_backend:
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
