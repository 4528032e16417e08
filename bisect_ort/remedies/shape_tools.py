"""Programs that work out a model's shapes, for providers that refuse a tensor without one."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import onnx

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.prepare import prepare
from bisect_ort.graph.weights import move_to_store
from bisect_ort.probe import Oracle, Problem
from bisect_ort.targets.process import WORKER_ENVIRON

_SECONDS = 600
_INFERENCE = "ONNX Runtime's symbolic shape inference"


class ToolFailed(Exception):
    pass


def shape_tools(problem: Problem, oracle: Oracle) -> Iterator[tuple[str, Callable[[Graph], Graph]]]:
    """The script comes with every onnxruntime package and needs none of it, so it runs in our own interpreter."""
    packages = (Path(target.runtime.library).parent.parent for target in (problem.reference, problem.suspect))
    script = next(filter(Path.is_file, (package / "tools" / "symbolic_shape_infer.py" for package in packages)), None)
    if script is None:
        return

    @cache
    def infer(graph: Graph) -> Graph:
        return _through(oracle, graph, lambda old, new: [script, "--input", old, "--output", new, "--auto_merge"])

    @cache
    def simplify_and_infer(graph: Graph) -> Graph:
        return infer(_through(oracle, graph, lambda old, new: ["-m", "onnxsim", old, new]))

    yield _INFERENCE, infer
    if importlib.util.find_spec("onnxsim"):
        yield f"onnxsim and {_INFERENCE}", simplify_and_infer


def _through(oracle: Oracle, graph: Graph, arguments: Callable[[Path, Path], Sequence[str | Path]]) -> Graph:
    store = oracle.store
    result = store.folder / "rewritten.onnx"
    result.unlink(missing_ok=True)
    command = [sys.executable, "-P", *arguments(oracle.file_of(Graph(graph.proto)), result)]
    try:
        with (store.folder / "tools.log").open("ab") as log:
            environ = {**os.environ, **WORKER_ENVIRON}
            subprocess.run(command, stdout=log, stderr=log, cwd=store.folder, env=environ, timeout=_SECONDS, check=True)
        return prepare(move_to_store(onnx.load(result), {}, store), None, inline=False)[0]
    except (subprocess.SubprocessError, FileNotFoundError) as error:
        raise ToolFailed from error
