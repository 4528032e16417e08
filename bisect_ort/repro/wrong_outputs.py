"""Where two tensors differ, for people to read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bisect_ort.probe import Observation, Symptom
from bisect_ort.tensors.compare import Difference, pair_of
from bisect_ort.tensors.pair import Pair
from bisect_ort.tensors.store import Array, Store, Tensor, tensors_in


@dataclass(frozen=True)
class WrongOutput:
    name: str
    difference: Difference
    expected: Array
    actual: Array
    # None where the shapes or the types differ.
    pair: Pair | None

    def places(self) -> Array:
        """The flat indices of the wrong values, in order."""
        return self.pair.wrong_places() if self.pair else np.zeros(0, int)

    def telling(self, most: int) -> list[int]:
        """The worst place, and others from the first wrong value to the last."""
        places = self.places()
        if not places.size:
            return []
        worst = int(np.ravel_multi_index(self.difference.index, self.expected.shape)) if self.expected.shape else 0
        return sorted({worst, *places[_spread(places.size, most - 1)].tolist()})


def wrong_outputs(seen: Observation, symptom: Symptom, store: Store) -> list[WrongOutput]:
    """The tensors that show a wrong result, the worst first."""
    found = []
    for (run, name), difference in seen.differences.items():
        want, got = seen.reference.outputs[run][name], seen.suspect.outputs[run][name]
        if run == symptom.run and not difference.agrees and isinstance(want, Tensor) and isinstance(got, Tensor):
            pair = pair_of(store, want, got, seen.criterion.limit(name))
            found.append(WrongOutput(name, difference, store.get(want), store.get(got), pair))
    return sorted(found, key=lambda output: -output.difference.severity)


def pairs_of(store: Store, seen: Observation, run: int, name: str) -> Iterator[Pair]:
    """Each tensor of an output, with the limit and the scale by which it was compared."""
    limit = seen.criterion.limit(name)
    actual = tensors_in(seen.suspect.outputs.get(run, {}).get(name))
    for want in tensors_in(seen.reference.outputs[run][name]):
        pair = pair_of(store, want, next(actual, None), limit) or pair_of(store, want, want, limit)
        assert pair
        yield pair


def sampled(size: int, most: int, wrong: list[int]) -> list[int]:
    """The `wrong` places, and up to `most` others from all over a tensor."""
    return sorted({*wrong, *_spread(size, most).tolist()})


def _spread(size: int, most: int) -> Array:
    return np.linspace(0, size - 1, min(size, most)).astype(np.int64)
