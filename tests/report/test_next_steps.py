"""What the summary says of the outputs, and the commands that it gives."""

import shlex
import sys

import numpy as np
import pytest

from bisect_ort.report import advice, commands, story
from bisect_ort.report.stored import load
from tests.models import X, chain, save
from tests.planted import Fault, diagnose_with, planted
from tests.user_files import cli


@pytest.mark.parametrize(
    ("head", "offset", "told"),
    [
        ("Softmax", [9, 0, 0], "The top class or token changes in 2 of 2 predictions."),
        ("Softmax", [0, 0, 9], "The top class or token stays the same."),
        ("Tanh", [9, 0, 0], None),
    ],
)
def test_the_top_class_is_told_only_of_an_output_that_has_one(tmp_path, head, offset, told):
    model = save(tmp_path, f"g (float[2, 3] x) => (float[2, 3] y) {{ a = Sin(x) y = {head}(a) }}")
    lead = story.of_verdict(diagnose_with(model, X, Fault(("a",), operand=np.float32(offset)))).lead[0]
    assert lead.endswith(told) if told else "top class" not in lead


def test_a_command_loses_a_flag_together_with_its_value():
    typed = ["m.onnx", "--out", "--quick", "--max-time=5", "--suspect", "cuda", "--quick"]
    assert commands.as_other(typed, "trace") == "bisect-ort trace m.onnx --suspect cuda"
    assert commands.again(typed, without=["--max-time"]) == "bisect-ort run m.onnx --out --quick --suspect cuda --quick"
    assert commands.again(()) == ""


@pytest.mark.skipif(sys.platform == "win32", reason="reads the command as a POSIX shell does")
def test_the_next_step_runs_when_it_is_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("it's $mine.npz", **X)
    save(tmp_path, chain(4))
    typed = ["run", "model.onnx", "--input", "it's $mine.npz", "--quick"]
    monkeypatch.setattr(sys, "argv", ["bisect-ort", *typed])
    with planted(Fault(("n2",))):
        cli(*typed)
        step = advice.next_step(load(tmp_path / "bisect-out"))
        assert shlex.split(step.command) == ["bisect-ort", *typed[:-1]]
        assert cli(*shlex.split(step.command)[1:])[0] == 1
