"""With --private, nothing that a job prints, raises or writes holds a secret. Each has a control that does."""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

from bisect_ort import BisectError, diagnose
from bisect_ort.recording import record_command
from tests.planted import Fault, diagnose_with, planted
from tests.user_files import cli, parse, save, write

CARD = 4111111111111111
GATHER = parse("g (int64[1] ids) => (float[1] y) <float[3] table = {1, 2, 3}> { y = Gather(table, ids) }")
GATHER.graph.node[0].name = "/embed/Gather"
NEG = "g (float[2] x) => (float[2] y) { [neg] y = Neg(x) }"
BOTH_WAYS = pytest.mark.parametrize("private", [False, True])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Acme Falcon").mkdir()


def run(*words, private, command="run"):
    """The exit code, and all that was printed and written."""
    code, printed = cli(command, *words, "--out", "out", *["--private"] * private)
    files = (path for path in Path("out").rglob("*") if path.is_file())
    return code, printed + "".join(path.read_text("utf-8", "replace") for path in files)


def record(script):
    record_command(
        [sys.executable, write("infer.py", f"import numpy as np, onnxruntime as ort\n{script}")], Path("rec"), 9
    )


@BOTH_WAYS
@pytest.mark.parametrize("command", ["run", "versions"])
def test_an_error_keeps_its_node_and_advice_and_loses_the_value(monkeypatch, command, private):
    monkeypatch.setattr("bisect_ort.api.versions_job.list_releases", lambda provider: ["1.32.0"])
    np.savez("feed.npz", ids=[CARD])
    code, shown = run(save(GATHER), "--input", "feed.npz", "--suspect", "cpu", private=private, command=command)
    assert (code, str(CARD) in shown) == (2, not private)
    assert "at /embed/Gather (Gather)" in shown and "check the values and shapes of --input or --shape" in shown


@BOTH_WAYS
def test_from_python_not_even_the_traceback_has_it(private):
    def judge(reference, suspect):
        raise ValueError(f"too far from {suspect['y'][0]:.0f}")

    jobs = [
        (GATHER, {"ids": np.int64([CARD])}, {}, CARD, 'reference="none" finds'),
        (NEG, {"x": np.float32([73125, 1])}, {"judge": judge}, 73125, "Mend it, and run again."),
    ]
    for model, feed, options, secret, advice in jobs:
        with pytest.raises(BisectError, match=advice) as raised:
            diagnose(save(model), feed, suspect="cpu", private=private, **options)
        assert (str(secret) in "".join(traceback.format_exception(raised.value))) != private


@BOTH_WAYS
@pytest.mark.parametrize(
    ("content", "secret", "advice"),
    [
        ('{"ids": [73125.5]}', "73125", "Convert them to int64"),
        ('{"ids": ["Mustermann"]}', "Mustermann", "the model takes ids"),
        ('{"ids": [1 73125]}', "73125", "line 1, column 12"),
    ],
)
def test_a_refused_input_is_not_quoted(no_workers, content, secret, advice, private):
    code, shown = run(save(GATHER), "--input", write("Acme Falcon/jane_doe.json", content), private=private)
    assert (code, secret in shown, "jane_doe" in shown, advice in shown) == (2, not private, not private, True), shown
    assert not (private and "Acme" in shown)


@BOTH_WAYS
def test_a_pipelines_table_and_page(private):
    save(GATHER)
    record(f'for n in (1, {CARD}): ort.InferenceSession("model.onnx").run(None, {{"ids": np.int64([n])}})')
    code, shown = run("rec", "--quick", private=private)
    assert (code, str(CARD) in shown) == (2, not private)
    assert "check the values and shapes" in Path("out/report.html").read_text("utf-8")


@BOTH_WAYS
def test_a_string_that_is_printed_bare(private):
    np.savez("feed.npz", text=["Erika Mustermann", "山田"])
    model = save("g (string[2] text) => (string[2] y) { [copy] y = Identity(text) }")
    with planted(Fault(("copy",), "run-error", "unknown label erika Mustermann or 山田")):
        code, shown = run(model, "--input", "feed.npz", "--quick", private=private)
    assert (code, "unknown label" in shown) == (1, True)
    assert [word in shown for word in ("erika", "Mustermann", "山")] == [not private] * 3


@BOTH_WAYS
def test_samples_are_numbered(private):
    for name, value in [("jane_doe", 0), ("john_roe", 2)]:
        np.savez(f"Acme Falcon/{name}.npz", x=np.float32([value, 1]))
    write("Acme Falcon/richard miles.txt", "")
    fault = Fault(("neg",), when=lambda model, feeds: any(np.any(value == 2) for value in feeds[-1].values()))
    with planted(fault):
        code, shown = run(save(NEG), "--dataset", "Acme Falcon", "--quick", private=private)
    assert (code, [word in shown for word in ("jane_doe", "john_roe", "richard")]) == (1, [not private] * 3)
    assert ("The worst is sample 2." in shown) == private


@BOTH_WAYS
@pytest.mark.parametrize(
    ("kind", "value", "secret"), [("float", np.float32(73125), "73125"), ("int64", np.int64(42), "42")]
)
@pytest.mark.parametrize("zero", ["reference", "suspect"])
def test_a_gap_from_zero_is_no_value(zero, kind, value, secret, private):
    model = save(f"g ({kind}[1] x) => ({kind}[1] y) {{ [copy] y = Identity(x) }}")
    given, fault = (value - value, Fault(("copy",), operand=value))
    if zero == "suspect":
        given, fault = value, Fault(("copy",), op="Mul", operand=given)
    diagnose_with(model, np.array([given], value.dtype), fault, private=private, out="out")
    numbers = []
    json.loads(Path("out/report.json").read_bytes(), parse_float=lambda text: numbers.append(float(text)))
    assert (float(secret) in numbers) != private
    assert not (private and "up to 0" in cli("report", "out")[1] + Path("out/report.html").read_text("utf-8"))


def test_a_new_result_replaces_a_pipelines_and_no_file_of_the_users():
    def folders():
        return sorted(path.name for path in Path("out").iterdir() if path.is_dir())

    save(NEG)
    record('for n in range(3): ort.InferenceSession("model.onnx").run(None, {"x": np.float32([n, 1])})')
    with planted(Fault(("neg",))):
        assert run("rec", "--quick", private=False)[0] == 1
        assert run("out/session-1/repro-1-Neg", private=False)[0] == 2

        # A session that can't be examined this time must not show its earlier result.
        write("rec/session-3/model/model.onnx", "")
        assert (run("rec", "--quick", private=True)[0], folders()) == (1, ["session-1", "session-2"])

        write("out/session-2/mine.txt", "mine")
        write("out/session-2/report.html", "edited")
        assert run("rec/session-1", "--quick", private=True)[0] == 1
    assert folders() == ["session-2"]
    assert sorted(path.read_text() for path in Path("out/session-2").iterdir()) == ["edited", "mine"]


def test_versions_adds_no_private_history_to_a_result_that_shows_values():
    with planted(Fault(("neg",))):
        assert run(save(NEG), "--quick", private=False)[0] == 1
        code, shown = run("out/repro-1-Neg", private=True, command="versions")
    assert (code, "Name another --out" in shown) == (2, True)


def test_a_bug_of_ours_tells_its_place_and_not_its_message(monkeypatch):
    def fail(*arguments):
        raise KeyError(CARD)

    monkeypatch.setattr("bisect_ort.api.run_job.run", fail)
    monkeypatch.setattr(sys, "argv", ["bisect-ort", "run", "model.onnx", "--private"])
    code, shown = run(save(NEG), private=True)
    assert (code, str(CARD) in shown, 'File "run.py"' in shown, "KeyError" in shown) == (4, False, True, True), shown


@BOTH_WAYS
def test_the_gap_to_an_expected_output_is_no_value(no_workers, private):
    np.savez("feed.npz", x=np.float32([37, 0]))
    code, shown = run(save(NEG), "--input", "feed.npz", "--expected", write("y.json", "[0, 0]"), private=private)
    assert ("both miss the expected outputs" in shown, "up to 37" in shown) == (True, not private), code
