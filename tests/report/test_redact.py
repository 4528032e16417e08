"""What --private leaves of a result."""

import dataclasses
import typing
from dataclasses import replace

import numpy as np
import pytest

from bisect_ort import Diagnosis, redact
from bisect_ort.notes import Note, Quoted, Values
from bisect_ort.result import Token, Workaround
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.setup_code import in_python
from bisect_ort.targets.target import Settings
from bisect_ort.tensors.excerpt import Excerpt
from tests.models import X, chain, parse, save
from tests.planted import Fault, blamed, diagnose_with
from tests.report.examples import fault, node, with_finding
from tests.repro.faults import repro_of, tensors_of


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode(errors="replace")


def types_in(kind):
    if dataclasses.is_dataclass(kind):
        yield kind
    inner = typing.get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else typing.get_args(kind)
    for each in () if kind in (Excerpt, Token) else inner:
        yield from types_in(each)


def test_each_field_is_either_listed_or_known_to_be_left_out():
    ruled = redact._SENTENCES | redact._PATHS | redact._CODE | {"host", "source"}
    left_out = {
        f"{kind.__name__}.{field.name}"
        for kind in set(types_in(Diagnosis)) & redact._KEPT.keys()
        for field in dataclasses.fields(kind)
        if field.name not in {*redact._KEPT[kind].split(), *ruled}
    }
    assert set(types_in(Diagnosis)) - {*redact._KEPT, *redact._WHOLE} == {Excerpt, Token}
    tokens = {"Step.reference", "Step.suspect", "Step.margin", "Loop.text", "Text.reference", "Text.suspect"}
    assert left_out == {
        "Comparison.excerpt",
        "Difference.worst",
        "Difference.index",
        "Runtime.companions",
        "Diagnosis.private",
        *tokens,
    }


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ("gather.cc:69 idx=4111111111111111 must be within [-5,4]", "gather.cc:69 idx=# must be within [#,#]"),
        ("no key 'Ann Lee' in float16 at -1.5e-3", "no key # in float16 at #"),
        ("Name:'/encoder/layer.0/Add' failed in /home/ann/ort.so", "Name:'/encoder/layer.0/Add' failed in ort.so"),
        ("HRESULT 0x887A0005", "HRESULT 0x887A0005"),
    ],
)
def test_a_runtimes_message_keeps_its_words_and_the_models_names(message, left):
    diagnosis = fault()
    row = replace(diagnosis.nodes[0], node=replace(node(0), name="/encoder/layer.0/Add"))
    diagnosis = replace(diagnosis, nodes=(row,), failure=Failure("run-error", "run", message))
    assert redact.redact(diagnosis).failure.message == left


def test_only_a_note_keeps_its_numbers():
    note = Note("Run {run}: {message}, at {size}.", run=2, message=Quoted("bad 77"), size=Values("3.5"))
    assert redact.redact(replace(fault(), warnings=(note, "Run 2"))).warnings == ("Run 2: bad #, at #.", "Run #")


def test_the_host_and_the_folders_of_a_target_are_left_out():
    diagnosis = fault()
    places = {"library": "/home/ann/ort.so", "plugin": "/home/ann/ep.so", "companions": ("/home/ann/dnn.so",)}
    runtime = replace(
        diagnosis.suspect.runtime, host="ann@lab", command=("/home/ann/run", "--at=/home/ann/x"), **places
    )
    settings = Settings("all", {"cache_dir": "C:\\Users\\ann\\cache"}, {"custom_ops_library": "/home/ann/ops.so"})
    lines = in_python(runtime, settings, str).script("model.onnx")
    diagnosis = with_finding(diagnosis, workarounds=(Workaround("Do it", lines, "", (0,)),))
    private = redact.redact(replace(diagnosis, suspect=replace(diagnosis.suspect, runtime=runtime, settings=settings)))
    assert "ann" not in repr(private)
    assert (private.suspect.runtime.command, private.suspect.settings.options) == (
        ("run", "--at=x"),
        {"cache_dir": "cache"},
    )


def test_no_file_holds_a_value_from_a_message_or_the_folder_of_an_input(tmp_path):
    folder = tmp_path / "Acme Falcon"
    folder.mkdir()
    np.savez(folder / "feed.npz", **X)
    failing = Fault(("n2",), "run-error", r"idx=4111111111111111 in D:\Work\Acme Falcon\cache\kernels.bin")
    diagnosis = diagnose_with(save(folder, chain(4)), folder / "feed.npz", failing, private=True, out=tmp_path / "out")
    assert (blamed(diagnosis), diagnosis.failure.message) == ([["n2"]], "idx=# in kernels.bin")
    assert diagnosis.runs[0].source == "input file 1"
    assert not any(secret in everything_in(tmp_path / "out") for secret in ("Acme", "Falcon", "4111111111111111"))


@pytest.mark.parametrize("private", [False, True])
def test_what_was_learnt_into_an_attribute_is_left_out_and_a_setting_stays(tmp_path, private):
    model = parse("""g (float[N, 3] x) => (float[N, 3] y) {
        a = Elu<alpha = 0.75>(x) y = ai.onnx.ml.Scaler<offset = [73125.0], scale = [0.5]>(a) }""")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    faults = Fault(("a",), operand=np.float32(500)), Fault(("y",), operand=np.float32(500))
    diagnosis = diagnose_with(save(tmp_path, model), X, *faults, private=private, out=tmp_path / "out")
    assert diagnosis.findings[0].details[0].attributes == {"alpha": "0.75"}
    assert ("73125" in everything_in(tmp_path / "out")) != private


def test_the_keys_of_an_attention_are_data_and_no_sizes(tmp_path):
    shape = "float[1, 2, 16, 8]"
    model = parse(f"g ({shape} q, {shape} k, {shape} v) => ({shape} y) {{ y = Attention(q, k, v) }}", opset=23)
    feed = dict(zip("qkv", np.random.default_rng(0).normal(size=(3, 1, 2, 16, 8)).astype(np.float32), strict=True))
    _, repro = repro_of(tmp_path, model, feed, Fault(("Attention",)), private=True, quick=True)
    assert not any(np.isin(tensor, feed["k"]).any() for tensor in tensors_of(repro).values())


def test_pasted_lines_lose_each_folder_and_keep_a_list_of_shapes():
    options = {"cache": "/data/José", "timing": "/data/José/secret/timing", "shapes": "x:1x3"}
    diagnosis = fault()
    suspect = replace(diagnosis.suspect, settings=Settings("all", options))
    python = in_python(suspect.runtime, suspect.settings, str).script("model.onnx")
    workaround = replace(next(w for f in diagnosis.findings for w in f.workarounds), python=python)
    diagnosis = replace(
        diagnosis, suspect=suspect, findings=(replace(diagnosis.findings[0], workarounds=(workaround,)),)
    )
    left = redact.redact(diagnosis).findings[0].workarounds[0].python
    assert ("/data" in left, "secret" in left, "x:1x3" in left) == (False, False, True)


def test_the_typed_command_is_left_out():
    typed = ("model.onnx", "--suspect-host", "me@lab7", "--range", "x=3.5:7")
    assert redact.redact(replace(fault(), command=typed)).command == ()
