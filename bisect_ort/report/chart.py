"""The geometry of the charts of error along the graph and by step. Places are percentages, to fit any width."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bisect_ort.report import culprits, roles, strips
from bisect_ort.result import Deviation, Diagnosis, Loop, Row

_COLUMNS = 700
_MARKS = 120
_GAP = 4.5
_LOWEST, _HIGHEST = -9, 4
# From the top: a lane for mismatches and failures, the log scale, and a lane for no error at all.
_MISMATCH, _TOP, _BOTTOM, _ZERO = 5.0, 16.0, 87.0, 96.0
_LANES = {(True, False): "unequal", (False, True): "fails", (True, True): "≠ or fails"}


@dataclass(frozen=True)
class Position:
    x: float
    y: float


@dataclass(frozen=True)
class Point(Position):
    row: Row
    role: str = ""


@dataclass(frozen=True)
class Chart:
    """`own`, `accumulated` and the limits are SVG paths in a box of 100 by 100."""

    own: str
    own_wrong: str
    accumulated: str
    area: str
    own_limit: str
    accumulated_limit: str
    ticks: list[tuple[float, str]]
    marks: list[Point]
    points: list[tuple[int, float, float]]
    elsewhere: list[tuple[float, float]]
    nodes_a_column: int


def of(diagnosis: Diagnosis, marks: Mapping[int, str]) -> Chart | None:
    rows = diagnosis.nodes
    measures = [each for row in rows for each in (row.own, row.accumulated) if each]
    if not measures:
        return None
    proven = _proven_errors(diagnosis)
    failing = {node.id for finding in diagnosis.findings if finding.failure for node in finding.nodes}
    scale = _Scale([*measures, *proven.values()], bool(failing))
    xs = {row.node.id: round((position + 0.5) / len(rows) * 100, 3) for position, row in enumerate(rows)}
    step = math.ceil(len(rows) / _COLUMNS)
    columns = [rows[start : start + step] for start in range(0, len(rows), step)]

    def series(measure: Callable[[Row], Deviation | None]) -> list[tuple[Point, Deviation]]:
        measured = ([(row, found) for row in column if (found := measure(row))] for column in columns)
        worst = (min(each, key=lambda pair: (pair[1].agrees, scale.y(pair[1]))) for each in measured if each)
        return [(Point(xs[row.node.id], scale.y(found), row), found) for row, found in worst]

    own, accumulated = series(lambda row: row.own), series(lambda row: row.accumulated)

    def height(row: Row) -> float:
        known = _known(row, proven.get(row.node.id))
        return _MISMATCH if row.node.id in failing else min(map(scale.y, known), default=_ZERO)

    by_id = {row.node.id: row for row in rows}
    marked = [Point(xs[at], height(by_id[at]), by_id[at], role) for at, role in marks.items() if at in by_id][:_MARKS]
    stretches = _stretches([point for point, _ in accumulated], gap=max(_GAP * step / len(rows) * 100, 2))
    covered = {point.row.node.id for point in marked}
    elsewhere = [(at, at) for at, row in enumerate(rows) if roles.ran_elsewhere(diagnosis, row)]
    return Chart(
        own=_dots(point for point, found in own if found.agrees),
        own_wrong=_dots(point for point, found in own if not found.agrees and point.row.node.id not in covered),
        accumulated="".join(map(_line, stretches)),
        area="".join(f"{_line(stretch)}V{_ZERO}H{stretch[0].x}Z" for stretch in stretches),
        own_limit=scale.limits(own),
        accumulated_limit=scale.limits(accumulated),
        ticks=scale.ticks(),
        marks=marked,
        points=[(each.row.node.id, each.x, each.y) for each in [*marked, *(point for point, _ in own + accumulated)]],
        elsewhere=strips.spans(elsewhere, len(rows)),
        nodes_a_column=step,
    )


@dataclass(frozen=True)
class StepChart:
    """`other_tokens` are dots at the steps in which the sides pick differently.

    `steps` are the places and numbers on the axis, and `first_wrong` those of the first step that is wrong in any way.
    """

    errors: str
    limit: str
    other_tokens: str
    ticks: list[tuple[float, str]]
    steps: list[tuple[float, int]]
    first_wrong: tuple[Position, int] | None


def of_steps(loop: Loop) -> StepChart | None:
    measured = [(at, step.worst, step.same_token) for at, step in enumerate(loop.steps) if step.worst]
    if not measured:
        return None
    scale = _Scale([worst for _, worst, _ in measured], failures=False)
    points = [Position(round((at + 0.5) / len(loop.steps) * 100, 3), scale.y(worst)) for at, worst, _ in measured]
    limit = scale.limits([(point, worst) for point, (_, worst, _) in zip(points, measured, strict=True)])
    others = (point for point, (*_, same) in zip(points, measured, strict=True) if same is False)
    wrong = (
        (point, at + 1)
        for point, (at, worst, same) in zip(points, measured, strict=True)
        if same is False or not worst.agrees
    )
    return StepChart(_line(points), limit, _dots(others), scale.ticks(), _numbered(len(loop.steps)), next(wrong, None))


def _numbered(steps: int) -> list[tuple[float, int]]:
    """At round numbers, and so few that they fit a phone."""
    most = 12 if steps < 100 else 6
    strides = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    stride = next(stride for stride in strides if steps // stride <= most)
    return [(round((step - 0.5) / steps * 100, 3), step) for step in range(stride, steps + 1, stride)]


def _proven_errors(diagnosis: Diagnosis) -> dict[int, Deviation]:
    """By node id, the error of its finding's nodes when they ran by themselves."""
    errors: dict[int, Deviation] = {}
    for finding in diagnosis.findings:
        if error := culprits.proven_error(diagnosis, finding):
            errors |= {node.id: error for node in finding.nodes}
    return errors


def _known(row: Row, proven: Deviation | None) -> list[Deviation]:
    """The nearest measures of what a node itself did."""
    return [proven] if proven else [each for each in (row.own, row.accumulated) if each]


class _Scale:
    def __init__(self, measures: Sequence[Deviation], failures: bool) -> None:
        figures = [figure for each in measures for figure in (each.error, each.limit) if figure > 0]
        self._low = min(max(math.floor(math.log10(min(figures, default=1))), _LOWEST), -6)
        self._high = max(min(math.ceil(math.log10(max(figures, default=1))), _HIGHEST), 0)
        self._lane = _LANES.get((any(each.mismatch for each in measures), failures))
        self._top = _TOP if self._lane else _MISMATCH
        self._clipped = max(figures, default=1) > 10**_HIGHEST

    def y(self, deviation: Deviation) -> float:
        return _MISMATCH if deviation.mismatch else self._place(deviation.error)

    def ticks(self) -> list[tuple[float, str]]:
        ticks = [
            (self._place(10.0**power), f"1e{power}" if power else "1")
            for power in range(self._high // 2 * 2, self._low - 1, -2)
        ]
        if self._clipped:
            ticks[0] = ticks[0][0], f"≥{ticks[0][1]}"
        return [*([(_MISMATCH, self._lane)] if self._lane else []), *ticks, (_ZERO, "0")]

    def limits(self, series: Sequence[tuple[Position, Deviation]]) -> str:
        """A line that steps wherever the limit changes with the precision."""
        path, last = "", None
        for point, found in series:
            if found.limit > 0 and (y := self._place(found.limit)) != last:
                path, last = path + (f"H{point.x}V{y}" if path else f"M0 {y}"), y
        return path and f"{path}H100"

    def _place(self, error: float) -> float:
        if error <= 0:
            return _ZERO
        height = (min(max(math.log10(error), self._low), self._high) - self._low) / (self._high - self._low)
        return round(_BOTTOM - height * (_BOTTOM - self._top), 2)


def _dots(points: Iterable[Position]) -> str:
    return "".join(f"M{point.x} {point.y}h.001" for point in points)


def _stretches(points: Sequence[Point], gap: float) -> list[list[Point]]:
    """The line breaks over many nodes that were not measured, such as a branch that was never taken."""
    stretches: list[list[Point]] = []
    for point in points:
        if not stretches or point.x - stretches[-1][-1].x > gap:
            stretches.append([])
        stretches[-1].append(point)
    return stretches


def _line(points: Sequence[Position]) -> str:
    return _dots(points[:1]) + "".join(f"L{point.x} {point.y}" for point in points[1:])
