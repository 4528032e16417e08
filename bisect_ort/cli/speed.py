"""`bisect-ort speed`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from bisect_ort.cli.exit_codes import INTERRUPTED, OF_VERDICT
from bisect_ort.cli.job_options import option, takes_job
from bisect_ort.cli.run import Json, Open, Out, Private, Quiet, SuspectModel, Verbose, default_out

if TYPE_CHECKING:
    from bisect_ort.api.job import Job


@takes_job
def speed(
    job: "Job",
    suspect_model: SuspectModel = None,
    out: Out = None,
    quick: Annotated[bool, option("Results", "", "Look for no workarounds.", "--quick")] = False,
    private: Private = False,
    open_page: Open = False,
    as_json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Name the nodes that make the suspect slower or larger, and prove it.

    Both sides default to all optimizations. Exits 0 if no cost is higher, 1 on a fault, 2 on bad input and 4 if
    inconclusive.
    """
    from bisect_ort.api import speed_job as api
    from bisect_ort.api.privacy import censored
    from bisect_ort.api.run_job import Interrupted
    from bisect_ort.cli.progress import show, watch
    from bisect_ort.cli.report import open_in_browser

    job = censored(replace(job, suspect_model=suspect_model, quick=quick), job.censor)
    out = out or default_out(job)
    try:
        with watch(quiet, verbose) as progress:
            diagnosis = api.run(replace(job, progress=progress), out)
        code = OF_VERDICT[diagnosis.verdict]
    except Interrupted as interrupted:
        diagnosis, code = interrupted.diagnosis, INTERRUPTED
    show(diagnosis, out, as_json)
    if open_page:
        open_in_browser(out / "report.html")
    raise typer.Exit(code)
