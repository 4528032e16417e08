"""QNN's plugin, on the simulator of its HTP."""

import platform

import numpy as np
import pytest

from bisect_ort import diagnose
from bisect_ort.targets.checkup import examine
from tests.models import save
from tests.planted import blamed
from tests.targets.runtimes import interpreter, linux_only

pytestmark = [linux_only, pytest.mark.skipif(platform.machine() != "x86_64", reason="the simulator is for x86")]
QNN = "qnn@2.7.0"


@pytest.mark.parametrize(("include_pad", "nodes"), [(1, []), (0, [["pooled", "y"]])])
def test_it_needs_no_option(tmp_path, include_pad, nodes):
    """Either node is right by itself there."""
    interpreter(QNN)
    model = f"""g (float[1, 8, 16, 16] x) => (float[1, 8, 16, 16] y) {{ positive = Relu(x)
        pooled = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = {include_pad}> (positive)
        y = Tanh(pooled) }}"""
    feed = {"x": np.random.default_rng(0).normal(size=(1, 8, 16, 16)).astype(np.float32)}
    found = diagnose(save(tmp_path, model), feed, suspect=QNN, quick=True)
    assert (found.verdict, blamed(found), found.suspect.precision) == ("fault" if nodes else "agree", nodes, "float16")


def test_doctor_lists_it():
    checks = {check.provider: check for check in examine(None, interpreter(QNN), print).checks}
    assert checks["qnn"].works
    assert "computes float32 in: float16" in checks["qnn"].detail
