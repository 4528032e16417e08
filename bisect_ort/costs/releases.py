"""Which releases have a cost, each against one fixed reference."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from bisect_ort.costs.bench import Bench
from bisect_ort.costs.sides import Sides
from bisect_ort.errors import BisectError
from bisect_ort.remedies.release_search import brief_note, first_to_try, history_of
from bisect_ort.result import CostKind, History
from bisect_ort.search import Answer
from bisect_ort.search.history import survey
from bisect_ort.targets.target import Target


def history_of_cost(
    sides: Sides, kind: CostKind, releases: Sequence[str], also: Sequence[str], start: Callable[[str], Target]
) -> History:
    """The releases in `also` are tried in any case. `start` sets one up."""
    (reference, suspect), notes = sides.whole, {}

    def on_release(position: int) -> Answer:
        try:
            target = start(releases[position])
            with contextlib.closing(target.runner), contextlib.closing(Bench(sides.oracle)) as bench:
                pair = reference, replace(suspect, target=target)
                gap = bench.compare(kind, pair, lambda estimate: estimate.is_higher, fresh=kind != "slow-run")
        except BisectError as error:
            notes[position] = brief_note(str(error))
            return "other"
        notes[position] = f"{gap.ratio:.2f}x"
        if gap.is_higher is None:
            notes[position] += ", too noisy to tell"
            return "other"
        return "same" if gap.is_higher else "gone"

    sides.oracle.step("Timing releases")
    answers = survey(first_to_try(sides.problem, releases, also), on_release)
    return history_of(sides.problem, releases, answers, notes)
