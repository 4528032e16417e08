"""A fix that works as a `Workaround`: its files, the lines to paste, and what it costs."""

from pathlib import Path
from typing import NamedTuple

from bisect_ort.graph.weights import save
from bisect_ort.method.proof import Proof
from bisect_ort.probe import LoadedModel
from bisect_ort.remedies.fixes import Fix
from bisect_ort.remedies.lines import Handover, copying, getting
from bisect_ort.remedies.timing import Timing, timed
from bisect_ort.result import Workaround


class Written(NamedTuple):
    fix: Fix
    workaround: Workaround
    timing: Timing


def written(
    proof: Proof, fix: Fix, cured: tuple[int, ...], cures_all: bool, out: Path | None, number: int, loaded: LoadedModel
) -> Written:
    """`number` tells this workaround's files from those of others."""
    oracle, suspect = proof.oracle, proof.healer.problem.suspect
    changed = fix.apply(proof.healer.problem).suspect
    handover = Handover(fix, changed, loaded, number)
    model, stages, files = handover.patched, handover.stages, handover.files
    for file, graph in files.items():
        assert out
        save(graph.proto, out / file, oracle.store)
    release = changed.runtime.release if fix.runner else None
    # Without code to paste, the summary names the flag.
    python = handover.python
    cpp = "" if stages else changed.runner.cpp_code(suspect.settings, fix.settings, handover.model)
    if python and files:
        python = f"# {copying(files)}\n{python}"
    if python and release:
        first = getting(changed.runtime.package, release)
        python, cpp = f"{first.python}\n{python}", f"{first.cpp}\n{cpp}"
    page, javascript = changed.runner.page_setup(fix.settings), ""
    if page:
        comment = f"// {copying([model])}\n" if model else ""
        javascript = comment + page.javascript(handover.model)
    if page and release:
        javascript = f"{getting(changed.runtime.package, release).javascript}\n{javascript}"
    timing = timed(proof, changed, cures_all)
    cost = timing.slowdown, timing.baseline
    workaround = Workaround(fix.summary, python, cpp, cured, model, *cost, release, stages, fix.condition, javascript)
    return Written(fix, workaround, timing)
