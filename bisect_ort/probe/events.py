"""What a running diagnosis tells whoever watches it. A search reports in this way, and writes no result."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from bisect_ort.notes import Note


class Event:
    pass


@dataclass(frozen=True)
class StepBegun(Event):
    """It may take about so many `probes`, if that is known."""

    name: str
    probes: int | None = None


@dataclass(frozen=True)
class Probed(Event):
    nodes: int
    answer: str | None
    seconds: float


@dataclass(frozen=True)
class Narrowed(Event):
    """The smallest set of nodes that has shown the current symptom. A bisection began with a `total`."""

    nodes: Collection[str]
    total: int | None = None


@dataclass(frozen=True)
class Suspected(Event):
    """These nodes await their proof."""

    nodes: Collection[str]


@dataclass(frozen=True)
class Placed(Event):
    """The provider that ran each of some nodes."""

    providers: Mapping[str, str]


@dataclass(frozen=True)
class Notice(Event):
    """For the terminal, at once."""

    text: str


@dataclass(frozen=True)
class Warned(Event):
    """For the result."""

    note: Note


Progress: TypeAlias = Callable[[Event], None]
