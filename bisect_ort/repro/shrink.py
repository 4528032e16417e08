"""The passes in their order: big steps first, since the probes are counted."""

import math
from collections.abc import Iterator

from bisect_ort.graph.weights import has_small_external, with_small_inline
from bisect_ort.repro import structure
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.disclosure import is_theirs
from bisect_ort.repro.far_out import push_indices_out
from bisect_ort.repro.names import anonymous
from bisect_ort.repro.reducer import BUDGET, Reducer
from bisect_ort.repro.resize import Resizer
from bisect_ort.repro.values import alike, closer, ranked, restyled, simple
from bisect_ort.repro.wrong_outputs import wrong_outputs
from bisect_ort.tensors.store import describe

# All sizes are first tried at each of these at once.
_CAPS = (2, 3, 4, 8)
# Values in the largest tensor: few enough to stop, too few to be worth a search, and so many that size is the point.
_READABLE, _FEW, _LARGE = 12, 64, 1000
_MOST_TRIED = 24


def shrink(reducer: Reducer) -> list[str]:
    """Returns notes on what was learnt."""
    _drop_padding(reducer)
    push_indices_out(reducer)
    graph = reducer.best.problem.graph
    reducer.first([reducer.best.with_model(with_small_inline(graph).proto)] * has_small_external(graph))
    # Each success with a failure costs a new worker, so the steps that nearly always hold are first tried as one.
    plain = next(structure.plainer_nodes(anonymous(reducer.best)))
    if not reducer.first([restyled(plain, simple)]):
        reducer.first([anonymous(reducer.best)])
        reducer.first(restyled(reducer.best, style) for style in (simple, alike, closer))
        reducer.first(structure.plainer_nodes(reducer.best))
    notes = _shrink_sizes(reducer)
    replace_values(reducer)
    return notes


def replace_values(reducer: Reducer) -> None:
    """All at once if that holds, else a tensor at a time. It has a budget of its own, since privacy depends on it."""
    reducer.budget = max(reducer.budget, BUDGET / 2)
    reducer.first(restyled(reducer.best, style) for style in (simple, alike, closer))
    theirs = sorted(
        (slot for slot in reducer.best.slots if is_theirs(reducer.best, slot)), key=lambda s: -s.tensor.size
    )
    for name in dict.fromkeys(slot.name for slot in theirs):
        if reducer.budget > 0:
            reducer.first(restyled(reducer.best, style, [name]) for style in (simple, alike, closer, ranked))


def _drop_padding(reducer: Reducer) -> None:
    """A provider that wants a neighbour usually takes any one."""
    padding = structure.padding_of(reducer.best)
    kept = [padding[:1], padding[-1:]] if len(padding) > 1 else []
    reducer.first(structure.without_copies(reducer.best, set(padding) - set(some)) for some in kept)
    for name in structure.padding_of(reducer.best):
        reducer.first([structure.without_copies(reducer.best, [name])])


def _shrink_sizes(reducer: Reducer) -> list[str]:
    if _largest(reducer.best) > _READABLE:
        reducer.first(_capped(_resizer(reducer)))
    notes: list[str] = []
    settled: set[int] = set()
    # First every size that may go at a stroke, and then a search among those that are left.
    for searching in (False, True):
        while reducer.budget > 0 and _largest(reducer.best) > (_FEW if searching else _READABLE):
            resizer = _resizer(reducer)
            if not (size := next((size for size in resizer.sizes if size not in settled), 0)):
                break
            if searching:
                size, note = _search(reducer, resizer, size)
                notes += note
            elif reducer.first(resizer.resized({size: new}) for new in _least(resizer, size)):
                continue
            settled.add(size)
        settled.clear()
    return notes[:1]


def _capped(resizer: Resizer) -> Iterator[TestCase]:
    for cap in _CAPS:
        wanted = {size: min(size, cap) for size in resizer.sizes}
        if not resizer.fits(wanted):
            # A kernel or a stride needs more of some axes.
            wanted = {}
            for size in resizer.sizes:
                fitting = (new for new in range(cap, min(size, _MOST_TRIED)) if resizer.fits(wanted | {size: new}))
                wanted[size] = next(fitting, size)
        if any(new < size for size, new in wanted.items()):
            yield resizer.resized(wanted)


def _least(resizer: Resizer, size: int) -> list[int]:
    return next(([new] for new in range(1, min(size, _MOST_TRIED)) if resizer.fits({size: new})), [])


def _search(reducer: Reducer, resizer: Resizer, size: int) -> tuple[int, list[str]]:
    """Bisects one size. Returns what it became and, if the data is still large, a note on where the fault begins."""
    low, high, gone = (_least(resizer, size) or [size])[0], size, None
    guesses = _guesses(reducer, size)
    while high - low > 1 and reducer.budget > 0:
        new = next((guess for guess in guesses if low < guess < high), round(math.sqrt(low * high)))
        new = min(max(new, low + 1), high - 1)
        candidate = resizer.resized({size: new}) if resizer.fits({size: new}) else None
        answer = reducer.offer(candidate) if candidate else "other"
        low, high = (low, new) if answer == "same" else (new, high)
        gone = candidate if answer == "gone" else gone
    if not gone or _largest(reducer.best) <= _LARGE:
        return high, []
    shown, hidden = max(zip(reducer.best.slots, gone.slots, strict=True), key=lambda pair: pair[0].tensor.size)
    note = (
        f"The fault takes size: it shows with {shown.name} as {describe(shown.tensor)} ({shown.tensor.size:,} values), "
        f"and not as {describe(hidden.tensor)} ({hidden.tensor.size:,} values)."
    )
    for output in wrong_outputs(reducer.seen, reducer.symptom, reducer.best.store)[:1]:
        note += "".join(
            f" The first wrong value of {output.name} is at flat index {at:,}." for at in output.places()[:1]
        )
    return high, [note] if shown.tensor != hidden.tensor else []


def _guesses(reducer: Reducer, size: int) -> list[int]:
    """If the values are right up to some point, the size that just reaches it may be the least."""
    for output in wrong_outputs(reducer.seen, reducer.symptom, reducer.best.store)[:1]:
        for first in output.places()[:1]:
            guess = int(first) * size // output.expected.size + 1
            return [guess, guess - 1, guess + 1] if guess > size // 2 else []
    return []


def _resizer(reducer: Reducer) -> Resizer:
    focus: dict[int, int] = {}
    for output in wrong_outputs(reducer.seen, reducer.symptom, reducer.best.store)[:1]:
        focus = dict(zip(output.expected.shape, output.difference.index, strict=False))
    return Resizer(reducer.best, focus)


def _largest(case: TestCase) -> int:
    return max((math.prod(filter(None, slot.tensor.shape)) for slot in case.slots), default=0)
