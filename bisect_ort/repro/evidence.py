"""Where two tensors differ, for people to read."""

from dataclasses import dataclass

import numpy as np

from bisect_ort.diagnosis.probing.problem import Observation, Symptom
from bisect_ort.tensors.compare import Difference, is_float, scale_of
from bisect_ort.tensors.store import Array, Store, Tensor


@dataclass(frozen=True)
class WrongOutput:
    name: str
    difference: Difference
    expected: Array
    actual: Array
    floats: bool

    def places(self) -> Array:
        """The flat indices of the wrong values, in order. None are named where the shapes differ."""
        want, got = self.expected.reshape(-1), self.actual.reshape(-1)
        if self.difference.mismatch == "shape":
            return np.zeros(0, int)
        if not self.floats:
            return np.flatnonzero(want != got)
        want, got, limit = widened(want), widened(got), self.difference.limit
        with np.errstate(all="ignore"):
            close = np.abs(got - want) <= limit * np.maximum(np.abs(want), scale_of(want) or 1)
        return np.flatnonzero(~((close & np.isfinite(want)) | (got == want) | (np.isnan(want) & np.isnan(got))))

    def telling(self, most: int) -> list[int]:
        """The worst place, and others from the first wrong value to the last."""
        places = self.places()
        if not places.size:
            return []
        worst = int(np.ravel_multi_index(self.difference.index, self.expected.shape)) if self.expected.shape else 0
        return sorted({worst, *places[spread(places.size, most - 1)].tolist()})


def wrong_outputs(seen: Observation, symptom: Symptom, store: Store) -> list[WrongOutput]:
    """The tensors that show a wrong result, the worst first."""
    found = []
    for (run, name), difference in seen.differences.items():
        want, got = seen.reference.outputs[run][name], seen.suspect.outputs[run][name]
        if run == symptom.run and not difference.agrees and isinstance(want, Tensor) and isinstance(got, Tensor):
            found.append(WrongOutput(name, difference, store.get(want), store.get(got), is_float(want.type)))
    return sorted(found, key=lambda output: -output.difference.severity)


def spread(size: int, most: int) -> Array:
    return np.linspace(0, size - 1, min(size, most)).astype(np.int64)


def widened(values: Array) -> Array:
    return values if values.dtype == np.float64 else values.astype(np.float32, copy=False)
