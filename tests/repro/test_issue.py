"""issue.md and the archive."""

import re
import zipfile

import numpy as np

from bisect_ort.repro import with_history, write_archive
from bisect_ort.result import History, Release
from tests.models import X, chain
from tests.planted import Fault
from tests.repro.faults import repro_of

FORM = [
    "Describe the issue",
    "To reproduce",
    "Urgency",
    "Platform",
    "OS Version",
    "ONNX Runtime Installation",
    "ONNX Runtime Version or Commit ID",
    "ONNX Runtime API",
    "Architecture",
    "Execution Provider",
    "Execution Provider Library Version",
]


def test_it_follows_the_form_and_takes_the_history_once(tmp_path):
    finding, repro = repro_of(tmp_path, chain(3), X, Fault(("Neg",)))
    text = (repro / "issue.md").read_text()
    assert text == finding.repro_facts.issue
    assert text.startswith("# Neg gives wrong results on Planted (planted 1.32.0)\n")
    assert re.findall(r"^### (.*)", text, re.M) == FORM
    assert "y0 = Neg (x0)" in text and "by up to 0.5" in text and (repro / "repro.py").read_text() in text

    releases = (
        Release("1.10", "good"),
        Release("1.11", "skipped", "no /home/ann/python | here"),
        Release("1.20", "bad"),
    )
    history = History("onnxruntime", "CPU 1.32", releases, "1.10", "1.20", None)
    entered = with_history(with_history(text, History("other", "CPU", (), None, None, None)), history)
    assert entered == with_history(text, history)
    assert "Last good: **1.10**. First bad: **1.20**.\n" in entered and r"`no python \| here`" in entered
    assert entered.index("First bad") < entered.index("### To reproduce")
    assert "First bad" in with_history("The user wrote their own text.", history)

    (repro / "issue.md").write_text(entered)
    with zipfile.ZipFile(write_archive(repro)) as archive:
        assert b"First bad" in archive.read(f"{repro.name}/issue.md")


def test_a_message_stays_text(tmp_path):
    message = '``` <img src=x> """ @someone'
    finding, repro = repro_of(tmp_path, chain(3), X, Fault(("Neg",), "run-error", message), quick=True)
    assert f"\n````\n{message}\n````\n" in finding.repro_facts.issue
    compile((repro / "repro.py").read_text(), "repro.py", "exec")


def test_no_archive_is_larger_than_github_takes(tmp_path, monkeypatch):
    monkeypatch.setattr("bisect_ort.repro.folder._LARGEST_ATTACHMENT", 20_000)
    inputs = {"x": np.random.RandomState(0).rand(4000, 3).astype(np.float32)}
    finding, repro = repro_of(tmp_path, chain(3), inputs, Fault(("Neg",)), quick=True)
    assert finding.repro_facts.archive is None and "25 MB" in finding.repro_facts.notes[0]
    assert not list(repro.parent.glob("*.zip"))


def test_it_shows_the_inputs_that_the_graph_leaves_open(tmp_path):
    model = "g (float[N, 3] x, int64[4] pads) => (float[?, ?] y) { y = Pad(x, pads) }"
    inputs = {"x": np.ones((4, 3), np.float32), "pads": np.array([0, -1, 0, 0])}
    finding, _ = repro_of(tmp_path, model, inputs, Fault(("Pad",), "run-error"), quick=True)
    assert "x0: float32[4, 3]\nx1: int64[4] = 0, -1, 0, 0\n" in finding.repro_facts.issue


def test_it_says_how_far_the_values_are_right(tmp_path):
    late = (np.arange(300) >= 256).astype(np.float32).reshape(100, 3)
    inputs = {"x": np.ones((100, 3), np.float32)}
    finding, _ = repro_of(tmp_path, chain(3), inputs, Fault(("Neg",), operand=late), quick=True)
    assert "Every value before flat index 256 (2^8) is right." in finding.repro_facts.issue
