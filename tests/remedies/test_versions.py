import json
import zipfile

import pytest

from tests.samples import sample
from tests.user_files import cli

# The fusion came with 1.20 and was mended in 1.32. Each of these has a wheel for Python 3.11 and 3.12.
RELEASES = ["1.19.2", "1.20.0", "1.20.1", "1.24.4", "1.32.0"]


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bisect_ort.api.versions_job.list_releases", lambda provider: ["1.1.99", *RELEASES])
    model, inputs, targets = sample("fusion", tmp_path)
    return [str(model), "--input", str(inputs), "--reference", targets["reference"]]


def edges(folder):
    history = json.loads((folder / "versions.json").read_bytes())
    return history["last_good"], history["first_bad"], history["fixed_in"]


def test_from_a_good_suspect_to_the_edges_and_a_release_to_ship(tmp_path, words):
    code, output = cli("versions", *words, "--suspect", "cpu@1.32.0")
    out = tmp_path / "bisect-out"
    assert (code, edges(out)) == (0, ("1.19.2", "1.20.0", "1.32.0")), output
    report = json.loads((out / "report.json").read_bytes())
    assert report["history"]["releases"][0]["status"] == "skipped"
    assert "1.32.0" in report["history"]["reference"]
    assert "Use release 1.32.0" in [each["summary"] for each in report["findings"][0]["workarounds"]]


def test_the_history_of_a_repro_enters_its_issue_and_report(tmp_path, words):
    assert cli("run", *words, "--suspect", "cpu@1.24.4", "--quick")[0] == 1
    out = tmp_path / "bisect-out"
    repro = next(path for path in out.glob("repro-*") if path.is_dir())
    code, output = cli("versions", str(repro), *words[-2:], "--suspect", "cpu@1.24.4", "--good", "1.19")
    assert (code, edges(out)) == (0, ("1.19.2", "1.20.0", "1.32.0")), output
    assert "1.19.2" in (repro / "issue.md").read_text("utf-8")
    archive = zipfile.ZipFile(next(out.glob("*.zip")))
    assert any(name.endswith("repro.py") for name in archive.namelist())
    assert json.loads((out / "report.json").read_bytes())["model"]["name"] == "fusion.onnx"


def test_a_release_that_does_not_exist(words):
    code, output = cli("versions", *words, "--suspect", "cpu@1.32.0", "--bad", "1.77")
    assert (code, "There is no release 1.77" in output) == (2, True)
