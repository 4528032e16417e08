"""A fix in the form that the user gets: its files, and the Python lines that load them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bisect_ort.graph.graph import Graph
from bisect_ort.probe import Deployment, LoadedModel, Problem
from bisect_ort.remedies.fixes import Fix
from bisect_ort.targets.installs.releases import requirement
from bisect_ort.targets.pasted import named_unlike
from bisect_ort.targets.pasted_runner import Lines, PastedRunner
from bisect_ort.tensors.store import Store


@dataclass(frozen=True)
class Handover:
    """`changed` is the suspect with the `fix`. `number` tells its files from those of other workarounds."""

    fix: Fix
    changed: Deployment
    loaded: LoadedModel
    number: int

    @property
    def patched(self) -> str | None:
        return self._named(f"patched-{self.number}.onnx") if self.fix.patches else None

    @property
    def model(self) -> str:
        return self.patched or self.loaded.name

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(self._named(f"stage-{self.number}-{at + 1}.onnx") for at in range(len(self.changed.stages)))

    @property
    def files(self) -> dict[str, Graph]:
        if self.patched:
            return {self.patched: self.changed.graph}
        return {file: stage.graph for file, stage in zip(self.stages, self.changed.stages, strict=True)}

    @property
    def python(self) -> str:
        """Empty for a program or a browser."""
        setup = self.changed.runner.setup_code(self.fix.settings)
        if setup is None:
            return ""
        if self.stages:
            return setup.in_stages(dict(zip(self.stages, self.changed.stages, strict=True)), self.changed.graph.outputs)
        return setup.script(self.model)

    def _named(self, file: str) -> str:
        return named_unlike(file, self.loaded.name)


def as_pasted(fix: Fix, loaded: LoadedModel, whole: Graph, store: Store, problem: Problem) -> Problem:
    """With the fix's lines for a suspect. The `problem` has the `whole` model, or that with some findings healed."""
    problem = fix.apply(problem)
    handover = Handover(fix, problem.suspect, loaded, 0)
    files: dict[str, Graph | Path] = dict(handover.files)
    if not files and problem.suspect.graph is whole:
        # A model in text has no file that a runtime loads, and then the lines must fail.
        files[loaded.name] = loaded.file or store.folder / "missing.onnx"
    lines = Lines(handover.python, handover.model, files, problem.suspect.graph.outputs)
    return problem.with_suspect(runner=PastedRunner(problem.suspect.runner, lines, store), stages=())


class Comments(NamedTuple):
    python: str
    cpp: str
    javascript: str


def copying(files: Iterable[str]) -> str:
    """For a comment above lines that load files of ours."""
    return f"Copy {', '.join(files)} here from the folder of the report."


def getting(package: str, release: str) -> Comments:
    """How to get another release."""
    return Comments(
        f"# pip install {requirement(package, release)}",
        f"// Ship the libraries of ONNX Runtime {release}.",
        f"// npm install {package}@{release}",
    )
