"""The run time of the model that `--convert` hands over, beside the original's on the same target."""

import contextlib
from dataclasses import replace
from pathlib import Path

from bisect_ort.costs.bench import Bench, Subject
from bisect_ort.costs.gap import Estimate
from bisect_ort.errors import BisectError
from bisect_ort.method.events import Confirmed
from bisect_ort.method.loops import unrolled
from bisect_ort.probe import Oracle, OutOfTime
from bisect_ort.result import Diagnosis


def with_run_time(diagnosis: Diagnosis, oracle: Oracle, confirmed: Confirmed, out: Path) -> Diagnosis:
    """Its file is in `out`."""
    if not (diagnosis.rewrite and diagnosis.rewrite.converted and diagnosis.workarounds):
        return diagnosis
    fix = diagnosis.workarounds[0]
    gap = _timed(oracle, confirmed, out / str(fix.model))
    if gap is None:
        told = "Its run time was not measured."
    elif gap.low > 1:
        told = "It is slower than the original here. `bisect-ort speed --suspect-model` names the nodes."
    elif gap.high > 1:
        told = "Whether it is faster or slower than the original is within the noise."
    else:
        told = ""
    slowdown = gap.ratio if gap else None
    fix = replace(fix, slowdown=slowdown, baseline="original", condition=f"{fix.condition} {told}".strip())
    findings = tuple(replace(finding, workarounds=(fix, *finding.workarounds[1:])) for finding in diagnosis.findings)
    return replace(diagnosis, findings=findings, workarounds=(fix, *diagnosis.workarounds[1:]))


def _timed(oracle: Oracle, confirmed: Confirmed, file: Path) -> Estimate | None:
    suspect = confirmed.problem.suspect
    if not suspect.runner.capabilities.pasting:
        return None
    # Nothing that happens here may lose the model.
    with contextlib.suppress(BisectError, OutOfTime, KeyboardInterrupt), contextlib.closing(Bench(oracle)) as bench:
        oracle.step("Timing")
        feeds = list(unrolled(oracle, confirmed.problem, [min(confirmed.problem.runs)]).runs.values())
        original = Subject(suspect, confirmed.loaded.file or oracle.file_of(confirmed.problem.graph), feeds)
        return bench.compare("slow-run", (original, replace(original, file=file)), lambda estimate: True)
    return None
