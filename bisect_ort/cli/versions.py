"""`bisect-ort versions`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from bisect_ort.cli.job_options import option, takes_job
from bisect_ort.cli.run import Out, Private, Quiet, Verbose

if TYPE_CHECKING:
    from bisect_ort.api.job import Job


@takes_job
def versions(
    job: "Job",
    good: Annotated[str | None, option("Suspect", "V", "A good release: look no further than this one.")] = None,
    bad: Annotated[str | None, option("Suspect", "V", "A bad release, if the suspect's own is good.")] = None,
    out: Out = None,
    private: Private = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Find the last good release, the first bad one, and the one that fixed the fault."""
    from bisect_ort.api import versions_job as api
    from bisect_ort.cli.progress import say, watch
    from bisect_ort.report.tables import history_table

    beside = job.model.is_dir() and (job.model.parent / "report.json").is_file()
    out = out or (job.model.parent if beside else Path("bisect-out"))
    with watch(quiet, verbose) as progress:
        history = api.versions(replace(job, progress=progress), out, good, bad)
    say(f"{history_table(history)}\n\nWritten to {out / 'versions.json'} and {out / 'report.html'}")
