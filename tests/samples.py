"""The models of samples/, which meet real bugs in pinned releases."""

import contextlib
import runpy
from pathlib import Path

from tests.targets.runtimes import interpreter


def sample(name, folder):
    """Builds the sample in `folder`. Returns its model, its input, and its two targets as keywords."""
    with contextlib.chdir(folder):
        words = runpy.run_path(str(Path(__file__).parents[1] / "samples" / f"{name}.py"))["__doc__"].split()
    targets = {side: words[words.index(f"--{side}") + 1] for side in ("reference", "suspect")}
    for target in targets.values():
        interpreter(target)
    return folder / f"{name}.onnx", folder / f"{name}.npz", targets
