"""A model that runs in a loop: its steps, the first that goes wrong, and some steps as runs that stand alone."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from bisect_ort.errors import BisectError
from bisect_ort.probe import Deployment, Observation, Oracle, Problem, RunValues, Session
from bisect_ort.probe.loop import Feedback
from bisect_ort.probe.stepwise import generate
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.inputs.decoder import SCORES, last_scores
from bisect_ort.tensors.inputs.slots import listed
from bisect_ort.tensors.store import Array, Store, Tensor, describe

_MOST_ALONE = 20
_MORE_IN_FULL = 12


@dataclass(frozen=True)
class Choice:
    """The token that each side scores highest, and by how much the reference prefers its own.

    `divergence` is that of Kullback and Leibler from the reference's probabilities, if it is a number.
    """

    reference: int
    suspect: int
    margin: float
    divergence: float | None


def with_loop(oracle: Oracle, problem: Problem, inputs: Inputs) -> Problem:
    """Each side keeps its own state."""
    loop, ports = loop_of(problem.reference, inputs), problem.suspect.ports
    lacking = [name for name in loop.state if ports and name in ports.lacking]
    if lacking:
        raise BisectError(
            f"The rewritten model lacks {listed(lacking)}, so it can't keep its own state. Give both the same outputs."
        )
    # A judge is written for all outputs of a run. And where there is only state, nothing else would show its errors.
    if problem.criterion.tolerance.judge or set(loop.state).issuperset(problem.graph.outputs):
        loop = loop.also_in_full(range(len(loop.links)))
    return replace(problem, session=_session_of(oracle, problem.reference, inputs, loop))


def loop_of(leader: Deployment, inputs: Inputs) -> Feedback:
    return Feedback.of(inputs.links, SCORES if SCORES in leader.graph.outputs else None)


def _session_of(oracle: Oracle, leader: Deployment, inputs: Inputs, loop: Feedback) -> Session:
    """Where tokens are generated, the `leader` picks them."""
    if inputs.generation is None:
        return Session(dict(enumerate(inputs.feeds)), loop)
    return generate(oracle, leader, inputs.generation, loop)[0]


def with_steps_named(inputs: Inputs, session: Session) -> Inputs:
    """The first step of a text has the name of its prompt."""
    if not (inputs.generation and session.loop):
        return inputs
    sources = []
    for source, steps in zip(inputs.sources, session.loop.texts, strict=False):
        sources += [source, *["generated"] * (len(steps) - 1)]
    return replace(inputs, sources=tuple(sources))


def standing_alone(oracle: Oracle, leader: Deployment, session: Session, steps: Collection[int]) -> RunValues:
    """The whole feeds of these steps, with the state of the `leader`. Not those that it never reaches."""
    assert session.loop
    outputs, feeds = _state_before(oracle, leader, session, steps), {}
    for step in sorted(steps):
        links = session.loop.links[step]
        if all(earlier in outputs for earlier, _ in links.values()):
            state = {name: outputs[earlier][output] for name, (earlier, output) in links.items()}
            feeds[step] = {**session.feeds[step], **state}
    return feeds


def _state_before(oracle: Oracle, leader: Deployment, session: Session, steps: Collection[int]) -> RunValues:
    """The outputs of the steps that these take their state from. If that was not kept, the loop runs again."""
    loop = session.loop
    assert loop
    sources = {source for step in steps for source in loop.links[step].values()}
    outputs = oracle.run(leader, session).outputs if sources else {}
    was_dropped = any(step in outputs and name not in outputs[step] for step, name in sources)
    if not was_dropped:
        return outputs
    earlier = {step for step, _ in sources}
    return oracle.run(leader, replace(session, loop=loop.also_in_full(earlier)).only(earlier)).outputs


def unrolled(oracle: Oracle, problem: Problem, steps: Collection[int]) -> Problem:
    """Only these runs. If they are steps of a loop, both sides get the reference's state in them."""
    if not problem.session.loop:
        return problem.only(steps)
    return problem.fed(standing_alone(oracle, problem.reference, problem.session, steps))


def as_plain_runs(oracle: Oracle, leader: Deployment, inputs: Inputs) -> Inputs:
    """For a job with one side: steps from all over the loop, as far as that gets."""
    session = _session_of(oracle, leader, inputs, loop_of(leader, inputs))
    last = max(oracle.run(leader, session).results, default=0)
    feeds = standing_alone(oracle, leader, session, set(np.linspace(0, last, _MOST_ALONE).astype(int).tolist()))
    note = f"{len(feeds)} of the {len(session.feeds)} steps were examined, and the last that ran is among them."
    return Inputs(tuple(feeds.values()), tuple(f"step {step + 1}" for step in feeds), (*inputs.notes, note))


def with_first_wrong_step(oracle: Oracle, problem: Problem, seen: Observation) -> tuple[Problem, Observation]:
    """A large state is compared in few steps. If it is the first to differ, the steps before are compared too."""
    loop = problem.session.loop
    assert loop
    whole = oracle.compare_at(seen, "whole")
    first = next((step for step in problem.runs if whole.wrong(step)), 0)
    if set(whole.wrong(first)).isdisjoint(loop.state):
        return problem, seen
    compared = (step for step in range(first) if seen.suspect.outputs[step].keys() >= set(loop.state))
    between = range(max(compared, default=0) + 1, first)
    if loop.in_full.issuperset(between):
        return problem, seen
    stride = len(between) // _MORE_IN_FULL + 1
    closer = loop.also_in_full(between[::-stride])
    problem = replace(problem, session=replace(problem.session, loop=closer))
    return with_first_wrong_step(oracle, problem, oracle.observe(problem))


def choices_in(store: Store, problem: Problem, seen: Observation) -> dict[int, Choice]:
    """By step, if the loop picks tokens."""
    loop, choices = problem.session.loop, dict[int, Choice]()
    if loop is None or loop.scores is None:
        return choices
    expected = seen.reference.outputs
    for step, outputs in seen.suspect.outputs.items():
        want, got = expected.get(step, {}).get(loop.scores), outputs.get(loop.scores)
        are_alike = describe(want) == describe(got)
        if isinstance(want, Tensor) and isinstance(got, Tensor) and are_alike and len(want.shape) > 1 and want.size:
            choices[step] = _choice(last_scores(store, want), last_scores(store, got))
    return choices


def _choice(reference: Array, suspect: Array) -> Choice:
    """Of a batch, the first row in which the sides disagree."""
    row = int(np.argmax(reference.argmax(-1) != suspect.argmax(-1)))
    by_reference, by_suspect = int(reference[row].argmax()), int(suspect[row].argmax())
    margin = float(reference[row, by_reference]) - float(reference[row, by_suspect])
    return Choice(by_reference, by_suspect, float(np.nan_to_num(margin)), _divergence(reference, suspect))


def _divergence(reference: Array, suspect: Array) -> float | None:
    with np.errstate(all="ignore"):
        ours, theirs = _log_softmax(reference), _log_softmax(suspect)
        terms = np.where(np.isneginf(ours), 0, np.exp(ours) * (ours - theirs))
    divergence = float(terms.sum(-1).mean())
    return max(divergence, 0.0) if np.isfinite(divergence) else None


def _log_softmax(scores: Array) -> Array:
    shifted = scores.astype(np.float64) - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
