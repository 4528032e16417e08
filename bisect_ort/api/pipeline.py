"""A recording of several InferenceSessions: each is examined by itself."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bisect_ort.api.job import Job
from bisect_ort.api.output import check_writable, publish
from bisect_ort.api.run_job import run
from bisect_ort.errors import BisectError
from bisect_ort.recording import is_recording, used_sessions
from bisect_ort.report.page import render_pipeline
from bisect_ort.report.pipeline import Examined


def is_pipeline(job: Job) -> bool:
    """What the user says of one model's inputs can't hold for all."""
    is_of_one_model = (
        job.inputs or job.dataset or job.suspect_model or job.feedback or job.generate or job.expected is not None
    )
    return not is_of_one_model and is_recording(job.model) and len(used_sessions(job.model)) > 1


def run_pipeline(job: Job, out: Path | None, quick: bool, private: bool) -> list[Examined]:
    """Each result goes into a folder of `out`, beside a page that links to them all."""
    if out:
        check_writable(out)
    results, started = [], time.monotonic()
    for folder, recording in used_sessions(job.model).items():
        job.notify(f"{folder.name}: {recording.model.name}")
        left = job.max_time and max(job.max_time - (time.monotonic() - started), 0)
        try:
            diagnosis = run(replace(job, model=folder, max_time=left), out and out / folder.name, quick, private)
            results.append(Examined(folder.name, recording.model.name, diagnosis))
        except BisectError as error:
            results.append(Examined(folder.name, recording.model.name, None, str(error)))
    if out:
        with tempfile.TemporaryDirectory() as staged:
            Path(staged, "report.html").write_bytes(render_pipeline(results, private).encode())
            publish(Path(staged), out)
    return results
