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
from tests.models import X, chain, parse, save
from tests.planted import Fault, Planted, blamed, connected, diagnose_with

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


@pytest.mark.parametrize("is_external", [True, False])
@pytest.mark.parametrize("size", [3000, 30_000])
def test_a_fault_that_needs_a_weight_where_the_user_has_it(tmp_path, size, is_external):
    class MindsThePlace(Planted):
        def load(self, model, settings):
            stored = onnx.load(model, load_external_data=False).graph.initializer
            places = [tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in stored if tensor.dims == [size]]
            self.faults = [Fault((), "crash", "SIGSEGV")] if is_external in places else []
            return super().load(model, settings)

    model = parse("g (float[N] x) => (float[N] y) { a = Sin(x) b = Neg(a) c = Mul(b, w) d = Neg(c) y = Abs(d) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(size, np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, location="w.bin")
    with connected(Planted, MindsThePlace):
        diagnosis = diagnose(tmp_path / "m.onnx", {"x": np.ones(size, np.float32)}, quick=True, out=tmp_path / "out")
    assert blamed(diagnosis) == [["c"]]
    assert (tmp_path / "out" / diagnosis.findings[0].repro / "weights.bin").exists() == is_external


def test_a_symptom_that_no_cut_shows_narrows_nothing(tmp_path):
    model = parse(chain(40))
    model.producer_name = "theirs"
    fault = Fault((), "run-error", when=lambda model, feeds: model.producer_name == "theirs")
    diagnosis = diagnose_with(save(tmp_path, model), X, fault)
    assert (diagnosis.verdict, diagnosis.narrowed) == ("inconclusive", ())
    assert diagnosis.cost.probes < 25 and any("cut of all the nodes" in each for each in diagnosis.warnings)
