"""`bisect-ort envs`."""

from typing import Annotated

import typer


def envs(
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Remove one (cpu@1.22.1), a provider's (cpu), or all. Repeatable."),
    ] = None,
) -> None:
    """List or remove the environments that PROVIDER@VERSION has cached."""
    from tabulate import tabulate

    from bisect_ort.targets.installs.cache import cache_folder, cached_environments, remove_environments

    if remove:
        typer.echo(f"Removed {', '.join(remove_environments(remove)) or 'nothing'}.")
        return
    rows = [
        (found.name, f"{found.size / 1e6:,.0f} MB", "ready" if found.ready else "incomplete, rebuilt on next use")
        for found in cached_environments()
    ]
    if rows:
        typer.echo(tabulate(rows, ("environment", "size", "state"), colalign=("left", "right", "left")) + "\n")
    typer.echo(
        f"{'They are' if rows else 'No environments are cached'} in {cache_folder()}. BISECT_ORT_CACHE moves it."
    )
