"""`bisect-ort report`: draw the page again from report.json."""

import tempfile
import webbrowser
from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run` wrote.")] = Path("bisect-out"),
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Draw report.html again from the report.json in DIR."""
    from bisect_ort.api.output import publish
    from bisect_ort.cli.progress import say
    from bisect_ort.report.page import render
    from bisect_ort.report.stored import load

    html = render(load(folder))
    page = (folder if folder.is_dir() else folder.parent) / "report.html"
    with tempfile.TemporaryDirectory() as staged:
        Path(staged, page.name).write_bytes(html.encode())
        publish(Path(staged), page.parent, replace_all=False, advice="Copy report.json to a writable folder.")
    say(str(page))
    if open_page:
        open_in_browser(page)


def open_in_browser(page: Path) -> None:
    if not webbrowser.open(page.resolve().as_uri()):
        typer.echo("No browser was found here. The page is one file: copy it to a machine that has one.", err=True)
