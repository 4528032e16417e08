"""The runs of a diagnosis in their order: the first that is wrong, and the steps of a loop with their tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from pathlib import Path
from statistics import fmean

from bisect_ort.describe.table import brief
from bisect_ort.method.events import Confirmed
from bisect_ort.method.loops import choices_in
from bisect_ort.result import Diagnosis, Loop, Step, Text, Token
from bisect_ort.tensors.compare import worst_of
from bisect_ort.tensors.inputs.text import text_of_tokens
from bisect_ort.tensors.store import Store


def with_steps(diagnosis: Diagnosis, store: Store, confirmed: Confirmed | None, model: Path) -> Diagnosis:
    if confirmed is None:
        return diagnosis
    wrong = [each.run for each in diagnosis.outputs if not each.difference.agrees]
    wrong += [symptom.run for symptom in confirmed.seen.symptoms if symptom.failure and symptom.run is not None]
    diagnosis, loop = replace(diagnosis, first_wrong_run=min(wrong, default=None)), confirmed.problem.session.loop
    if loop is None:
        return diagnosis
    steps = [Step(None)] * len(confirmed.problem.runs)
    for run, outputs in groupby(diagnosis.outputs, lambda each: each.run):
        steps[run] = Step(brief(worst_of(each.difference for each in outputs)))
    told = Loop(tuple(loop.state), tuple(steps))
    choices = choices_in(store, confirmed.problem, confirmed.together)
    if not choices:
        return replace(diagnosis, loop=told)
    decode = text_of_tokens(model)
    for run, choice in choices.items():
        ours, theirs = (Token(each, decode([each])) for each in (choice.reference, choice.suspect))
        steps[run] = Step(steps[run].worst, ours == theirs, ours, theirs, choice.margin)
    alike = list(takewhile(lambda step: step.same_token, steps))
    # Of several texts, that is the one in which the sides first part, or else the last.
    start = max(start for start in loop.starts if start <= min(len(alike), len(steps) - 1))
    divergences = [choice.divergence for choice in choices.values() if choice.divergence is not None]
    told = replace(
        told,
        steps=tuple(steps),
        text=decode(_of_reference(alike[start:])),
        texts=tuple(_texts(confirmed, steps, decode)),
        divergence=fmean(divergences) if len(divergences) == len(choices) else None,
    )
    return replace(diagnosis, loop=told)


def _texts(confirmed: Confirmed, steps: Sequence[Step], decode: Callable[[Sequence[int]], str]) -> Iterator[Text]:
    loop, texts = confirmed.problem.session.loop, confirmed.texts
    if not (loop and texts):
        return
    for number, span in enumerate(loop.texts):
        own = steps[span.start : span.stop]
        reference = _of_reference(own)
        suspect = texts.own_tokens.get(number, reference if all(step.same_token for step in own) else [])
        if texts.is_batch:
            yield Text(span.start, len(own))
        else:
            yield Text(span.start, len(own), decode(reference), decode(suspect))


def _of_reference(steps: Sequence[Step]) -> list[int]:
    return [step.reference.id for step in steps if step.reference]
