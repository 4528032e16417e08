"""A fix that works as a `Workaround`: its files, the lines to paste, and what it costs."""

from pathlib import Path
from typing import Literal

from bisect_ort.graph.weights import save
from bisect_ort.method.prove import Proof
from bisect_ort.probe import Deployment, Session
from bisect_ort.remedies.fixes import Fix
from bisect_ort.result import Workaround

_TIMED_RUNS = 3


def written(
    proof: Proof, fix: Fix, cured: tuple[int, ...], cures_all: bool, out: Path | None, number: int, name: str
) -> Workaround:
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
    slowdown, baseline = _slowdown(proof, changed, cures_all)
    return Workaround(
        fix.summary, python, cpp, cured, model, slowdown, baseline, release, tuple(stages), fix.condition, javascript
    )


def _slowdown(
    proof: Proof, changed: Deployment, cures_all: bool
) -> tuple[float | None, Literal["suspect", "reference"]]:
    """The reference is the baseline where the suspect fails."""
    oracle, problem = proof.parts.oracle, proof.parts.problem

    runs = proof.parts.traced.problem.runs

    def seconds(deployment: Deployment) -> float | None:
        outcome = oracle.run(deployment, Session(dict.fromkeys(range(_TIMED_RUNS), runs[max(runs)])))
        return None if outcome.failure else outcome.seconds

    # The tensors between stages go through files here, which takes longer than in the user's program.
    if not problem.suspect.runner.capabilities.timing or changed.stages or oracle.alone:
        return None, "suspect"
    baseline: Literal["suspect", "reference"] = "suspect"
    before = None if oracle.observe(problem).suspect.failure else seconds(problem.suspect)
    if before is None:
        baseline, before = "reference", seconds(problem.reference)
    after = seconds(changed) if cures_all or baseline == "suspect" else None
    return after / before if after and before else None, baseline
