"""A recording of several InferenceSessions, or a folder with an encoder and decoders: each is examined by itself."""

import contextlib
import tempfile
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from bisect_ort.api.job import Job, is_export
from bisect_ort.api.output import publish
from bisect_ort.api.run_job import Interrupted, check_out, run
from bisect_ort.api.through_decoder import metric_through
from bisect_ort.errors import BisectError
from bisect_ort.probe.scores import cosine
from bisect_ort.recording import is_recording, left_out_of, used_sessions
from bisect_ort.report.page import render_pipeline
from bisect_ort.report.pipeline import Examined, Pipeline
from bisect_ort.tensors.inputs import hub
from bisect_ort.tensors.inputs.slots import listed

# The name of each one's folder, that of its model, and its job.
Parts: TypeAlias = Generator[tuple[str, str, Job], None, None]


def is_pipeline(job: Job) -> bool:
    if is_export(job.model):
        return len(hub.paired(job.model, job.suspect_model)) > 1
    # What the user says of one model's inputs can't hold for all.
    is_of_one_model = job.has_inputs or job.suspect_model or job.feedback or job.generate or job.expected is not None
    return not is_of_one_model and is_recording(job.model) and len(used_sessions(job.model)) > 1


def run_pipeline(job: Job, out: Path | None) -> Pipeline:
    """Each result goes into a folder of `out`, beside a page that links to them all."""
    if out:
        check_out(job, out)
    if is_export(job.model):
        pipeline = Pipeline([], _not_loaded(job), "part")
        parts = _parts_of_export(job, pipeline, out)
    else:
        pipeline = Pipeline([], list(left_out_of(job.model)))
        parts = _sessions(job)
    with contextlib.closing(parts):
        _run_each(job, parts, pipeline, out)
    _publish(pipeline, out)
    return pipeline


def _run_each(job: Job, parts: Parts, pipeline: Pipeline, out: Path | None) -> None:
    started = time.monotonic()
    for name, model, part in parts:
        job.notify(f"{name}: {model}")
        left = job.max_time and max(job.max_time - (time.monotonic() - started), 0)
        try:
            diagnosis = run(replace(part, max_time=left, is_one_of_several=True), out and out / name)
        except BisectError as error:
            pipeline.results.append(Examined(name, model, None, job.censor.error(error) if job.censor else str(error)))
        except KeyboardInterrupt as stop:
            known = stop.diagnosis if isinstance(stop, Interrupted) else None
            # Once a part of the new result is there, none of an earlier one may stay beside it.
            if known or pipeline.results:
                error_text = f"It was interrupted before any later {pipeline.noun}."
                pipeline.results.append(Examined(name, model, known, error_text))
                _publish(pipeline, out)
            raise
        else:
            pipeline.results.append(Examined(name, model, diagnosis))


def _sessions(job: Job) -> Parts:
    for folder, recording in used_sessions(job.model).items():
        yield folder.name, recording.model.name, replace(job, model=folder)


def _parts_of_export(job: Job, so_far: Pipeline, out: Path | None) -> Parts:
    """The decoders come first, since a metric or a judge is for their outputs."""
    files = hub.paired(job.model, job.suspect_model)
    encoder = files.pop("encoder", None)
    for role, (model, other) in files.items():
        yield role, model.name, replace(job, model=model, suspect_model=other, is_part=True)
    if encoder is None:
        return
    tolerance = job.tolerance
    is_accepted = bool(tolerance.metric or tolerance.judge) and so_far.gravest.verdict == "agree"
    # Only then did the decoder of each side get the results of that side's own encoder.
    had_own_encoders = not (job.has_pytorch or job.convert)
    if is_accepted and had_own_encoders:
        so_far.left_out.append("The encoder was judged only by what the decoder makes of its results.")
        return
    # The limits of the decoder's outputs, by their names, mean nothing here.
    rtol, atol = ({"": given[""]} if "" in given else {} for given in (tolerance.rtol, tolerance.atol))
    metric = tolerance.metric if tolerance.metric and tolerance.metric.function is cosine else None
    tolerance = replace(tolerance, rtol=rtol, atol=atol, judge=None, metric=metric if job.text or job.dataset else None)
    model, other = encoder
    part = replace(job, model=model, suspect_model=other, generate=None, feedback=(), expected=None)
    decoder = _mended_decoder(job, so_far, out)
    with metric_through(decoder) if decoder else contextlib.nullcontext() as after_decoder:
        tolerance = replace(tolerance, metric=after_decoder or tolerance.metric)
        yield "encoder", model.name, replace(part, tolerance=tolerance)


def _mended_decoder(job: Job, so_far: Pipeline, out: Path | None) -> Job | None:
    """Of two models that are scored on a text: the job for the only decoder, with its mixed model if it got one."""
    decoder, *others = so_far.results
    is_scored = job.suspect_model and job.tolerance.metric and job.text
    if others or not is_scored or decoder.diagnosis is None or decoder.diagnosis.interrupted:
        return None
    model, other = next(pair for role, pair in hub.paired(job.model, job.suspect_model).items() if role == decoder.name)
    mixed = next((fix.model for fix in decoder.diagnosis.workarounds if fix.model), None)
    return replace(job, model=model, suspect_model=out / decoder.name / mixed if out and mixed else other)


def _not_loaded(job: Job) -> list[str]:
    loaded = hub.paired(job.model, job.suspect_model)
    others = [file.name for role, file in hub.models_in(job.model).items() if role not in loaded]
    return [f"Not examined, since a program loads the others in their place: {listed(others)}."] if others else []


def _publish(pipeline: Pipeline, out: Path | None) -> None:
    if out:
        with tempfile.TemporaryDirectory() as staged:
            Path(staged, "report.html").write_bytes(render_pipeline(pipeline).encode())
            publish(Path(staged), out, sessions=[each.name for each in pipeline.results if each.diagnosis])
