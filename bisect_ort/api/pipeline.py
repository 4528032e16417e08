"""A recording of several InferenceSessions: each is examined by itself."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bisect_ort.api.job import Job
from bisect_ort.api.output import publish
from bisect_ort.api.run_job import Interrupted, check_out, run
from bisect_ort.errors import BisectError
from bisect_ort.recording import is_recording, left_out_of, used_sessions
from bisect_ort.report.page import render_pipeline
from bisect_ort.report.pipeline import Examined, Pipeline


def is_pipeline(job: Job) -> bool:
    """What the user says of one model's inputs can't hold for all."""
    is_of_one_model = (
        job.inputs or job.dataset or job.suspect_model or job.feedback or job.generate or job.expected is not None
    )
    return not is_of_one_model and is_recording(job.model) and len(used_sessions(job.model)) > 1


def run_pipeline(job: Job, out: Path | None, quick: bool, private: bool) -> Pipeline:
    """Each result goes into a folder of `out`, beside a page that links to them all."""
    if out:
        check_out(job, out)
    pipeline, started = Pipeline([], left_out_of(job.model)), time.monotonic()
    for folder, recording in used_sessions(job.model).items():
        name, model = folder.name, recording.model.name
        job.notify(f"{name}: {model}")
        left = job.max_time and max(job.max_time - (time.monotonic() - started), 0)
        try:
            diagnosis = run(replace(job, model=folder, max_time=left), out and out / name, quick, private)
        except BisectError as error:
            pipeline.results.append(Examined(name, model, None, job.censor.error(error) if job.censor else str(error)))
        except KeyboardInterrupt as stop:
            known = stop.diagnosis if isinstance(stop, Interrupted) else None
            # Once a part of the new result is there, none of an earlier one may stay beside it.
            if known or pipeline.results:
                pipeline.results.append(Examined(name, model, known, "It was interrupted before any later session."))
                _publish(pipeline, out)
            raise
        else:
            pipeline.results.append(Examined(name, model, diagnosis))
    _publish(pipeline, out)
    return pipeline


def _publish(pipeline: Pipeline, out: Path | None) -> None:
    if out:
        with tempfile.TemporaryDirectory() as staged:
            Path(staged, "report.html").write_bytes(render_pipeline(pipeline).encode())
            publish(Path(staged), out, sessions=[each.name for each in pipeline.results if each.diagnosis])
