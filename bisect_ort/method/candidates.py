"""What a search finds: nodes that it blames or clears, and the culprits that a proof makes of the blamed ones."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, TypeAlias, TypeVar

from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, RunValues, TracedModel
from bisect_ort.result import Excuse, SideName
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.store import Value

Charge: TypeAlias = Literal["fault", "overflow", "precision", "export", "mixes-samples", "frozen-size"]
WhyCleared: TypeAlias = Literal[
    # They only round, or multiply the rounding of others.
    "source",
    "amplifier",
    # They are random by design.
    "random",
    # So are these, but they are wrong in shape or NaN, or hold a body that could not be searched.
    "unexamined",
    # They go wrong only because a neighbour was cut away.
    "cut artifact",
    # They must be restored along with a change before them.
    "follower",
    # They are quantized, and the reference is not. That may hide a fault.
    "quantized",
]


@dataclass(frozen=True)
class Inside:
    """What the search found in the bodies of an If, Loop or Scan."""

    culprits: tuple["Culprit", ...] = ()
    # The culprits explain the symptom, so the node that encloses them is not blamed itself.
    explains_all: bool = False
    # No further fault can hide there.
    is_exhaustive: bool = True


@dataclass(frozen=True, eq=False)
class Blamed:
    """Nodes whose `cut` shows a symptom. They become a culprit only once they are proven."""

    nodes: frozenset[str]
    charge: Charge
    cut: CutResult
    # The same for all that have the same fault. Those are proven and told together.
    group_key: Hashable
    # What the suspect computes for them.
    values: RunValues = field(default_factory=dict)
    # Of the model's failure that they should explain. Their cut may word it differently.
    signature: str | None = None
    # No trace has shown them to be wrong inside the model.
    is_bisected: bool = False
    # They fail their control, and are wrong inside the model all the same: their wrong values change with the graph.
    is_wrong_in_place: bool = False
    notes: tuple[Note, ...] = ()
    inside: Inside = Inside()

    is_rounding: ClassVar[bool] = False
    is_random: ClassVar[bool] = False

    @property
    def is_wrong_result(self) -> bool:
        """Their values are wrong, and so are those of the model, which runs."""
        return bool(self.values) and self.signature is None


@dataclass(frozen=True, eq=False)
class Cleared:
    """Nodes that are not at fault, and must be healed all the same before the model agrees."""

    nodes: frozenset[str]
    why: WhyCleared
    # What the suspect computes for them.
    values: RunValues = field(default_factory=dict)
    # The blame that they were cleared of, if a cut of theirs showed the symptom.
    was: Blamed | None = None
    # What allows their rounding, and the setting that stops it.
    excuse: Excuse | None = None
    precise: Variant | None = None
    # For an If, Loop or Scan: the nodes in its bodies that are the real reason.
    inside: tuple["Cleared", ...] = ()

    @property
    def is_rounding(self) -> bool:
        return self.why in ("source", "amplifier")

    @property
    def is_random(self) -> bool:
        return self.why in ("random", "unexamined")

    @property
    def group_key(self) -> Hashable:
        """All rounding is one matter."""
        return "rounding" if self.is_rounding else self.nodes


Candidate: TypeAlias = Blamed | Cleared
OneType = TypeVar("OneType", bound=Candidate)


@dataclass(frozen=True)
class Culprit:
    """A proven candidate: all that a finding, a repro or a workaround needs."""

    charge: Charge
    # In the innermost graph that shows the symptom, and in the model's top-level graph.
    cut: CutResult
    outer: CutResult
    # The top-level nodes that were healed for it, and whether that removes a symptom of the model.
    healed: frozenset[str]
    heals: bool
    proof: Literal["substitution", "separation"] | None
    # Nodes with the same fault: in the same graph, and in other bodies.
    repeats: tuple[frozenset[str], ...] = ()
    elsewhere: tuple["Culprit", ...] = ()
    iterations: tuple[int, ...] = ()
    notes: tuple[Note, ...] = ()
    # The sides that gave other values in another session.
    unsteady: tuple[SideName, ...] = ()
    # Only the reference varies, and the suspect differs in values that never do.
    is_steadily_wrong: bool = False
    # Nodes of the cut whose own results are right. They are not blamed.
    bystanders: frozenset[str] = frozenset()

    @property
    def with_elsewhere(self) -> tuple["Culprit", ...]:
        return (replace(self, elsewhere=()), *self.elsewhere)

    @property
    def traced(self) -> TracedModel:
        return self.cut.traced


def blamed_among(candidates: Iterable[Candidate]) -> list[Blamed]:
    return [candidate for candidate in candidates if isinstance(candidate, Blamed)]


def cleared_among(candidates: Iterable[Candidate]) -> list[Cleared]:
    return [candidate for candidate in candidates if isinstance(candidate, Cleared)]


def rounding_among(candidates: Iterable[Candidate]) -> list[Cleared]:
    return [candidate for candidate in cleared_among(candidates) if candidate.is_rounding]


def blame_of(candidate: Candidate) -> Blamed | None:
    """The present or the former one."""
    return candidate if isinstance(candidate, Blamed) else candidate.was


def nodes_of(candidates: Iterable[Candidate]) -> frozenset[str]:
    return frozenset(node for candidate in candidates for node in candidate.nodes)


def nodes_cleared_as(candidates: Iterable[Candidate], why: WhyCleared) -> frozenset[str]:
    """For a candidate that encloses others, those."""
    found: set[str] = set()
    for candidate in cleared_among(candidates):
        if candidate.inside:
            found |= nodes_cleared_as(candidate.inside, why)
        elif candidate.why == why:
            found |= candidate.nodes
    return frozenset(found)


def values_given_by(candidates: Iterable[Candidate]) -> RunValues:
    merged: dict[int, dict[str, Value]] = {}
    for candidate in candidates:
        for run, values in candidate.values.items():
            merged.setdefault(run, {}).update(values)
    return merged


def grouped(candidates: Iterable[OneType]) -> list[list[OneType]]:
    """Those with the same fault together."""
    groups: dict[Hashable, list[OneType]] = {}
    for candidate in candidates:
        groups.setdefault(candidate.group_key, []).append(candidate)
    return list(groups.values())


def apart_from(candidates: Sequence[Candidate], left_out: Iterable[Candidate]) -> list[Candidate]:
    """Also without any that hold the same nodes for another symptom."""
    nodes = {candidate.nodes for candidate in left_out}
    return [candidate for candidate in candidates if candidate.nodes not in nodes]
