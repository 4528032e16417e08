"""Weights are found wherever a model can hold them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bisect_ort import diagnose
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.read import read_model
from bisect_ort.graph.weights import move_to_store, self_contained
from bisect_ort.tensors.store import Store
from tests.models import parse

TEXT = """g (float[N] x, bool c) => (float[N] y) <float[1] top = {0}> { a = Add(x, top) b = local.Weigh(a) y = If(c) <
    then_branch = t () => (float[N] p) <float[1] inner = {0}> { p = Mul(b, inner) },
    else_branch = f () => (float[N] q) { q = Constant<value = float[1] {0}>() }> }
    <domain: "local", opset_import: ["": 18]>
    Weigh (p) => (r) { w = Constant<value = float[1] {0}>() r = Mul(p, w) }"""


def saved_with_external_data(folder, size):
    model = parse(TEXT)
    tensors = Contents(model).tensors
    for number, tensor in enumerate(tensors):
        tensor.CopyFrom(numpy_helper.from_array(np.full(size, number + 1, np.float32), tensor.name))
    assert len(tensors) == 4
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", convert_attribute=True)
    return folder / "m.onnx"


@pytest.mark.parametrize("size", [300, 30_000])
def test_external_data_goes_through_the_store_and_back(tmp_path, size):
    file, store = read_model(saved_with_external_data(tmp_path / "net", size)), Store(tmp_path)
    assert len(Contents(file.proto).external()) == 4
    whole = Contents(self_contained(move_to_store(file.proto, file.weights, store), store))
    assert [numpy_helper.to_array(tensor).sum() for tensor in whole.tensors] == [size, 2 * size, 3 * size, 4 * size]


def test_a_model_with_external_data_in_a_function_is_examined(tmp_path, no_workers):
    path = saved_with_external_data(tmp_path / "net", 300)
    assert diagnose(path, {"x": np.ones(300, np.float32), "c": np.array(True)}, quick=True).verdict == "agree"
