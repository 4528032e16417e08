import webbrowser
from pathlib import Path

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


def test_a_full_disk_leaves_the_old_page(out, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(BisectError, match="No space left"):
        report(out)
    assert (out / "report.html").read_text() == "the old page"
    assert sorted(path.name for path in out.iterdir()) == ["report.html", "report.json"]
