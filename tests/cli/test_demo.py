"""The demo and the samples meet real bugs in pinned releases, which the first run installs."""

import json
import platform
import runpy
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.user_files import cli, write

SAMPLES = {
    "wrong_kernel": ("wrong-result", {"Cap"}),
    "fusion": ("wrong-result", {"Pad", "MaxPool"}),
    "failure_in_if": ("run-error", {"Max_Kept"}),
    "run_history": ("stateful", {"InstanceNorm", "BatchNorm"}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(folder):
    facts = json.loads(Path(folder, "report.json").read_bytes())
    return [(finding["kind"], {node["name"] for node in finding["nodes"]}) for finding in facts["findings"]]


def test_the_demo_finds_its_fault():
    code, output = cli("demo", "--out", "shown")
    assert code == 0, output
    assert "$ bisect-ort run shown" in output
    assert "boxes yes scores yes masks no" in output
    assert report("shown") == [("wrong-result", {"Mask_Smooth"})]


def test_the_demo_overwrites_no_model_of_the_users():
    write("detector.onnx", "mine")
    code, output = cli("demo", "--out", ".")
    assert (code, Path("detector.onnx").read_text()) == (2, "mine")
    assert "is not the demo's" in output


@pytest.mark.parametrize("name", SAMPLES)
def test_each_samples_own_command_finds_its_fault(name):
    needs(platform.machine() in ("x86_64", "AMD64") or name != "wrong_kernel", "this bug is known on x86-64 only")
    needs(sys.version_info < (3, 14) or name != "failure_in_if", "this release has no wheel for this Python")
    text = runpy.run_path(str(Path(__file__).parents[2] / "samples" / f"{name}.py"))["__doc__"]
    code, output = cli(*text.partition("bisect-ort ")[2].split(), "--quick")
    assert code == 1, output
    assert report("bisect-out") == [SAMPLES[name]]
