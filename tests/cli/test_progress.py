import io
import json
import sys
from pathlib import Path

import pytest
from rich.console import Console

from bisect_ort.cli.progress import Watcher, show, watch
from bisect_ort.probe.events import Narrowed, Notice, Probed, StepBegun
from tests.report.examples import fault, node, with_finding

EVENTS = [
    StepBegun("Bisecting", 8),
    Probed(40, "same", 0.25),
    Narrowed(range(40), 80),
    Narrowed(range(3), 80),
    Notice("[red]Note"),
]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def watched(capsys, quiet=False, verbose=False):
    with watch(quiet, verbose) as progress:
        for event in EVENTS:
            progress(event)
    printed = capsys.readouterr()
    assert printed.out == ""
    return printed.err


def test_a_pipe_gets_plain_lines(capsys):
    assert watched(capsys) == "Bisecting\n  narrowed to 40 of 80 nodes\n  narrowed to 3 of 80 nodes\n[red]Note\n"


def test_quiet_and_verbose(capsys):
    assert watched(capsys, quiet=True) == ""
    assert "  40 nodes: shows the symptom (250 ms)\n" in watched(capsys, verbose=True)


def test_a_terminal_gets_colour_unless_no_color_is_set(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[32m" in watched(capsys)
    monkeypatch.setenv("NO_COLOR", "1")
    colourless = watched(capsys)
    assert "Bisecting" in colourless and "\x1b[3" not in colourless


def test_a_terminal_sees_the_time_left_and_the_search_narrowing():
    console, now = Console(file=io.StringIO(), force_terminal=True, color_system=None, legacy_windows=False), [0]
    watcher = Watcher(console, False, lambda: now[0])
    watcher(EVENTS[0])
    now[0] = 3
    for event in EVENTS[1:4]:
        watcher(event)
    console.print(watcher.view())
    watcher(StepBegun("Proving"))
    live, narrowing, done = console.file.getvalue().splitlines()
    assert live.endswith("1 probe, 3 s, about 21 s left")
    assert narrowing == f"  █{'░' * 19}  80 → 40 → 3 nodes"
    assert done == "✓ Bisecting  80 → 40 → 3 nodes, 1 probe, 3 s"


@pytest.mark.parametrize("as_json", [False, True])
def test_the_result_prints_on_a_console_that_lacks_its_letters(monkeypatch, as_json):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp437"))
    show(with_finding(fault(), nodes=(node(17, "掩码"),)), Path("out"), as_json)
    if as_json:
        assert json.loads(written.getvalue())["findings"][0]["nodes"][0]["name"] == "掩码"
    else:
        assert rb"Fault: \u63a9\u7801 (GridSample) returns" in written.getvalue()


def test_a_closed_pipe_is_not_turned_into_the_exit_code_of_a_fault(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stdout", Closed())
    with pytest.raises(BrokenPipeError):
        show(fault(), None, as_json=False)
