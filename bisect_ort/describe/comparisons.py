"""The tensors of an observation as a report shows them."""

from collections.abc import Iterator

from bisect_ort.probe import Observation
from bisect_ort.result import Comparison
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.store import Store

_MOST_EXCERPTS = 4


def comparisons(store: Store, seen: Observation) -> Iterator[Comparison]:
    """The first few that are wrong have a picture."""
    room = _MOST_EXCERPTS
    for (run, name), difference in seen.differences.items():
        picture = None
        if room and not difference.agrees:
            room -= 1
            want, got = seen.reference.outputs[run][name], seen.suspect.outputs[run][name]
            picture = excerpt(store, want, got, seen.criterion.limit(name))
        yield Comparison(name, run, difference, picture)
