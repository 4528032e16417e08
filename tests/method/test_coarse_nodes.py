"""A MatMulNBits that may compute in int8, on an input with an outlier, as language models have."""

import numpy as np
import pytest
from onnx import numpy_helper

from bisect_ort import diagnose
from tests.models import parse, save
from tests.planted import Fault, blamed, diagnose_with
from tests.targets.runtimes import linux_only, webgpu


@pytest.fixture
def case(tmp_path):
    model = parse("""g (float[8, 64] x) => (float[8, 16] y) {
        y = com.microsoft.MatMulNBits <K = 64, N = 16, bits = 4, block_size = 32, accuracy_level = 4> (x, b, s) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    random = np.random.default_rng(0)
    weights, x = random.integers(0, 256, (16, 2, 16), np.uint8), random.normal(size=(8, 64)).astype(np.float32)
    # Its weights are zero, and it takes up the range of its block.
    weights[:, 0, 0], x[:, 0] = 0x88, 100
    stored = {"b": weights, "s": np.full(32, 0.5, np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in stored.items())
    return save(tmp_path, model), {"x": x}


@linux_only
def test_a_side_that_is_more_exact_than_the_reference_is_not_blamed(case):
    webgpu("1.32.0")
    found = diagnose(*case, suspect="webgpu@1.32.0", quick=True)
    assert found.outputs[0].difference.error > 0.1
    assert (found.verdict, [node.name for node in found.sources]) == ("noise", ["y"])


def test_a_fault_in_such_a_node_still_is(case):
    assert blamed(diagnose_with(*case, Fault(("y",), op="Mul", operand=np.float32(3)))) == [["y"]]
