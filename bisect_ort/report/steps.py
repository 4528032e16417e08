"""A loop, told by its steps."""

from collections.abc import Iterator
from dataclasses import dataclass

from bisect_ort.report import words
from bisect_ort.result import Comparison, Diagnosis, Loop, Token

_LONGEST_TEXT = 50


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
    loop, first = diagnosis.loop, diagnosis.first_wrong_run
    if loop is None:
        return
    if first is not None:
        deed = "fails" if diagnosis.runs[first].failure else "differs"
        yield f"Each side kept its own state. Step {first + 1} of {len(loop.steps)} is the first that {deed}."
    yield from _tokens(loop)
    if loop.builds_up:
        yield "No single step is beyond the limit: the error builds up in the state."


def token(picked: Token) -> str:
    return f'{picked.id} ("{picked.text}")' if picked.text else str(picked.id)


def _tokens(loop: Loop) -> Iterator[str]:
    picking = [step for step in loop.steps if step.same_token is not None]
    other = [number for number, step in enumerate(loop.steps) if step.same_token is False]
    text = f' ("{"..." * (len(loop.text) > _LONGEST_TEXT)}{loop.text[-_LONGEST_TEXT:]}")' if loop.text else ""
    if picking and not other:
        yield f"Both sides pick the same token in all {words.count(len(picking), 'step')}{text}."
    if not other:
        return
    step, number = loop.steps[other[0]], other[0] + 1
    start = f"The same tokens for {words.count(other[0], 'step')}{text}; at" if other[0] else "At"
    if step.reference and step.suspect and step.margin is not None:
        picks = (
            f"{token(step.reference)} and the suspect {token(step.suspect)}, by a margin of {words.number(step.margin)}"
        )
        yield f"{start} step {number} the reference picks {picks}."
    else:
        yield f"{start} step {number} the suspect picks another."
    if len(other) > 1:
        yield f"{len(other)} of the {len(picking)} steps pick another token."
