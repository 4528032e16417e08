"""Two emulated x86 processors: with AVX2 and no VNNI sums of 8-bit products saturate, and with SSE they don't."""

import platform
import shutil
import sys

import numpy as np
import onnx
import pytest

from bisect_ort import TargetSpec, diagnose
from tests.models import parse, save
from tests.planted import blamed
from tests.support import needs
from tests.targets.runtimes import linux_only


def emulated(folder, processor):
    needs(shutil.which("qemu-x86_64"), "needs qemu-user")
    python = folder / processor
    # A kernel that is forced on numpy would be the host's.
    python.write_text(
        f'#!/bin/sh\nunset OPENBLAS_CORETYPE\nexec qemu-x86_64 -cpu {processor} "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    return TargetSpec("cpu", python=python)


@linux_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs this Python in an x86 emulator")
def test_saturation_is_named_as_the_cause(tmp_path):
    random = np.random.default_rng(0)
    model = parse("g (uint8[4, 64] x) => (float[4, 16] y) { sums = MatMulInteger(x, w)  y = Cast <to = 1> (sums) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.integers(-127, 128, (64, 16), np.int8), "w"))
    feed = {"x": random.integers(0, 256, (4, 64), np.uint8)}
    sides = {"reference": emulated(tmp_path, "Nehalem"), "suspect": emulated(tmp_path, "Haswell")}
    found = diagnose(save(tmp_path, model), feed, quick=True, **sides)
    assert blamed(found) == [["sums"]]
    assert "the suspect's processor, on which sums of 8-bit products saturate" in found.findings[0].notes[0]
