"""Nothing of the user's is in a repro unless it says so."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bisect_ort.censor import without_paths
from bisect_ort.targets.target import Settings
from tests.models import parse
from tests.planted import Fault, diagnose_with
from tests.repro.faults import repro_of, tensors_of

X = np.random.RandomState(0).randn(5, 100).astype(np.float32)
W = np.random.RandomState(1).randn(100).astype(np.float32)
PLAIN = "g (float[5, 100] x) => (float[5, 100] y) {y = Neg(x)}"


def secret_model():
    model = parse("""secret_graph (float[secret_rows, 100] secret_x, bool secret_flag)
    => (float[secret_rows, 100] secret_y) {
        secret_y = If (secret_flag) <
            then_branch = secret_then () => (float[secret_rows, 100] secret_a) {secret_a = Mul(secret_x, secret_w)},
            else_branch = secret_else () => (float[secret_rows, 100] secret_b) {
                secret_c = Constant <value_float = 1.2345678> ()
                secret_b = Add(secret_x, secret_c)
            }>
    }""")
    model.graph.initializer.append(numpy_helper.from_array(W, "secret_w"))
    model.graph.initializer[0].doc_string = model.graph.node[0].doc_string = "/home/secret/train.py"
    model.graph.node[0].metadata_props.add(key="stack", value="secret")
    model.producer_name = model.doc_string = model.graph.input[0].doc_string = "secret"
    return model


def contents(repro):
    with zipfile.ZipFile(f"{repro}.zip") as archive:
        packed = [archive.read(name) for name in archive.namelist()]
    return b"".join([*packed, *(path.read_bytes() for path in repro.rglob("*") if path.is_file())])


@pytest.mark.parametrize("options", [{}, {"private": True}, {"private": True, "quick": True}])
def test_names_remarks_paths_and_values_are_gone(tmp_path, options):
    message = f"Load model from {tmp_path}/secret/m.onnx failed in C:\\Users\\secret\\ort.dll"
    settings = Settings("disable", {"cache_dir": "/home/secret/cache"}, {"dump": "D:\\secret files\\dump"})
    inputs = {"secret_x": X, "secret_flag": np.array(True)}
    finding, repro = repro_of(
        tmp_path, secret_model(), inputs, Fault(("If",), "run-error", message), settings, **options
    )
    everything = contents(repro)
    assert b"ort.dll" in everything and b"cache_dir" in everything
    for theirs in (
        b"secret",
        tmp_path.name.encode(),
        X[0, 0].tobytes(),
        W[0].tobytes(),
        np.float32(1.2345678).tobytes(),
    ):
        assert theirs not in everything
    assert finding.repro_facts.holds[0] == "The repro holds none of your weights or activations."


def needs_their_value(model, feeds):
    return any(X[3, 7] in values for values in feeds[-1].values())


def test_values_that_the_fault_needs_are_named(tmp_path):
    finding, repro = repro_of(tmp_path, PLAIN, {"x": X}, Fault(("Neg",), when=needs_their_value))
    kept = tensors_of(repro)["x0"]
    assert X[3, 7] in kept
    assert finding.repro_facts.holds[0].endswith(f"model or inputs: x0 (float32{list(kept.shape)}).")


@pytest.mark.parametrize("quick", [False, True])
def test_private_writes_no_repro_that_needs_their_values(tmp_path, quick):
    finding, _ = repro_of(tmp_path, PLAIN, {"x": X}, Fault(("Neg",), when=needs_their_value), private=True, quick=quick)
    assert finding.repro is None and "--private" in finding.notes[-1]
    assert not list((tmp_path / "out").glob("repro*"))


def test_names_that_the_fault_needs_stay_and_are_owned_up_to(tmp_path):
    onnx.save(parse(PLAIN), tmp_path / "m.onnx")
    (finding,) = diagnose_with(tmp_path / "m.onnx", {"x": X}, Fault(("y",)), out=tmp_path / "out").findings
    assert "and your names" in finding.repro_facts.holds[-1]
    (finding,) = diagnose_with(tmp_path / "m.onnx", {"x": X}, Fault(("y",)), out=tmp_path / "o", private=True).findings
    assert finding.repro is None


def test_what_was_learnt_into_attributes_counts_as_theirs(tmp_path):
    model = parse(
        "g (float[5, 100] x) => (float[5, 100] y) {y = ai.onnx.ml.Scaler <scale = [0.37], offset = [1.9]> (x)}"
    )
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    finding, _ = repro_of(tmp_path, model, {"x": X}, Fault(("Scaler",)))
    assert "the attribute scale of Scaler" in finding.repro_facts.holds[0]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("open /home/ann/models/a.onnx failed", "open a.onnx failed"),
        (r"at C:\Users\ann\ort.dll:12", "at ort.dll:12"),
        (r"at Z:\work\ann lee\cache\a.onnx", "at a.onnx"),
        ("in '/work/ann lee'", "in '.'"),
        (r"D:\Work\Acme Big Falcon\cache\kernels.bin: it failed", "kernels.bin: it failed"),
        ("../Falcon/cache/kernels.bin and cache/ann/b.bin", "kernels.bin and b.bin"),
        ("open /data/a.onnx failed for one in/out", "open a.onnx failed for one in/out"),
        ("either and/or 3/4", "either and/or 3/4"),
    ],
)
def test_paths_are_cut_to_their_last_part(text, left):
    assert without_paths(text, Path("/work/ann lee")) == left
