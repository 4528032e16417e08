"""Programs that work out a model's shapes, for providers that refuse a tensor without one."""

import importlib.util
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import onnx

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.prepare import prepare
from bisect_ort.graph.weights import move_to_store
from bisect_ort.probe import Oracle, OutOfTime, Problem
from bisect_ort.targets.children import ProcessTree
from bisect_ort.targets.process import WORKER_ENVIRON

_SECONDS, _POLL_SECONDS = 600, 0.05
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
    with (store.folder / "tools.log").open("ab") as log:
        tree = ProcessTree(command, stdout=log, stderr=log, cwd=store.folder, env={**os.environ, **WORKER_ENVIRON})
    deadline = time.monotonic() + _SECONDS
    try:
        while tree.root.poll() is None and time.monotonic() < deadline:
            if oracle.expired.wait(_POLL_SECONDS):
                raise OutOfTime
    finally:
        tree.kill()
    if tree.root.returncode != 0 or not result.exists():
        raise ToolFailed
    return prepare(move_to_store(onnx.load(result), {}, store), None, inline=False)[0]
