"""`bisect-ort doctor`."""

from pathlib import Path
from typing import Annotated

import typer


def doctor(
    folder: Annotated[
        Path | None, typer.Argument(help="An application's folder, or its onnxruntime library.", show_default=False)
    ] = None,
    python: Annotated[Path | None, typer.Option(metavar="PATH", help="The interpreter that holds the runtime.")] = None,
) -> None:
    """Start each provider on a tiny model, and say which work and why the others don't."""
    from tabulate import tabulate

    from bisect_ort.targets.checkup import examine

    checkup = examine(folder, python, lambda line: typer.echo(line, err=True))
    typer.echo(tabulate(checkup.facts.items(), tablefmt="plain", disable_numparse=True) + "\n")
    rows = [(check.provider, "yes" if check.works else "no", check.detail) for check in checkup.checks]
    typer.echo(tabulate(rows, ("provider", "works", "detail"), maxcolwidths=[None, None, 90], disable_numparse=True))
    for warning in checkup.warnings:
        typer.echo(f"\nWarning: {warning}")
