"""Nodes that the search has set aside, and why."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from bisect_ort.diagnosis.probing.problem import Runs
from bisect_ort.diagnosis.probing.scene import Scene, Trial


@dataclass(frozen=True, eq=False)
class Lead:
    """Leads with the same `story` are proven and told together. `values` are the suspect's results of the nodes.

    A `fault` has the `trial` of its cut. `inner` are the culprits inside it, if it encloses a body.
    `signature` is that of the model's failure which it should explain, and which its own cut may word differently.
    `surgery` marks nodes that fail only because a neighbour was cut away.
    """

    nodes: frozenset[str]
    role: Literal["fault", "amplifier", "random", "surgery"]
    story: Hashable
    values: Runs = field(default_factory=dict)
    trial: Trial | None = None
    bisected: bool = False
    inner: tuple["Culprit", ...] = ()
    inner_amplifiers: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    signature: str | None = None


@dataclass(frozen=True)
class Culprit:
    """A proven fault, in the innermost `scene` that shows it. `outer` is its trial in the model's top-level graph."""

    scene: Scene
    trial: Trial
    outer: Trial
    aside: frozenset[str]
    heals: bool
    proof: Literal["substitution", "separation"] | None
    repeats: tuple[frozenset[str], ...] = ()
    iterations: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


def nodes_of(leads: Iterable[Lead]) -> frozenset[str]:
    return frozenset(node for lead in leads for node in lead.nodes)
