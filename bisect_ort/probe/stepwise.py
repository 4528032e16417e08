"""Sessions whose next feed follows from the last outputs, so that the oracle can't be given them whole."""

import time
from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.graph.lift import Iterations
from bisect_ort.probe.journal import key_of
from bisect_ort.probe.loaded import Loaded
from bisect_ort.probe.loop import Feedback
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Deployment, Observation, Outcome, Problem, Session
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.inputs.decoder import picked_tokens
from bisect_ort.tensors.inputs.gather import Generation
from bisect_ort.tensors.store import Feed


def iterate(oracle: Oracle, deployment: Deployment, iterations: Iterations, most: int) -> list[Feed]:
    """The feeds of up to `most` iterations, where each follows from the outputs of the one before."""
    feeds: list[Feed] = []
    with oracle.in_time():
        result = deployment.runner.load(oracle.file_of(deployment.as_run), deployment.settings)
    feed = next(iterations, None)
    while feed is not None and not isinstance(result, Failure) and len(feeds) < most:
        feeds.append(feed)
        with oracle.in_time():
            outputs = deployment.runner.run(feed)
        try:
            feed = None if isinstance(outputs, Failure) else iterations.send(outputs)
        except StopIteration:
            break
    deployment.runner.unload()
    return feeds


def generate(
    oracle: Oracle, deployment: Deployment, generation: Generation, of_one_text: Feedback
) -> tuple[Session, Outcome]:
    """A text for each prompt, in which each feed follows from the step before. It all ends where a step fails."""
    prompts, steps = generation.prompts, len(of_one_text.links)
    feeds, ended = {0: prompts[0]}, set[int]()

    def go_on(step: int, outputs: Feed) -> None:
        text, done = divmod(step, steps)
        if generation.ends.issuperset(picked_tokens(oracle.store, outputs).tolist()):
            ended.add(text)
        # Even a text that ends at once gets a step with the cache.
        if done + 1 < steps and not (done and text in ended):
            feeds[step + 1] = generation.follow(feeds[step], outputs)
        elif text + 1 < len(prompts):
            feeds[(text + 1) * steps] = prompts[text + 1]

    loop = of_one_text.repeated(len(prompts))
    with oracle.in_time():
        outcome = oracle.session(deployment, Session(feeds, loop), lambda run: None, go_on)
    session = Session(dict(enumerate(feeds.values())), loop.only(list(feeds)))
    outcome = replace(outcome, results=dict(enumerate(outcome.results.values())))
    is_probe = deployment.runner not in oracle.references
    oracle.journal.add(key_of(deployment, session, ("", 0), is_probe, False), outcome)
    return session, outcome


def in_lockstep(oracle: Oracle, problem: Problem) -> Iterator[tuple[int, Observation]]:
    """Every output in each step of a loop, with the reference's state on both sides. Its tensors last one step.

    The suspect's model may be a cut, which takes outputs of the reference as inputs.
    """
    started = time.monotonic()
    with oracle.in_time():
        reference = Loaded(problem.reference, oracle.store, oracle.file_of)
        suspect = Loaded(problem.suspect, oracle.store, oracle.file_of)
    carrier = oracle.carrier(problem.session, problem.reference, problem.suspect)
    assert carrier
    steps = {} if reference.failure or suspect.failure else problem.runs
    for step, given in steps.items():
        feed = carrier.feed(step, given)
        with oracle.in_time():
            want = reference.run(feed)
            if isinstance(want, Failure):
                break
            got = suspect.run(problem.suspect.graph.feed_from({**want, **feed}))
        yield step, oracle.compare(Outcome(None, {step: want}), Outcome(None, {step: got}), problem.criterion)
        if isinstance(got, Failure):
            break
        carrier.hold(step, want)
        carrier.sweep([*reference.made, *suspect.made])
    reference.unload()
    suspect.unload()
    oracle.count_probe(problem.graph, time.monotonic() - started)
