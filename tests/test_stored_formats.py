"""What a release wrote opens in every later one. A folder of stored/ is one format version, and is never changed."""

import json
import shutil
from pathlib import Path

import pytest

from bisect_ort import diagnose
from bisect_ort.recording import read_recording
from bisect_ort.recording.hook.bisect_ort_files import FORMAT
from bisect_ort.report.stored import load, to_json
from bisect_ort.result import SCHEMA
from tests.targets.runtimes import interpreter, linux_only
from tests.user_files import cli

STORED = Path(__file__).with_name("stored")


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_the_current_formats_are_among_them():
    assert SCHEMA in {json.loads(path.read_bytes())["schema"] for path in STORED.glob("*/report.json")}
    assert FORMAT in {json.loads(path.read_bytes())["format"] for path in STORED.glob("*/recording/*/recording.json")}


@pytest.mark.parametrize("path", sorted(STORED.glob("*/report*.json")), ids=lambda path: path.name)
def test_a_report_opens_whole_and_is_drawn(tmp_path, path):
    stored = json.loads(path.read_bytes())
    assert holds(json.loads(to_json(load(path))), stored)
    shutil.copy(path, tmp_path / "report.json")
    assert cli("report", str(tmp_path))[0] == 0
    finding = stored["findings"][0]
    told = finding.get("module") or finding["workarounds"][0]["summary"]
    assert told in (tmp_path / "report.html").read_text("utf-8")


def test_a_recording_that_an_editor_saved_with_a_byte_order_mark(tmp_path):
    manifest = shutil.copytree(STORED / "2/recording/session-1", tmp_path / "copy") / "recording.json"
    before = read_recording(manifest.parent)
    manifest.write_text(manifest.read_text("utf-8"), "utf-8-sig")
    assert read_recording(manifest.parent) == before


@linux_only
@pytest.mark.parametrize("version", sorted(STORED.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize(("folder", "suspect"), [("repro", "cpu@1.24.4"), ("recording", None)])
def test_a_folder_still_shows_its_fault(version, folder, suspect):
    interpreter("cpu@1.24.4")
    (finding,) = diagnose(version / folder, suspect=suspect, quick=True).findings
    assert [node.op_type for node in finding.nodes] == ["Pad", "MaxPool"]
