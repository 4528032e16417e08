"""The runs of a diagnosis in their order: the first that is wrong, and the steps of a loop with their tokens."""

import contextlib
import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from pathlib import Path

from bisect_ort.describe.table import brief
from bisect_ort.method.events import Confirmed
from bisect_ort.method.loops import choices_in
from bisect_ort.result import Diagnosis, Loop, Step, Token
from bisect_ort.tensors.compare import worst_of
from bisect_ort.tensors.store import Store

_TOKENIZER = "tokenizer.json"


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
    decode = _decoder_beside(model) if loop.scores else _no_text
    for run, choice in choices_in(store, confirmed.problem, confirmed.seen).items():
        ours, theirs = (Token(each, decode([each])) for each in (choice.reference, choice.suspect))
        steps[run] = Step(steps[run].worst, ours == theirs, ours, theirs, choice.margin)
    alike = [step.reference.id for step in takewhile(lambda step: step.same_token, steps) if step.reference]
    return replace(diagnosis, loop=Loop(tuple(loop.state), tuple(steps), text=decode(alike)))


def _decoder_beside(model: Path) -> Callable[[Sequence[int]], str]:
    """Models from a hub lie one folder below their tokenizer."""
    folders = [model.parent, *[model.absolute().parent.parent] * (model.absolute().parent.name == "onnx")]
    for file in filter(Path.is_file, (folder / _TOKENIZER for folder in folders)):
        # It is optional, and raises plain exceptions.
        with contextlib.suppress(Exception):
            tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(file))
            # From release 1 on, it decodes only once it is compiled.
            decode = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).decode
            return lambda ids: str(decode(ids, skip_special_tokens=False))
    return _no_text


def _no_text(ids: Sequence[int]) -> str:
    return ""
