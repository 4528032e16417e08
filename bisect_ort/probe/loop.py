"""Runs that feed one another. Each side carries its own state, and leaves little of it on disk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from bisect_ort.tensors.inputs.gather import Links
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, bytes_in, tensors_in

# State up to this size is kept, and so compared, in every step.
_SMALL_STATE = 1 << 16


@dataclass(frozen=True)
class Feedback:
    """`scores` is the output that picks the next token, if there is one.

    Only the steps `in_full` keep a large state, and the scores of more than the last position.
    With each of the `starts`, another text begins.
    """

    links: Links
    scores: str | None
    in_full: frozenset[int]
    starts: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, links: Links, scores: str | None) -> "Feedback":
        """The steps in full lie ever further apart, so that a cache that grows takes no more than twice its size."""
        last = len(links) - 1
        return cls(links, scores, frozenset({0, last, *(1 << power for power in range(last.bit_length()))}))

    @property
    def state(self) -> list[str]:
        """The outputs that are fed back."""
        return list(dict.fromkeys(output for links in self.links for _, output in links.values()))

    @property
    def texts(self) -> list[range]:
        """The steps of each."""
        return [range(*ends) for ends in pairwise([*self.starts, len(self.links)])]

    def repeated(self, times: int) -> "Feedback":
        starts = tuple(range(0, times * len(self.links), len(self.links)))
        links = []
        for start in starts:
            for sources in self.links:
                links.append({name: (start + step, output) for name, (step, output) in sources.items()})
        in_full = frozenset(start + step for start in starts for step in self.in_full)
        return Feedback(tuple(links), self.scores, in_full, starts)

    def only(self, steps: Sequence[int]) -> "Feedback":
        """These steps, counted anew. They take their state from no others."""
        new = {step: number for number, step in enumerate(steps)}
        links = []
        for step in steps:
            links.append({name: (new[earlier], output) for name, (earlier, output) in self.links[step].items()})
        in_full = frozenset(new[step] for step in self.in_full if step in new)
        return Feedback(tuple(links), self.scores, in_full, tuple(new[step] for step in self.starts if step in new))

    def also_in_full(self, steps: Iterable[int]) -> "Feedback":
        return replace(self, in_full=self.in_full.union(steps))


class Carrier:
    """Carries the state through one session. Nothing else may write to the store meanwhile."""

    def __init__(self, loop: Feedback, store: Store, removes: bool) -> None:
        self._loop, self._store, self._removes, self._state = loop, store, removes, loop.state
        self._last_use = {source: step for step, links in enumerate(loop.links) for source in links.values()}
        self._held: dict[tuple[int, str], Value] = {}
        self._permanent, self._passing = store.files(), set[str]()

    def feed(self, step: int, given: Feed) -> Feed:
        return {**given, **{name: self._held[source] for name, source in self._loop.links[step].items()}}

    def hold(self, step: int, outputs: Feed) -> None:
        held = self._held | {(step, name): value for name, value in outputs.items()}
        self._held = {source: value for source, value in held.items() if self._last_use.get(source, step) > step}

    def kept(self, step: int, outputs: Feed) -> Feed:
        """The outputs that stay."""
        kept = dict(outputs) if step in self._loop.in_full else self._in_brief(outputs)
        self._permanent |= _files(kept.values())
        return kept

    def spare(self, feed: Feed) -> None:
        """One that was made meanwhile, and is not among the files that were there before."""
        self._permanent |= _files(feed.values())

    def _in_brief(self, outputs: Feed) -> dict[str, Value]:
        kept = dict(outputs)
        if bytes_in(tuple(map(outputs.get, self._state))) > _SMALL_STATE:
            for name in self._state:
                kept.pop(name, None)
        scores = kept.get(self._loop.scores or "")
        if self._loop.scores and isinstance(scores, Tensor) and len(scores.shape) == 3 and scores.shape[1] > 1:
            kept[self._loop.scores] = self._store.put(self._store.get(scores)[:, -1:])
        return kept

    def sweep(self, made: Iterable[Value]) -> None:
        """Removes the files of these and of earlier values, unless they stay or a later step needs them."""
        self._passing = (self._passing | _files(made)) - self._permanent
        done = self._passing - _files(self._held.values())
        self._passing -= done
        if self._removes:
            for file in done:
                self._store.remove(file)


def _files(values: Iterable[Value]) -> set[str]:
    return {tensor.file for tensor in tensors_in(tuple(values))}
