"""The texts as the suspect writes them by itself: from its own encoder, and with the tokens that it picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bisect_ort.method.loops import choices_in, loop_of
from bisect_ort.probe import Observation, Oracle, Problem, Session
from bisect_ort.probe.stepwise import generate
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.inputs.decoder import picked_tokens
from bisect_ort.tensors.store import Feed


@dataclass(frozen=True)
class SideBySide:
    """In `seen`, both sides got the reference's tokens, and each the results of its own earlier models.

    `own_tokens` are by the number of each text in which the suspect picks another. A batch has no one text.
    """

    seen: Observation
    own_tokens: Mapping[int, Sequence[int]]
    is_batch: bool


def side_by_side(oracle: Oracle, problem: Problem, seen: Observation, inputs: Inputs) -> SideBySide:
    loop, generation = problem.session.loop, inputs.generation
    assert loop and generation
    own = generation.of_suspect or generation.prompts
    if own != generation.prompts and not seen.suspect.failure:
        together = oracle.run(problem.suspect, with_prompts(problem, generation.prompts, own))
        seen = oracle.compare(seen.reference, together, seen.criterion)
    choices = choices_in(oracle.store, problem, seen)
    other = {step for step, choice in choices.items() if choice.reference != choice.suspect}
    parting = [number for number, steps in enumerate(loop.texts) if other.intersection(steps)]
    after_prompts = seen.reference.only(loop.starts).outputs.values()
    is_batch = any(len(picked_tokens(oracle.store, outputs)) > 1 for outputs in after_prompts)
    if is_batch or not parting:
        return SideBySide(seen, {}, is_batch)
    generation = replace(generation, prompts=tuple(own[number] for number in parting))
    session, outcome = generate(oracle, problem.suspect, generation, loop_of(problem.reference, inputs))
    assert session.loop
    own_tokens, outputs = {}, outcome.outputs
    for number, steps in zip(parting, session.loop.texts, strict=False):
        own_tokens[number] = [int(picked_tokens(oracle.store, outputs[step])[0]) for step in steps if step in outputs]
    return SideBySide(seen, own_tokens, False)


def with_prompts(problem: Problem, prompts: Sequence[Feed], others: Sequence[Feed]) -> Session:
    """The same tokens in every step, with the inputs in which the `others` differ from the `prompts`."""
    loop, feeds = problem.session.loop, dict(problem.runs)
    assert loop
    for steps, ours, theirs in zip(loop.texts, prompts, others, strict=False):
        differing = {name: value for name, value in theirs.items() if value != ours[name]}
        for step in feeds.keys() & steps:
            feeds[step] = {name: differing.get(name, value) for name, value in feeds[step].items()}
    return Session(feeds, loop)
