"""Which releases have a cost, each against one fixed reference."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from bisect_ort.costs.bench import Bench
from bisect_ort.costs.sides import Sides
from bisect_ort.errors import BisectError
from bisect_ort.remedies.release_search import describe_reference, last_patches
from bisect_ort.result import CostKind, History, Release
from bisect_ort.search import Answer
from bisect_ort.search.history import bad_stretch, survey
from bisect_ort.targets.target import Target

_STATUS: dict[Answer, Literal["good", "bad", "skipped"]] = {"same": "bad", "gone": "good", "other": "skipped"}
_LONGEST_NOTE = 100


def history_of_cost(
    sides: Sides, kind: CostKind, releases: Sequence[str], also: Sequence[str], start: Callable[[str], Target]
) -> History:
    """Tries the last patch of each minor release, the suspect's own, and those in `also`. `start` sets one up."""
    (reference, suspect), notes = sides.whole, {}

    def on_release(position: int) -> Answer:
        try:
            target = start(releases[position])
            with contextlib.closing(target.runner), contextlib.closing(Bench(sides.oracle)) as bench:
                pair = reference, replace(suspect, target=target)
                gap = bench.compare(kind, pair, lambda estimate: estimate.is_higher, fresh=kind != "slow-run")
        except BisectError as error:
            notes[position] = str(error)[:_LONGEST_NOTE]
            return "other"
        notes[position] = f"{gap.ratio:.2f}x"
        if gap.is_higher is None:
            notes[position] += ", too noisy to tell"
            return "other"
        return "same" if gap.is_higher else "gone"

    runtime = suspect.target.runtime
    own = [releases.index(runtime.release)] if runtime.release in releases else []
    sides.oracle.step("Timing releases")
    answers = survey({*last_patches(releases), *map(releases.index, also), *own}, on_release)
    tried = tuple(Release(releases[position], _STATUS[answer], notes[position]) for position, answer in answers.items())
    stretch = bad_stretch(answers, min(own, default=None))
    edges = (stretch.last_good, stretch.first_bad, stretch.fixed) if stretch else (None, None, None)
    last_good, first_bad, fixed_in = (None if position is None else releases[position] for position in edges)
    return History(runtime.package, describe_reference(sides.problem), tried, last_good, first_bad, fixed_in)
