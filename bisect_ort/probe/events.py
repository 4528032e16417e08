"""What a running diagnosis tells whoever watches it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Step:
    """A named phase begins. It may take about `probes` probes; None where that is unknown."""

    name: str
    probes: int | None = None


@dataclass(frozen=True)
class Probed:
    nodes: int
    answer: str | None
    seconds: float


@dataclass(frozen=True)
class Narrowed:
    """The search has shown the symptom on `nodes` of the `total` that it started with."""

    nodes: int
    total: int


@dataclass(frozen=True)
class Notice:
    text: str


Event: TypeAlias = Step | Probed | Narrowed | Notice
Progress: TypeAlias = Callable[[Event], None]
