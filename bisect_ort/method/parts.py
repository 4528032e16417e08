"""Nodes that the search has set aside, and why."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.twins import kind_of
from bisect_ort.probe.problem import Runs
from bisect_ort.probe.traced_model import CutResult, TracedModel
from bisect_ort.result import SideName

# `unexamined` nodes hold a random one in a body that could not be searched.
# `surgery` marks nodes that fail only because a neighbour was cut away.
Role: TypeAlias = Literal["fault", "overflow", "source", "amplifier", "random", "unexamined", "surgery"]


@dataclass(frozen=True, eq=False)
class Candidate:
    """Leads with the same `story` are proven and told together. `values` are the suspect's results of the nodes.

    A `fault` has the `cut` of its cut. If it encloses a body, `inner` are the culprits and `inner_candidates` all else
    that was set aside there. `signature` is that of the model's failure which it should explain, and which its own
    cut may word differently.
    """

    nodes: frozenset[str]
    role: Role
    story: Hashable
    values: Runs = field(default_factory=dict)
    cut: CutResult | None = None
    bisected: bool = False
    inner: tuple["Culprit", ...] = ()
    inner_candidates: tuple["Candidate", ...] = ()
    notes: tuple[str, ...] = ()
    signature: str | None = None

    @property
    def is_blamed(self) -> bool:
        return self.role in ("fault", "overflow")

    @property
    def is_rounding(self) -> bool:
        return self.role in ("source", "amplifier")

    @property
    def is_random(self) -> bool:
        return self.role in ("random", "unexamined")


@dataclass(frozen=True)
class Culprit:
    """A proven fault, in the innermost `traced` that shows it. `outer` is its cut in the model's top-level graph.

    `unsteady` are the sides that gave other values for the same cut in another session.
    """

    traced: TracedModel
    cut: CutResult
    outer: CutResult
    aside: frozenset[str]
    heals: bool
    proof: Literal["substitution", "separation"] | None
    repeats: tuple[frozenset[str], ...] = ()
    iterations: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    overflows: bool = False
    unsteady: tuple[SideName, ...] = ()


def story_of(graph: Graph, symptom: str | None, nodes: Iterable[str]) -> Hashable:
    return (symptom, *(kind_of(graph.nodes[node]) for node in graph.ordered(nodes)))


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
