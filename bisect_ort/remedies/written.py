"""A fix that works as a `Workaround`: its files, the lines to paste, and what it costs."""

from pathlib import Path
from typing import NamedTuple

from bisect_ort.graph.weights import save
from bisect_ort.method.prove import Proof
from bisect_ort.remedies.fixes import Fix
from bisect_ort.remedies.timing import Timing, timed
from bisect_ort.result import Workaround


class Written(NamedTuple):
    fix: Fix
    workaround: Workaround
    timing: Timing


def written(
    proof: Proof, fix: Fix, cured: tuple[int, ...], cures_all: bool, out: Path | None, number: int, name: str
) -> Written:
    """`name` is that of the user's model file, and `number` tells this workaround's files from those of others."""
    oracle, suspect = proof.parts.oracle, proof.parts.problem.suspect
    changed = fix.apply(proof.parts.problem).suspect
    stages = {f"stage-{number}-{at + 1}.onnx": stage for at, stage in enumerate(changed.stages)}
    model = f"patched-{number}.onnx" if fix.patches else None
    files = {model: changed.graph} if model else {file: stage.graph for file, stage in stages.items()}
    for file, graph in files.items():
        assert out
        save(graph.proto, out / file, oracle.store)
    release = changed.runtime.release if fix.runner else None
    # Without code to paste, the summary names the flag.
    setup, python = changed.runner.setup_code(fix.settings), ""
    cpp = "" if stages else changed.runner.cpp_code(suspect.settings, fix.settings, model or name)
    if setup and stages:
        python = setup.in_stages(stages, changed.graph.outputs)
    elif setup:
        python = setup.script(model or name)
    if python and files:
        python = f"# Copy {', '.join(files)} here from the folder of the report.\n{python}"
    if python and release:
        python = f"# pip install {changed.runtime.package}=={release}\n{python}"
        cpp = f"// Ship the libraries of ONNX Runtime {release}.\n{cpp}"
    page, javascript = changed.runner.page_setup(fix.settings), ""
    if page:
        javascript = f"// Copy {model} here from the folder of the report.\n" * bool(model) + page.javascript(
            model or name
        )
    if page and release:
        javascript = f"// npm install {changed.runtime.package}@{release}\n{javascript}"
    timing = timed(proof, changed, cures_all)
    cost = timing.slowdown, timing.baseline
    workaround = Workaround(
        fix.summary, python, cpp, cured, model, *cost, release, tuple(stages), fix.condition, javascript
    )
    return Written(fix, workaround, timing)
