"""`bisect-ort demo`."""

from pathlib import Path
from typing import Annotated

import typer

from bisect_ort.cli.exit_codes import BAD_INPUT, FAULT, INCONCLUSIVE, INTERRUPTED
from bisect_ort.report.commands import command_line


def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the model and the reports.")] = Path("bisect-demo"),
) -> None:
    """Find a real bug of ONNX Runtime in a small detector, whose boxes are right and whose masks are wrong."""
    from bisect_ort.cli.progress import say
    from bisect_ort.demo_model import REFERENCE, SUSPECT, write_demo

    model, image = write_demo(out)
    words = ["run", str(model), "--input", str(image), "--reference", REFERENCE, "--suspect", SUSPECT]
    words += ["--out", str(out)]
    say("This detector's masks are wrong on one release of ONNX Runtime. Which node is to blame?\n")
    say(f"$ {command_line(['bisect-ort', *words])}\n")
    code = context.find_root().command.main(words, "bisect-ort", standalone_mode=False)
    if code in (BAD_INPUT, INTERRUPTED):
        raise typer.Exit(code)
    if code != FAULT:
        typer.echo("The demo did not find its fault on this machine.", err=True)
        raise typer.Exit(INCONCLUSIVE)
