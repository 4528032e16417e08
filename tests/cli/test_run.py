"""Exit codes, the output folder and the ways a run is cut short."""

import json
import signal
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from tests.models import X, chain, save
from tests.planted import Fault, planted
from tests.targets.runtimes import linux_only
from tests.user_files import cli, write
from tests.user_files import save as save_as

RUN = ("run", "model.onnx", "--input", "x.npz", "--quick")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, chain(40))
    np.savez("x.npz", **X)


def report():
    return json.loads(Path("bisect-out/report.json").read_bytes())


def test_agreement_on_the_real_runtime_states_what_ran(own_scratch):
    code, output = cli(*RUN, "--suspect", "CpuExecutionProvider")
    assert (code, report()["verdict"], report()["schema"]) == (0, "agree", 1), output
    assert Path(report()["suspect"]["runtime"]["library"]).is_file()
    assert report()["suspect"]["nodes_run"] == 40
    assert not list(own_scratch.iterdir())


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (("--suspect", "abacus"), "Unknown provider 'abacus'"),
        (("--suspect", "qnn"), "has no QNN provider"),
        (("--suspect-python", "nowhere/python"), "Can't start"),
        (("--suspect-option", "fast"), "KEY=VALUE"),
        (("--max-memory", "lots"), "no size"),
        (("--out", "model.onnx/results"), "Can't write to"),
        (("--out", "a" * 300), "Can't write to"),
        (("--out", "bisect-out/" + "a" * 300), "Can't write to"),
        (("--scratch", "model.onnx"), "--scratch"),
    ],
)
def test_bad_flags_exit_2(words, told, own_scratch):
    code, output = cli(*RUN, *words)
    assert (code, told in output, Path("bisect-out").exists()) == (2, True, False), output
    assert not [child for child in psutil.Process().children() if str(own_scratch) in " ".join(child.cmdline())]


@pytest.mark.parametrize("command", [(), ("run",), ("report",), ("record",)])
def test_help_shows_no_type_beside_a_flag_without_a_value(command):
    code, output = cli(*command, "--help")
    assert (code, "Show this message" in output, "<bool>" in output) == (0, True, False), output


def test_an_internal_error_is_never_a_fault(monkeypatch):
    monkeypatch.setattr("bisect_ort.api.context.assemble", lambda *arguments: 1 / 0)
    with planted():
        code, output = cli(*RUN)
    assert (code, "bug in bisect-ort" in output) == (4, True)


def test_trace_prints_each_node():
    with planted(Fault(("n7",))):
        code, output = cli("trace", "model.onnx", "--input", "x.npz")
    assert (code, all(f"n{index} " in output for index in range(1, 40))) == (1, True)
    with planted():
        assert cli("trace", "model.onnx", "--input", "x.npz")[0] == 0
    with planted(Fault(("n7",), "run-error")):
        code, output = cli("trace", "model.onnx", "--input", "x.npz")
    assert (code, "stops at n7" in output) == (2, True)
    assert not Path("bisect-out").exists()


def test_a_new_result_replaces_only_what_we_wrote():
    write("bisect-out/report.html", "my own page")
    write("bisect-out/notes.txt", "my notes")
    with planted(Fault(("n7",))):
        assert cli(*RUN)[0] == 1
    repro = Path("bisect-out", report()["findings"][0]["repro"])
    write(repro / "issue.md", "my edit")
    with planted():
        assert cli(*RUN)[0] == 0
    assert [path.name for path in repro.iterdir()] == ["issue.md"]
    kept = ("bisect-out/report.kept-1.html", "bisect-out/notes.txt", repro / "issue.md")
    assert [Path(path).read_text() for path in kept] == ["my own page", "my notes", "my edit"]


def test_a_repro_that_is_run_again_is_not_replaced():
    with planted(Fault(("n7",))):
        cli(*RUN)
    repro = Path("bisect-out", report()["findings"][0]["repro"])
    with planted():
        assert cli("run", str(repro), "--out", "bisect-out")[0] == 2
        assert cli("run", str(repro))[0] == 0
    assert (report()["verdict"], Path("bisect-out-2/report.json").is_file()) == ("fault", True)


@pytest.mark.parametrize(
    "words",
    [("--input", "x={}/input_0.pb"), ("--expected", "{}/output_0.pb"), ("--expected", "n7={}/output_0.pb")],
    ids=" ".join,
)
def test_a_file_of_the_earlier_result_that_is_given_stays(words):
    with planted(Fault(("n7",))):
        cli(*RUN)
    repro = Path("bisect-out", report()["findings"][0]["repro"])
    model = onnx.load(repro / "model.onnx")
    names = {"x": model.graph.input[0].name, "n7": model.graph.output[0].name}
    name, equals, file = words[1].format(repro / "test_data_set_0").rpartition("=")
    again = ("run", save_as(model, "cut.onnx"), words[0], names.get(name, "") + equals + file, "--quick")
    with planted():
        code, output = cli(*again, "--out", "bisect-out")
        assert (code, "Name another --out" in output) == (2, True), output
        cli(*again)
    assert (Path(file).is_file(), Path("bisect-out-2/report.json").is_file()) == (True, True)


def test_a_file_where_a_folder_must_go_is_kept_and_named_even_when_quiet(caplog):
    write("bisect-out/repro-1-Tanh", "mine")
    with planted(Fault(("n7",))):
        code, output = cli(*RUN, "--quiet")
    assert (code, "is now repro-1-Tanh.kept-1" in caplog.text) == (1, True), output
    assert Path("bisect-out/repro-1-Tanh.kept-1").read_text() == "mine"


@linux_only
@pytest.mark.parametrize("command", ["run", "versions"])
@pytest.mark.parametrize("target", ["link", "nowhere"])
def test_a_link_to_no_folder_is_refused_as_out(target, command):
    Path("link").symlink_to(target)
    code, output = cli(command, "model.onnx", "--out", "link")
    assert (code, "Can't write to link" in output) == (2, True), output


@linux_only
def test_a_name_that_no_file_can_have_is_bad_input():
    code, output = cli("run", "a" * 300)
    cause = "does not exist" if sys.version_info >= (3, 14) else "File name too long"
    assert (code, f"{cause}. Check the path" in output) == (2, True), output


def stopping(stop):
    """A crash at n37, and `stop` once the search is down to a quarter of the nodes."""

    def when(model, feeds):
        if len(model.graph.node) < 10:
            stop()
        return True

    return Fault(("n37",), "crash", when=when)


def test_ctrl_c_reports_what_is_known_and_the_same_command_goes_on(own_scratch):
    with planted(stopping(lambda: signal.raise_signal(signal.SIGINT))):
        code, output = cli(*RUN)
    assert (code, "Run again to the end." in output, "--max-time" in output) == (130, True, False)
    stopped = report()
    assert (stopped["verdict"], stopped["interrupted"]) == ("inconclusive", True)
    assert [node["name"] for node in stopped["narrowed"]] == [*(f"n{index}" for index in range(31, 40)), "y"]
    with planted(stopping(lambda: None)):
        assert cli(*RUN)[0] == 1
        resumed = report()["cost"]["probes"]
        assert not list(own_scratch.iterdir())
        assert cli(*RUN)[0] == 1
    # The untouched model and a trivial one run again, to see that the earlier answers still hold.
    assert report()["cost"]["probes"] == resumed + stopped["cost"]["probes"] - 2


@pytest.mark.parametrize("change", ["timeout", "environment", "runtime"])
def test_answers_from_before_a_change_are_not_repeated(change, monkeypatch):
    with planted(stopping(lambda: signal.raise_signal(signal.SIGINT))):
        cli(*RUN)
    if change == "environment":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with planted() if change == "runtime" else planted(stopping(lambda: None)):
        flags = ["--timeout", "999"] if change == "timeout" else []
        assert cli(*RUN, *flags)[0] == (change != "runtime")
        after_the_change = report()["cost"]["probes"]
        cli(*RUN, *flags)
    assert report()["cost"]["probes"] == after_the_change


def test_a_changed_input_reuses_no_probe():
    with planted(stopping(lambda: signal.raise_signal(signal.SIGINT))):
        cli(*RUN)
    np.savez("x.npz", x=X["x"] / 2)
    with planted():
        assert cli(*RUN)[0] == 0


def test_max_time_ends_inconclusive():
    with planted(stopping(lambda: time.sleep(2.1))):
        code, output = cli(*RUN, "--max-time", "2")
    assert (code, report()["verdict"], "time ran out" in output) == (4, "inconclusive", True)
    assert "without `--max-time`" in output


@pytest.mark.parametrize("command", ["run", "speed", "trace", "versions"])
def test_ctrl_c_before_there_is_a_result_says_so(command, monkeypatch):
    monkeypatch.setattr("bisect_ort.api.context.connect", lambda *_: signal.raise_signal(signal.SIGINT))
    assert cli(command, RUN[1]) == (130, "Interrupted.")
