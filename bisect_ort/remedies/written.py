"""A fix that works as a `Workaround`: its files, the lines to paste, and what it costs."""

from pathlib import Path
from typing import NamedTuple

from bisect_ort.graph.weights import save
from bisect_ort.method.proof import Proof
from bisect_ort.probe import LoadedModel
from bisect_ort.remedies.fixes import Fix
from bisect_ort.remedies.lines import Handover
from bisect_ort.remedies.timing import Timing, timed
from bisect_ort.result import Workaround
from bisect_ort.targets.installs.releases import requirement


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
        python = f"# Copy {', '.join(files)} here from the folder of the report.\n{python}"
    if python and release:
        python = f"# pip install {requirement(changed.runtime.package, release)}\n{python}"
        cpp = f"// Ship the libraries of ONNX Runtime {release}.\n{cpp}"
    page, javascript = changed.runner.page_setup(fix.settings), ""
    if page:
        copying = f"// Copy {model} here from the folder of the report.\n" if model else ""
        javascript = copying + page.javascript(handover.model)
    if page and release:
        javascript = f"// npm install {changed.runtime.package}@{release}\n{javascript}"
    timing = timed(proof, changed, cures_all)
    cost = timing.slowdown, timing.baseline
    workaround = Workaround(fix.summary, python, cpp, cured, model, *cost, release, stages, fix.condition, javascript)
    return Written(fix, workaround, timing)
