"""The protocol of `command@`, and what goes wrong with a program."""

import json
import sys
import zipfile

import numpy as np
import onnx
import psutil
import pytest

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.targets.programs.command import Command
from tests.models import parse, save
from tests.targets.programs.support import HERE, SQRT, X, culprits, repro_exit, target
from tests.targets.runtimes import evaluate, linux_only, saved


def odd(*arguments):
    return target("command", "odd_program.py", *arguments)


def test_a_failure_that_takes_the_users_values_names_the_node_and_the_input_file(tmp_path):
    np.savez(tmp_path / "bright.npz", **X)
    found = diagnose(save(tmp_path, SQRT), tmp_path / "bright.npz", suspect=odd("large"), out=tmp_path / "out")
    assert culprits(found) == [("run-error", "root")]
    assert found.findings[0].failure.message == "no kernel <b>for</b> a node of model.onnx"
    warnings = " ".join(found.warnings)
    assert "the input file is the likely cause: check the values of bright.npz" in warnings
    assert "keeps no state" in warnings
    assert "does not tell where each node ran" in warnings
    assert (found.findings[0].level, found.suspect.nodes_run) == (None, None)
    assert "<b>for" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert repro_exit(tmp_path / "out") == 1
    assert repro_exit(tmp_path / "out", sys.executable, HERE / "odd_program.py", "none") == 0
    assert repro_exit(tmp_path / "out", sys.executable, HERE / "odd_program.py", "broken") == 2


@linux_only
def test_a_crash_on_any_input_does_not_blame_the_input(tmp_path):
    found = diagnose(save(tmp_path, SQRT), X, suspect=odd("SIGSEGV"))
    assert culprits(found) == [("crash", "root")]
    assert "Trying generated input" in {probe.step for probe in found.probes}
    assert "goes away" not in " ".join(found.warnings)


def test_a_private_repro_has_the_programs_files_and_no_path(tmp_path):
    out = tmp_path / "out"
    diagnose(save(tmp_path, SQRT), X, suspect=odd("wrong"), out=out, quick=True, private=True)
    with zipfile.ZipFile(out / "repro-1-Sqrt.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
        assert not any(str(HERE).encode() in archive.read(name) for name in archive.namelist())
    folder = tmp_path / "unpacked" / "repro-1-Sqrt"
    assert json.loads((folder / "case" / "inputs.json").read_text())["outputs"] == ["y0"]
    assert "odd_program.py wrong case" in (folder / "issue.md").read_text()
    assert repro_exit(folder.parent, sys.executable, HERE / "odd_program.py", "wrong") == 1


def test_a_sequence_inside_the_model_is_left_out_of_the_trace(tmp_path):
    model = """g (float[2, 3] x) => (float[2, 3] y) { parts = SplitToSequence(x)
        whole = ConcatFromSequence<axis=0>(parts) a = Abs(whole) y = Sqrt(a) }"""
    assert culprits(diagnose(save(tmp_path, model), X, suspect=odd("wrong"), quick=True)) == [("wrong-result", "y")]


def test_arguments_reach_the_program_without_a_shell(start, tmp_path):
    words = f"$(touch {tmp_path}/made); C:\\dir #1"
    assert start(odd("none", f"'{words}'")).runtime.release == f"1 {words}"
    assert not (tmp_path / "made").exists()


def test_weights_in_files_of_the_users_reach_the_program(start, store, tmp_path):
    model, weights = parse("g (float[N] x) => (float[N] y) { y = Add(x, w) }"), np.arange(20_000, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    outputs, _ = evaluate(start(odd("none")), tmp_path / "model.onnx", {"x": store.put(weights)})
    assert outputs == {"y": store.put(weights * 2)}


def test_exit_code_3_is_a_failure_to_load(start, store):
    failure, _ = evaluate(start(odd("load")), saved(store, SQRT), {"x": store.put(X["x"])})
    assert (failure.kind, failure.logged) == ("load-error", ("a harmless error",))


def test_a_program_that_hangs_is_ended(start, store):
    failure, _ = evaluate(start(odd("hang"), timeout=1), saved(store, SQRT), {"x": store.put(X["x"])})
    assert failure.kind == "hang"
    running = (p for p in psutil.process_iter(["cmdline"]) if "hang" in (p.info["cmdline"] or ()))
    assert not psutil.wait_procs([p for p in running if str(store.folder) in p.info["cmdline"][-1]], 30)[1]


@pytest.mark.parametrize(
    ("suspect", "said"),
    [
        ("command", "Name the program too"),
        ("command@'python", "quote .* is not closed"),
        ("command@no-such-program", "no-such-program is no program"),
        (odd("broken"), "does not run a tiny model: no kernel"),
        (odd("unable"), "trouble of its own: no kernel"),
        (odd("silent"), "outputs can't be read: 'outputs.json' is missing"),
        pytest.param(odd("SIGKILL"), "no crash of the runtime", marks=linux_only),
        ("pplnn@--use-x86 --onnx-model mine.onnx", "Leave --onnx-model out"),
        (TargetSpec("trtexec", level="basic"), "takes no level"),
        (TargetSpec("trtexec", options={"precision": "half"}), "one of: float32"),
    ],
    ids=range(10),
)
def test_a_program_that_cannot_be_used_is_no_fault(tmp_path, suspect, said):
    with pytest.raises(BisectError, match=said):
        diagnose(save(tmp_path, SQRT), X, suspect=suspect)


def test_a_shape_of_other_numbers_than_integers_is_named(tmp_path):
    (tmp_path / "outputs.json").write_text('{"outputs": [{"name": "y", "shape": [1.0, 2]}]}')
    with pytest.raises(ValueError, match=r"shape of y must be a list of integers, and is \[1.0, 2\]"):
        Command.read_outputs({"outputs.json": tmp_path / "outputs.json"}, "")


def test_a_value_that_cannot_cross_is_no_fault(tmp_path):
    with pytest.raises(BisectError, match="y would have to pass"):
        diagnose(save(tmp_path, "g (float[2, 3] x) => (string[2, 3] y) { y = Cast<to=8>(x) }"), X, suspect=odd("none"))
