"""`bisect-ort run` and `bisect-ort trace`."""

import itertools
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from bisect_ort.cli.exit_codes import AGREE, BAD_INPUT, FAULT, INTERRUPTED, OF_VERDICT
from bisect_ort.cli.job_options import option, takes_job
from bisect_ort.errors import BisectError, RunsNowhere
from bisect_ort.notes import Note

if TYPE_CHECKING:
    from bisect_ort.api.job import Job
    from bisect_ort.targets.converter import Conversion


Out = Annotated[Path | None, option("Results", "DIR", "Where the results go (default: bisect-out).")]
Private = Annotated[bool, option("Results", "", "Keep your values out of repros and reports.", "--private")]
Json = Annotated[bool, option("Results", "", "Print the result as JSON.", "--json")]
Quiet = Annotated[bool, option("Results", "", "Show no progress.", "--quiet")]
Verbose = Annotated[bool, option("Results", "", "Show every probe.", "--verbose")]
Open = Annotated[bool, option("Results", "", "Open the report in a browser.", "--open")]
SuspectModel = Annotated[
    Path | None, option("Suspect", "PATH", "A converted, quantized or simplified MODEL to compare it with.")
]


def default_out(job: "Job") -> Path:
    """A repro that is tried again must not be replaced by its own result."""
    from bisect_ort.api.output import holds_any

    defaults = (Path(f"bisect-out-{number}" if number > 1 else "bisect-out") for number in itertools.count(1))
    return next(folder for folder in defaults if not holds_any(folder, job.files))


@takes_job
def run(
    job: "Job",
    suspect_model: SuspectModel = None,
    convert: Annotated[
        str | None, option("Suspect", "TO", "float16, int8-dynamic or int8-static: find what must stay in float32.")
    ] = None,
    expected: Annotated[str | None, option("Inputs", "FILE", "Saved outputs to hold both sides against.")] = None,
    out: Out = None,
    quick: Annotated[bool, option("Results", "", "Stop once the culprits are proven.", "--quick")] = False,
    private: Private = False,
    open_page: Open = False,
    as_json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Name the nodes at fault, prove it, and write a repro and a report.

    Exits 0 if the targets agree, 1 on a fault, 2 on bad input, 3 on noise and 4 if inconclusive.
    """
    from bisect_ort.api import run_job as api
    from bisect_ort.api.pipeline import is_pipeline, run_pipeline
    from bisect_ort.api.privacy import censored
    from bisect_ort.cli.progress import say, show, watch
    from bisect_ort.cli.report import open_in_browser
    from bisect_ort.report.commands import command_line
    from bisect_ort.report.terminal import pipeline_summary

    job = replace(job, suspect_model=suspect_model, expected=expected, convert=cast("Conversion | None", convert))
    # The censor has not heard of these files yet.
    job = censored(replace(job, quick=quick), job.censor)
    if sys.argv[1:2] == ["run"] and "".join(sys.argv[2:]).isprintable():
        job = replace(job, typed=tuple(sys.argv[2:]))
    out = out or default_out(job)
    pipeline = None
    try:
        with watch(quiet, verbose) as progress:
            job = replace(job, progress=progress)
            if is_pipeline(job):
                pipeline = run_pipeline(job, out)
                diagnosis = pipeline.answer.diagnosis
            else:
                diagnosis = api.run(job, out)
        code = OF_VERDICT[diagnosis.verdict if diagnosis else "error"]
    except RunsNowhere as error:
        # Any word that the user typed may be private.
        again = (
            "add --reference none" if private else command_line(["bisect-ort", *sys.argv[1:], "--reference", "none"])
        )
        sentence = "{error}\nTo find the nodes at fault with no side that works:\n{again}"
        raise BisectError(Note(sentence, error=error.message, again=again)) from None
    except api.Interrupted as interrupted:
        diagnosis, code = interrupted.diagnosis, INTERRUPTED
        # Of a pipeline, it is one session's.
        out = interrupted.out or out
    if pipeline and not (as_json and diagnosis):
        say(pipeline_summary(pipeline, out))
    elif diagnosis:
        show(diagnosis, out, as_json)
    if open_page:
        open_in_browser(out / "report.html")
    raise typer.Exit(code)


@takes_job
def trace(job: "Job", as_json: Json = False, quiet: Quiet = False, verbose: Verbose = False) -> None:
    """Print how far each node's output is from the reference's.

    Exits 0 if no tensor differs, 1 if one does, and 2 on trouble.
    """
    from bisect_ort.api import run_job as api
    from bisect_ort.cli.progress import say, show, watch
    from bisect_ort.report.tables import trace_table
    from bisect_ort.report.words import printable

    with watch(quiet, verbose) as progress:
        diagnosis = api.trace(replace(job, progress=progress))
    if as_json:
        show(diagnosis, None, as_json)
    else:
        say(trace_table(diagnosis))
        for warning in diagnosis.warnings:
            say(f"Warning: {printable(warning)}")
    differs = diagnosis.first_divergence or not all(output.difference.agrees for output in diagnosis.outputs)
    raise typer.Exit(FAULT if differs else BAD_INPUT if diagnosis.failure else AGREE)
