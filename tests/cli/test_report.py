import shutil
import webbrowser
from dataclasses import replace

import pytest

from bisect_ort.cli.report import report
from bisect_ort.errors import BisectError
from bisect_ort.report.page import render
from bisect_ort.report.stored import to_json
from tests.report.examples import fault


@pytest.fixture
def out(tmp_path):
    (tmp_path / "report.json").write_bytes(to_json(fault()))
    (tmp_path / "report.html").write_text("the old page")
    return tmp_path


def test_it_draws_the_same_page_again_and_opens_it(out, monkeypatch, capsys):
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda address: opened.append(address))
    report(out, open_page=True)
    assert (out / "report.html").read_bytes() == render(fault()).encode()
    assert opened == [(out / "report.html").resolve().as_uri()]
    printed = capsys.readouterr()
    assert printed.out == f"{out / 'report.html'}\n"
    assert "No browser" in printed.err


def test_it_keeps_a_page_that_is_not_ours_and_replaces_its_own(out, caplog):
    report(out)
    assert "is now report.kept-1.html" in caplog.text
    (out / "report.json").write_bytes(to_json(replace(fault(), reason="Another reason.")))
    report(out)
    assert b"Another reason." in (out / "report.html").read_bytes()
    assert [path.read_text() for path in out.glob("*kept*")] == ["the old page"]


def test_it_reads_a_report_that_an_editor_saved_with_a_byte_order_mark(out):
    (out / "report.json").write_text(to_json(fault()).decode(), "utf-8-sig")
    report(out)
    assert (out / "report.html").read_bytes() == render(fault()).encode()


def test_a_full_disk_leaves_the_old_page(out, monkeypatch):
    def write_half(source, target):
        target.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "move", write_half)
    with pytest.raises(BisectError, match=r"No space left on device\. Copy report\.json"):
        report(out)
    assert (out / "report.html").read_text() == "the old page"
    assert sorted(path.name for path in out.iterdir()) == ["report.html", "report.json"]
