"""What the search works on, and what it finds. The search and the proof know a model only through `Parts`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, Observation, Oracle, Problem, RunValues, Symptom, TracedModel
from bisect_ort.result import Cleared, Referee, SideName
from bisect_ort.targets.target import Variant

# Why some nodes are healed.
Role: TypeAlias = Literal[
    # They are blamed.
    "fault",
    "overflow",
    "precision",
    "export",
    # They only round.
    "source",
    "amplifier",
    # They are random by design. The second kind is wrong in shape or NaN, or in a body that could not be searched.
    "random",
    "unexamined",
    # They go wrong only because a neighbour was cut away.
    "cut artifact",
    # They must be restored along with a change before them.
    "follower",
]
# Other settings, another target or a patched graph, for the suspect's side alone.
Change: TypeAlias = Callable[[Problem], Problem]


@dataclass(frozen=True)
class Origin:
    """The PyTorch module that some nodes were exported from, the side that onnx.reference takes, and the `cause`."""

    name: str
    type: str
    source: str | None
    referee: Referee
    cause: Note | None


@dataclass(frozen=True, eq=False)
class Candidate:
    """Nodes that the search heals for one reason. They are blamed only once they are proven.

    Candidates with the same `group_key` have the same fault, and are proven and told together.
    `values` are the suspect's results of the nodes, and `cut` is the run in which they show the symptom by themselves.
    `signature` is that of the model's failure which they should explain. Their cut may word it differently.
    If the nodes enclose a body, `inner` are the culprits there, and `inner_candidates` all else that was healed there.
    One that `only_encloses` culprits is not blamed itself. It `is_exhaustive` if no more can hide inside it.
    One that only rounds was `cleared` for a reason, and may stop rounding with a `precise` setting.
    """

    nodes: frozenset[str]
    role: Role
    group_key: Hashable
    values: RunValues = field(default_factory=dict)
    cut: CutResult | None = None
    bisected: bool = False
    inner: tuple["Culprit", ...] = ()
    inner_candidates: tuple["Candidate", ...] = ()
    notes: tuple[Note, ...] = ()
    signature: str | None = None
    only_encloses: bool = False
    is_exhaustive: bool = True
    origin: Origin | None = None
    cleared: Cleared | None = None
    precise: Variant | None = None

    @property
    def is_blamed(self) -> bool:
        return self.role in ("fault", "overflow", "precision", "export")

    @property
    def is_rounding(self) -> bool:
        return self.role in ("source", "amplifier")

    @property
    def is_random(self) -> bool:
        return self.role in ("random", "unexamined")

    @property
    def is_wrong_result(self) -> bool:
        """Its values are wrong, and so are those of the model, which runs."""
        return self.is_blamed and bool(self.values) and self.signature is None


@dataclass(frozen=True)
class Culprit:
    """A proven candidate: all that a finding, a repro or a workaround needs.

    `cut` shows it in the innermost graph that does, and `outer` in the model's top-level graph. `healed` are the
    top-level nodes that were healed for it. `unsteady` are the sides that gave other values in another session.
    Where only the reference did, the suspect `is_steadily_wrong` if it differs in values that never vary.
    `repeats` have the same fault in the same graph, and those `elsewhere` in other bodies.
    """

    role: Role
    cut: CutResult
    outer: CutResult
    healed: frozenset[str]
    heals: bool
    proof: Literal["substitution", "separation"] | None
    repeats: tuple[frozenset[str], ...] = ()
    iterations: tuple[int, ...] = ()
    notes: tuple[Note, ...] = ()
    unsteady: tuple[SideName, ...] = ()
    is_steadily_wrong: bool = False
    elsewhere: tuple["Culprit", ...] = ()
    origin: Origin | None = None

    @property
    def with_elsewhere(self) -> tuple["Culprit", ...]:
        return (replace(self, elsewhere=()), *self.elsewhere)

    @property
    def traced(self) -> TracedModel:
        return self.cut.traced


@dataclass(frozen=True)
class Healed:
    """`seen` compares the model's outputs, and `computed` is all that the suspect returned.

    `recomputed` are the healed nodes whose inputs differed by more than rounding.
    """

    seen: Observation
    computed: RunValues
    recomputed: frozenset[str] = frozenset()


@dataclass
class Parts(ABC):
    """The pieces of a model that can be taken from the reference. `problem` holds the runs that are searched."""

    problem: Problem
    traced: TracedModel

    @property
    def oracle(self) -> Oracle:
        return self.traced.oracle

    @abstractmethod
    def locate_one(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], cleared: Collection[str]
    ) -> list[Candidate] | None:
        """What to heal for a symptom that is `seen` with some candidates `healed` already.

        Nothing if the symptom is only rounding within the limit, and None if it stays unexplained.
        The `cleared` nodes have failed a proof.
        """

    @abstractmethod
    def heal(
        self, candidates: Sequence[Candidate], values: RunValues | None = None, change: Change | None = None
    ) -> Healed:
        """Runs the whole model on the suspect, with the candidates taken from the reference.

        With `values` for their results in place of the reference's, this is the control.
        """

    @abstractmethod
    def values_in_place(self, candidates: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        """The suspect's results of the candidates inside the model. Empty if they can't be had."""

    def on_few_runs(self) -> "Parts":
        """The same parts in as few of the runs as a search needs."""
        return self

    def on_runs(self, problem: Problem, only_to_heal: Sequence[Candidate] | None = None) -> "Parts":
        """The same parts in other runs. Parts that will only heal some candidates may trace less."""
        return replace(self, problem=problem)

    def widened(
        self, refuted: Candidate, explains: Callable[[Candidate], bool], taken: Collection[str]
    ) -> Candidate | None:
        """A candidate around one that failed its control, which `explains` the model's outputs."""
        return None

    def merely_inheriting(self, amplifiers: Sequence[Candidate], computed: RunValues) -> list[Candidate]:
        """The amplifiers that give the reference's results from the inputs that they get in the healed model."""
        return []

    def doubts(self, candidate: Candidate) -> Iterable[Note]:
        return ()


def nodes_of(candidates: Iterable[Candidate]) -> frozenset[str]:
    return frozenset(node for candidate in candidates for node in candidate.nodes)


def nodes_in_role(candidates: Iterable[Candidate], role: Role) -> frozenset[str]:
    """For a candidate that encloses others, those."""
    found: set[str] = set()
    for candidate in candidates:
        if candidate.inner_candidates:
            found |= nodes_in_role(candidate.inner_candidates, role)
        elif candidate.role == role:
            found |= candidate.nodes
    return frozenset(found)
