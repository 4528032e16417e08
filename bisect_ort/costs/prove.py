"""Nodes are blamed if they cost more by themselves, and the model loses most of its gap without them."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisect_ort.costs.bench import Bench
from bisect_ort.costs.gap import Estimate
from bisect_ort.costs.locate import Nominee
from bisect_ort.costs.sides import Part, Sides, together
from bisect_ort.targets.stopwatch import NotMeasured

_MOST_LEFT = 0.5


@dataclass(frozen=True)
class Culprits:
    """Nominees of one pattern, the worst first. `cut` holds them all, and cost what `alone` says."""

    members: Sequence[Nominee]
    cut: Part
    alone: Estimate


@dataclass(frozen=True)
class Proof:
    """Taking all the `culprits` out removes the `explained` share of the `gap`."""

    gap: Estimate
    culprits: Sequence[Culprits]
    explained: float
    leaves_no_gap: bool

    @property
    def members(self) -> list[Nominee]:
        return [member for each in self.culprits for member in each.members]


def prove(bench: Bench, sides: Sides, gap: Estimate, nominees: Sequence[Nominee]) -> Proof | None:
    bench.oracle.step("Proving")
    patterns: dict[object, list[Nominee]] = {}
    for nominee in sorted(nominees, key=lambda each: -each.extra):
        patterns.setdefault(nominee.pattern, []).append(nominee)
    shown = (_shown_alone(bench, sides, gap, members) for members in patterns.values())
    culprits = [each for each in shown if each]
    if not culprits:
        return None
    rest = sides.all_but(together([member.part for each in culprits for member in each.members]))
    if not (rest.original and rest.suspect):
        return Proof(gap, culprits, 1.0, True)
    # The rest gets the culprits' results as inputs. A node that is slow only in a cut would leave the gap here.
    most = _MOST_LEFT * gap.least_extra

    def answer(estimate: Estimate) -> bool | None:
        """It also waits to tell whether any gap is left."""
        is_within = estimate.is_within(most)
        return None if is_within and estimate.is_higher is None else is_within

    try:
        left = bench.compare(gap.kind, sides.cut(rest), answer)
    except NotMeasured:
        return None
    if not left.is_within(most):
        return None
    return Proof(gap, culprits, min(1 - left.extra / gap.extra, 1.0), left.is_higher is False)


def _shown_alone(bench: Bench, sides: Sides, gap: Estimate, members: Sequence[Nominee]) -> Culprits | None:
    """At the edge of a graph a node may get another kernel, so one that the profile shows may keep its neighbours."""
    bare = together([member.part for member in members])
    cuts = [bare, sides.with_neighbours(bare)] if members[0].timed else [bare]
    for cut in dict.fromkeys(cuts):
        try:
            alone = bench.compare(gap.kind, sides.cut(cut), lambda estimate: estimate.is_higher)
        except NotMeasured:
            continue
        # Neighbours that are slow themselves must not convict a node of a gap that the profile only seemed to show.
        claimed = sum(member.extra for member in members)
        if alone.is_higher and (cut is bare or claimed / 2 <= alone.extra <= 2 * claimed):
            return Culprits(members, cut, alone)
    return None
