"""A bounded picture of two tensors, from which a report can be drawn after the tensors are gone."""

from dataclasses import dataclass

from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Store, Value


@dataclass(frozen=True)
class Excerpt:
    pass


def excerpt(store: Store, reference: Value, suspect: Value, difference: Difference) -> Excerpt | None:
    return None
