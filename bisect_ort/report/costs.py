"""The result of `speed` in sentences and bars. Each follows from stored facts."""

from collections.abc import Iterator

from bisect_ort.report import words
from bisect_ort.result import CostKind, Diagnosis, Finding, Gap, NodeTime, Speed

TITLES: dict[CostKind, str] = {"slow-run": "A run", "slow-load": "Loading", "memory": "Peak memory"}
_VERBS: dict[CostKind, str] = {"slow-run": "takes", "slow-load": "takes", "memory": "is"}
# For one node, and for several.
DEEDS = {
    "slow-run": ("is slower", "are slower"),
    "slow-load": ("is slower to load", "are slower to load"),
    "memory": ("takes more memory", "take more memory"),
}
_MOST_BARS = 30


def amount(kind: CostKind, value: float) -> str:
    if kind == "memory":
        return words.size(round(value))
    return f"{value:.2f} s" if value >= 0.9995 else f"{value * 1000:.3g} ms"


def ratio(gap: Gap) -> str:
    digits = 2 if gap.ratio < 10 else 0
    return f"{gap.ratio:.{digits}f}x ({gap.low:.{digits}f} to {gap.high:.{digits}f})"


def compared(gap: Gap) -> str:
    reference, suspect = amount(gap.kind, gap.reference), amount(gap.kind, gap.reference * gap.ratio)
    return f"{_VERBS[gap.kind]} {suspect} against {reference}, {ratio(gap)}"


def of_the_model(speed: Speed) -> Iterator[str]:
    """Beside a cost that is higher, the others go unsaid."""
    for gap in [gap for gap in speed.gaps if gap.higher is not False] or speed.gaps:
        yield f"{TITLES[gap.kind]} {compared(gap)}."
    if speed.suspect and speed.suspect.device_bytes:
        theirs = speed.reference and speed.reference.device_bytes
        against = f" against {words.size(theirs)}" if theirs else ""
        yield f"On the device, the peak is {words.size(speed.suspect.device_bytes)}{against}."


def headline(speed: Speed, suspect: str) -> str:
    """Where no nodes are blamed."""
    if any(gap.higher for gap in speed.gaps):
        return f"The model costs more {suspect}, but no nodes were proven to cause that."
    if speed.gaps and all(gap.higher is False for gap in speed.gaps):
        return f"Run time, load time and the memory of the process are no higher {suspect}."
    return f"Whether the model costs more {suspect} is open."


def places(finding: Finding) -> Iterator[str]:
    if finding.repeats:
        others = [node for repeat in finding.repeats for node in repeat]
        yield f"Such nodes cost more in {words.count(len(finding.repeats), 'other place')}: {words.names(others, 3)}."


def alone(finding: Finding) -> Iterator[str]:
    if finding.alone:
        them = "them all" if finding.repeats else "them" if len(finding.nodes) > 1 else "it"
        yield f"In a cut of {them}, {TITLES[finding.alone.kind].lower()} {compared(finding.alone)}."


def explained(speed: Speed) -> Iterator[str]:
    for gap in speed.gaps:
        if gap.explained is not None:
            cost = TITLES[gap.kind].lower()
            yield f"Without the nodes named, the model loses {gap.explained:.0%} of its gap in {cost}."


def next_step(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict == "agree":
        return "If the model is still slow, run again with the inputs and the settings that show it."
    if diagnosis.quick:
        return "Run again without `--quick` to look for a workaround."
    if any(finding.repro for finding in diagnosis.findings):
        return "No workaround was found. `bisect-ort versions` on a repro looks for a release without the cost."
    if diagnosis.findings:
        return "No workaround was found. Try another release, or leave these nodes as in the original."
    return "The report has each cost with its noise, and the time by node where both sides tell it."


def bars(speed: Speed) -> list[NodeTime]:
    """Those that take longest on either side, the widest gap first."""
    longest = sorted(speed.times, key=lambda each: -max(each.reference, each.suspect))[:_MOST_BARS]
    return sorted(longest, key=lambda each: each.reference - each.suspect)
