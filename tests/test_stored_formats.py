"""What a release wrote opens in every later one. A folder of stored/ is of one release, and is never changed.

Its files are as the tool wrote them, but for the machine's paths. In the report of `speed`, the CPU's arena stands for
the memory of a device.
"""

import dataclasses
import html
import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from bisect_ort import Diagnosis, diagnose
from bisect_ort.costs.repro import cost_of_repro
from bisect_ort.recording import read_recording
from bisect_ort.recording.hook.bisect_ort_files import FORMAT
from bisect_ort.report.stored import load, to_json
from bisect_ort.report.terminal import summary
from bisect_ort.result import SCHEMA
from tests.targets.runtimes import interpreter, linux_only
from tests.user_files import cli

STORED = Path(__file__).with_name("stored")
REPORTS = sorted(STORED.glob("*/report*.json"))
# These came with 0.2.0 or before, and no stored report gives them a value. The list may only shrink.
WITHOUT_A_VALUE = {
    "Dataset": "held_back",
    "Detail": "source branches",
    "Deviation": "units",
    "Diagnosis": "schema judge first_divergence first_divergence_note first_nonfinite sources amplifiers leeway "
    "harmless narrowed rate",
    "Difference": "units",
    "Excerpt": "item",
    "Failure": "missing_operator out_of_memory stopped",
    "Finding": "run earlier_runs iterations repeats unsteady followers flaws",
    "History": "notes",
    "Leeway": "kind name",
    "Loop": "builds_up text",
    "Loss": "kinds",
    "Nonfinite": "node overflow",
    "Plane": "close_up",
    "Rate": "shown tried repeats confidence",
    "ReproFacts": "notes",
    "Row": "cleared",
    "Runtime": "command host",
    "Scope": "name op_type index body",
    "Settings": "config disabled_optimizers environ",
    "Workaround": "stages",
}


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_the_current_formats_are_among_them():
    assert SCHEMA in {json.loads(path.read_bytes())["schema"] for path in STORED.glob("*/report.json")}
    assert FORMAT in {json.loads(path.read_bytes())["format"] for path in STORED.glob("*/recording/*/recording.json")}


def fields_set_in(value):
    """Each with its type, if it has another value than its default."""
    if isinstance(value, tuple):
        for item in value:
            yield from fields_set_in(item)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            inner = getattr(value, field.name)
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if inner != default:
                yield type(value).__name__, field.name
            yield from fields_set_in(inner)


def test_a_new_field_has_a_value_in_some_report():
    types = msgspec.json.schema(Diagnosis)["$defs"]
    every = {(kind, name) for kind in types for name in types[kind]["properties"]}
    shown = {each for path in REPORTS for each in fields_set_in(load(path))}
    assert every - shown == {(kind, name) for kind, names in WITHOUT_A_VALUE.items() for name in names.split()}


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_report_opens_whole_and_is_drawn(tmp_path, path):
    stored = json.loads(path.read_bytes())
    assert holds(json.loads(to_json(load(path))), stored)
    shutil.copy(path, tmp_path / "report.json")
    assert cli("report", str(tmp_path))[0] == 0
    page = html.unescape(re.sub("<.*?>", "", (tmp_path / "report.html").read_text("utf-8")))
    told = [stored["model"]["name"], stored["reason"], *(fix["summary"] for fix in stored.get("workarounds", ())[:1])]
    for finding in stored["findings"]:
        told += [finding.get("module") or finding["nodes"][0]["name"], *(w["summary"] for w in finding["workarounds"])]
    assert [text for text in told if text not in page] == []
    assert summary(load(path), tmp_path).plain.startswith(stored["verdict"].capitalize())


def test_a_recording_brings_the_files_that_its_options_name():
    (file,) = read_recording(STORED / "3/recording").suspect.config.values()
    assert Path(file).read_text() == '{"target": "cpu"}\n'


def test_a_repro_of_speed_tells_its_cost_and_runs():
    assert cost_of_repro(STORED / "3/repro-of-speed") == "slow-run"
    assert diagnose(STORED / "3/repro-of-speed", suspect="cpu", quick=True).verdict == "agree"


def test_a_recording_that_an_editor_saved_with_a_byte_order_mark(tmp_path):
    manifest = shutil.copytree(STORED / "2/recording/session-1", tmp_path / "copy") / "recording.json"
    before = read_recording(manifest.parent)
    manifest.write_text(manifest.read_text("utf-8"), "utf-8-sig")
    assert read_recording(manifest.parent) == before


@linux_only
@pytest.mark.parametrize(
    "folder",
    sorted([*STORED.glob("*/repro"), *STORED.glob("*/recording")]),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_a_folder_still_shows_its_fault(folder):
    interpreter("cpu@1.24.4")
    (finding,) = diagnose(folder, suspect="cpu@1.24.4" if folder.name == "repro" else None, quick=True).findings
    assert [node.op_type for node in finding.nodes] == ["Pad", "MaxPool"]
