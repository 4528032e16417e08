"""Which nodes may account for a gap: by the profiles, or else by bisection. Nothing here blames a node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisect_ort.costs.bench import Bench, Pair
from bisect_ort.costs.gap import HIGHER_FROM, Estimate
from bisect_ort.costs.profiles import Timed
from bisect_ort.costs.sides import REFERENCE, SUSPECT, Part, Sides, together
from bisect_ort.result import CostKind
from bisect_ort.targets.stopwatch import NotMeasured
from bisect_ort.targets.trial import INPUT, trial_model

# Shares of the gap: so much is to be covered, and a stretch of the model with less is not searched.
# Times add up over many nodes, while a peak is mostly the work of a few.
_COVERED = 0.8
_WORTH_SEARCHING: dict[CostKind, float] = {"slow-run": 0.03, "slow-load": 0.03, "memory": 0.25}
_MOST_INSEPARABLE = 8
_BUDGET_OF_BISECTING, _BUDGET_OF_CONFIRMING = 0.6, 0.8


@dataclass(frozen=True)
class Nominee:
    """Of its `part`, the `nodes` are named. Nominees of one `pattern` are told as one finding."""

    part: Part
    nodes: frozenset[str]
    extra: float
    pattern: object
    timed: Timed | None = None


def by_profile(sides: Sides, profile: Sequence[Timed]) -> list[Nominee]:
    """A heavy node that costs the same on both sides is none."""
    slower = []
    for timed in profile:
        if timed.extra > 0 and timed.seconds(SUSPECT) >= HIGHER_FROM * timed.seconds(REFERENCE):
            kernels = [frozenset((ran.operator, ran.kernel.type) for ran in side) for side in timed.kernels]
            pattern = _operators(sides, timed.nodes), *kernels
            slower.append(Nominee(timed.part, timed.nodes, timed.extra, pattern, timed))
    twins = {_likeness(sides, nominee) for nominee in _leading(slower, sum(timed.extra for timed in profile))}
    return [nominee for nominee in slower if _likeness(sides, nominee) in twins]


def by_bisection(bench: Bench, sides: Sides, gap: Estimate) -> list[Nominee]:
    """Halves each stretch of the model whose cut costs more, the worst first."""
    kind, parts, least = gap.kind, sides.parts(), _WORTH_SEARCHING[gap.kind] * gap.extra
    overhead = _of_any_model(bench, sides, kind)

    def extra_of(stretch: list[Part]) -> float:
        try:
            return bench.glance(kind, _for(kind, sides.cut(together(stretch)))).extra - overhead
        except NotMeasured:
            return 0

    pending, found = [(gap.extra - overhead, parts)] if parts else [], []
    while pending and bench.spent < _BUDGET_OF_BISECTING:
        pending.sort(key=lambda entry: entry[0])
        extra, stretch = pending.pop()
        middle = len(stretch) // 2
        halves = [(extra_of(half), half) for half in (stretch[:middle], stretch[middle:])] if middle else []
        is_inseparable = len(stretch) <= _MOST_INSEPARABLE and sum(extra for extra, _ in halves) < extra / 2
        if is_inseparable:
            found.append(together(stretch))
        else:
            pending += [(extra, half) for extra, half in halves if extra >= least]
    return _confirmed(bench, sides, gap, found, overhead)


def _confirmed(bench: Bench, sides: Sides, gap: Estimate, parts: Sequence[Part], overhead: float) -> list[Nominee]:
    """One round may have been chance."""
    nominees = []
    for part in parts:
        if bench.spent >= _BUDGET_OF_CONFIRMING:
            break
        alone = bench.compare(gap.kind, _for(gap.kind, sides.cut(part)), lambda each: each.low > 1 or None)
        if alone.ratio >= HIGHER_FROM and alone.least_extra > overhead:
            nominees.append(Nominee(part, part.original, alone.extra - overhead, _operators(sides, part.original)))
    return _leading(nominees, gap.extra)


def _leading(nominees: Sequence[Nominee], gap: float) -> list[Nominee]:
    """The fewest that cover most of the gap, and any that weigh half as much as one of those."""
    leading: list[Nominee] = []
    for nominee in sorted(nominees, key=lambda each: -each.extra):
        if not leading or sum(each.extra for each in leading) < _COVERED * gap:
            leading.append(nominee)
    return [nominee for nominee in nominees if nominee.extra >= leading[-1].extra / 2]


def _of_any_model(bench: Bench, sides: Sides, kind: CostKind) -> float:
    """What the suspect costs more even for a tiny model. No node is to blame for that."""
    store = bench.oracle.store
    reference, suspect = (
        replace(s, file=trial_model(store.folder), feeds=[{"x": store.put(INPUT)}]) for s in sides.whole
    )
    try:
        # The first load in a process costs more than those of the cuts.
        glances = [bench.glance(kind, (reference, suspect)) for _ in range(2)]
    except NotMeasured:
        return 0
    return max(glances[-1].extra, 0)


def _for(kind: CostKind, pair: Pair) -> Pair:
    """A load is timed without a run."""
    return (replace(pair[0], feeds=()), replace(pair[1], feeds=())) if kind == "slow-load" else pair


def _operators(sides: Sides, nodes: frozenset[str]) -> tuple[str, ...]:
    graph = sides.graphs[REFERENCE]
    return tuple(graph.nodes[name].op_type for name in graph.ordered(nodes))


def _likeness(sides: Sides, nominee: Nominee) -> object:
    """Equal for layers that repeat: the same kernels, attributes and sizes."""
    graph, traced = sides.graphs[REFERENCE], sides.traced[REFERENCE]
    layout = []
    for name in graph.ordered(nominee.nodes):
        layout += [attribute.SerializeToString() for attribute in graph.nodes[name].attribute]
        layout += [repr(traced.typed(value)).encode() for value in graph.reads[name]]
    return nominee.pattern, tuple(layout)
