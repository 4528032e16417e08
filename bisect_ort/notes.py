"""Things to tell the user, as records: a sentence with gaps, and the facts that fill them."""

from collections.abc import Callable, Mapping
from typing import Self


class Quoted(str):
    """Text that is not ours, such as a runtime's message. It may hold paths and the user's values."""


class Values(str):
    """Values of the user's tensors or attributes, spelt out."""


class Note(str):
    """Reads as the whole sentence, and keeps its facts so that the last step can word it without some.

    A fact is a count, a name, another note, or marked as `Quoted` or `Values`.
    """

    template: str
    facts: Mapping[str, object]

    def __new__(cls, template: str, /, **facts: object) -> Self:
        note = super().__new__(cls, template.format(**facts))
        note.template, note.facts = template, facts
        return note

    def worded(self, show: Callable[[object], object]) -> str:
        return self.template.format(**{name: show(fact) for name, fact in self.facts.items()})
