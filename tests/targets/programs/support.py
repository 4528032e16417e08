"""What the tests of programs share."""

import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
POOLING = ROOT / "benchmarks" / "corpus" / "cases" / "a01"
SQRT = "g (float[N, 3] x) => (float[N, 3] y) { a = Abs(x) root = Sqrt(a) y = Neg(root) }"
X = {"x": np.array([[4, -9, 400], [16, 25, -36]], np.float32)}


def target(kind, script, *arguments, python=sys.executable):
    return " ".join([f'{kind}@"{python}" "{HERE / script}"', *arguments])


def culprits(diagnosis):
    return [(finding.kind, node.name) for finding in diagnosis.findings if finding.heals for node in finding.nodes]


def repro_exit(folder, *arguments):
    [script] = folder.glob("repro-*/repro.py")
    return subprocess.run([sys.executable, script, *arguments], capture_output=True).returncode
