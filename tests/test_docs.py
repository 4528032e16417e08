"""The manual's commands and examples work, and its links lead somewhere."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import typer.main

from bisect_ort import Diagnosis
from bisect_ort.cli.main import app
from tests.samples import sample
from tests.support import needs
from tests.targets.runtimes import linux_only

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = (line.removeprefix("$ ") for _, text in blocks(page) for line in text.splitlines())
    return [shlex.split(part, comments=True) for line in lines for part in line.split(" && ") if "bisect-ort " in part]


def printed_by(command, folder):
    program, *words = command
    start = {"python": [sys.executable], "bisect-ort": [sys.executable, "-m", "bisect_ort"]}[program]
    done = subprocess.run([*start, *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode in ((0,) if program == "python" else (0, 1)), done.stderr
    return done.stdout


def assert_shown(text, printed):
    # Which workaround comes first depends on measured run times.
    shown = {line for line in text.splitlines() if not line.startswith(("Try ", "Model "))}
    assert shown <= set(printed.splitlines()), printed


@linux_only
@pytest.mark.parametrize("name", ["walkthrough.md", "python.md", "loops.md"])
def test_a_page_runs_from_top_to_bottom_and_prints_what_it_shows(tmp_path, name):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    sample("fusion", tmp_path)
    printed = ""
    for language, text in blocks(ROOT / "docs" / name):
        if language == "text":
            assert_shown(text, printed)
            continue
        calls = "".join(f"\n{test}()" for test in re.findall(r"def (test_\w+)", text))
        printed = printed_by(shlex.split(text) if language == "sh" else ["python", "-c", text + calls], tmp_path)


@linux_only
def test_the_demo_prints_what_the_readme_shows(tmp_path):
    (shown,) = [text for language, text in blocks(ROOT / "README.md") if language == "text"]
    assert_shown(shown, printed_by(["bisect-ort", "demo"], tmp_path))


@linux_only
def test_the_example_for_pytorch_prints_what_it_shows(tmp_path):
    needs(importlib.util.find_spec("torch"), "needs torch")
    example = dict(blocks(ROOT / "docs" / "pytorch.md"))
    (tmp_path / "net.py").write_text(example["python"], "utf-8")
    printed_by(["python", "net.py"], tmp_path)
    assert_shown(example["text"], printed_by(shlex.split(example["sh"]), tmp_path))


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands(page)], ids=" ".join)
def test_every_other_command_is_one_that_the_tool_takes(words):
    """They name the reader's own files and hardware."""
    name, *rest = words[1:]
    typer.main.get_command(app).commands[name].make_context(name, rest)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_schema_is_that_of_the_result():
    """After a change, write it anew from `msgspec.json.schema(Diagnosis)`."""

    def structure(schema):
        return {name: (list(kind["properties"]), kind["required"]) for name, kind in schema["$defs"].items()}

    stored = json.loads((ROOT / "docs" / "report.schema.json").read_text("utf-8"))
    assert structure(stored) == structure(msgspec.json.schema(Diagnosis))
