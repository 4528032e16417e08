"""A loop, told by its steps."""

from collections.abc import Iterator
from dataclasses import dataclass

from bisect_ort.report import words
from bisect_ort.result import Comparison, Diagnosis, Text, Token

_LONGEST_TEXT = 50
_AROUND_THE_PARTING = 100


@dataclass(frozen=True)
class OutputRow:
    """An output in all steps, or all samples. `first` is its first wrong step, or else its largest error."""

    name: str
    first: Comparison
    wrong: int
    compared: int
    is_of_steps: bool

    @property
    def told(self) -> str:
        if not self.wrong:
            return "yes"
        if not self.is_of_steps:
            return f"no: in {self.wrong:,} of {words.count(self.compared, 'sample')}"
        return f"no: in {self.wrong} of {self.compared} steps compared, first in step {self.first.run + 1}"


def output_rows(diagnosis: Diagnosis) -> list[OutputRow]:
    """The outputs that are fed back are one row."""
    state = diagnosis.loop.state if diagnosis.loop else ()
    groups: dict[str, list[Comparison]] = {}
    for each in diagnosis.outputs:
        is_one_of_many = each.name in state and len(state) > 1
        groups.setdefault(f"the state ({len(state)} outputs)" if is_one_of_many else each.name, []).append(each)
    rows = []
    for name, group in groups.items():
        wrong = [each for each in group if not each.difference.agrees]
        first = wrong[0] if wrong else max(group, key=lambda each: each.difference.error)
        rows.append(
            OutputRow(
                name, first, len({each.run for each in wrong}), len({each.run for each in group}), bool(diagnosis.loop)
            )
        )
    return rows


def sentences(diagnosis: Diagnosis) -> Iterator[str]:
    yield from of_tokens(diagnosis)
    yield from of_errors(diagnosis)


def of_errors(diagnosis: Diagnosis) -> Iterator[str]:
    loop, first = diagnosis.loop, diagnosis.first_wrong_run
    if loop is None:
        return
    if first is not None:
        deed = "fails" if diagnosis.runs[first].failure else "differs"
        yield f"Each side kept its own state. Step {first + 1} of {len(loop.steps)} is the first that {deed}."
    if loop.builds_up:
        yield "No single step is beyond the limit: the error builds up in the state."


def token(picked: Token) -> str:
    return f'token id {picked.id} ("{picked.text}")' if picked.text else f"token id {picked.id}"


def of_tokens(diagnosis: Diagnosis) -> Iterator[str]:
    """The first text in which the sides part, and then the figures of all."""
    loop = diagnosis.loop
    picking = [step for step in loop.steps if step.same_token is not None] if loop else []
    if not (loop and picking):
        return
    other = [number for number, step in enumerate(loop.steps) if step.same_token is False]
    shared = f' ("{"..." * (len(loop.text) > _LONGEST_TEXT)}{loop.text[-_LONGEST_TEXT:]}")' if loop.text else ""
    divergence = "" if loop.divergence is None else f"the mean KL divergence is {words.number(loop.divergence)}"
    if not other:
        of_texts = f" of {len(loop.texts)} texts" if len(loop.texts) > 1 else ""
        yield f"Both sides pick the same token in all {words.count(len(picking), 'step')}{of_texts}{shared}."
        if diagnosis.rewrite and divergence:
            yield f"{divergence[0].upper()}{divergence[1:]}."
        return
    names = ("the original", "the rewritten model") if diagnosis.rewrite else ("the reference", "the suspect")
    parting = [text for text in loop.texts if any(0 <= step - text.first_step < text.steps for step in other)]
    text = parting[0] if parting else Text(0, len(loop.steps))
    if len(loop.texts) > 1:
        source = diagnosis.runs[text.first_step].source
        yield f"The sides part in {len(parting)} of {len(loop.texts)} texts, first in that of {source}."
    if text.reference and text.suspect:
        skipped = max(len(loop.text) - _LONGEST_TEXT, 0)
        for name, whole in zip(names, (text.reference, text.suspect), strict=True):
            rest = whole[skipped + _AROUND_THE_PARTING :]
            shown = "..." * bool(skipped) + whole[skipped:][:_AROUND_THE_PARTING] + "..." * bool(rest)
            yield f'{name.capitalize()} writes "{shown}"'
        shared = ""
    step, alike = loop.steps[other[0]], other[0] - text.first_step
    start = f"The same tokens for {words.count(alike, 'step')}{shared}; at" if alike else "At"
    if step.reference and step.suspect and step.margin is not None:
        picks = f"{names[0]} picks {token(step.reference)} and {names[1]} {token(step.suspect)}"
        yield f"{start} step {alike + 1} {picks}, by a margin of {words.number(step.margin)}."
    else:
        yield f"{start} step {alike + 1} {names[1]} picks another."
    same = f"Given the same text, the top token is the same in {len(picking) - len(other)} of {len(picking)} steps"
    yield f"{same}, and {divergence}." if divergence else f"{same}."
