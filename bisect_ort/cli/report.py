"""`bisect-ort report`: draw the page again from report.json."""

import os
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from bisect_ort.errors import BisectError


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run` wrote.")] = Path("bisect-out"),
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Draw report.html again from the report.json in DIR."""
    from bisect_ort.cli.progress import say
    from bisect_ort.report.page import render
    from bisect_ort.report.stored import load

    html = render(load(folder))
    page = (folder if folder.is_dir() else folder.parent) / "report.html"
    partial = page.with_name(f".report-{os.getpid()}.part")
    try:
        partial.write_bytes(html.encode())
        partial.replace(page)
    except OSError as error:
        raise BisectError(f"Cannot write {page}: {error.strerror}. Copy report.json to a writable folder.") from error
    finally:
        if partial.exists():
            partial.unlink()
    say(str(page))
    if open_page:
        open_in_browser(page)


def open_in_browser(page: Path) -> None:
    if not webbrowser.open(page.resolve().as_uri()):
        typer.echo("No browser was found here. The page is one file: copy it to a machine that has one.", err=True)
