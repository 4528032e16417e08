"""Who a node is in the user's model, whatever surgery it has been through.

Loading gives every node, at every depth, a name of its own. Surgery keeps those names, and `Labels` maps them back.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Scope:
    """An enclosing If, Loop, Scan or call of a local function, and which of its bodies is meant."""

    name: str
    op_type: str
    index: int
    body: str


@dataclass(frozen=True)
class Node:
    """`name` is the user's, and may be empty or repeated. `index` counts within the scope, `id` over the model."""

    name: str
    op_type: str
    scope: tuple[Scope, ...]
    index: int
    id: int

    @property
    def title(self) -> str:
        return self.name or f"{self.op_type} #{self.index}"


Labels: TypeAlias = Mapping[str, Node]


def labelled(names: Iterable[str], labels: Labels) -> tuple[Node, ...]:
    """In the order of the model. Padding has no label, and is left out."""
    return tuple(sorted((labels[name] for name in set(names) if name in labels), key=lambda node: node.id))
