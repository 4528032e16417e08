"""A job with what the user left unsaid, once its options are known to go together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from bisect_ort.api.job import Job, is_export
from bisect_ort.errors import BisectError
from bisect_ort.notes import Note
from bisect_ort.recording import is_recording, left_out_of, read_recording
from bisect_ort.targets.converter import Conversion
from bisect_ort.targets.programs.command_line import DIALECTS
from bisect_ort.targets.spec import TargetSpec, overlaid, word_of
from bisect_ort.tensors.inputs import hub


def filled_in(job: Job) -> tuple[Job, Sequence[str]]:
    """With what it leaves unsaid, and notes on that."""
    _check_options(job)
    job, notes = _unpacked(job)
    if job.model.is_dir() or (job.suspect_model and job.suspect_model.is_dir()):
        job = _of_export(job)
    if job.reference_name == "none":
        return _without_reference(job), notes
    if job.reference_name == "unbatched":
        return _against_its_samples(job), notes
    return _on_one_target(job) if job.suspect_model else job, notes


def _check_options(job: Job) -> None:
    if job.convert not in (None, *get_args(Conversion)):
        raise BisectError(f"--convert takes {', '.join(get_args(Conversion))}, and not {job.convert}.")
    if not job.timeout > 0:
        raise BisectError(f"--timeout takes seconds above 0, and not {job.timeout}.")
    if job.convert and job.model.suffix.lower() == ".ort":
        raise BisectError("--convert can't change a .ort file. Pass the .onnx file it was made from.")
    if job.convert and job.suspect_model:
        raise BisectError("--convert makes the second model itself. Leave out either it or --suspect-model.")
    if job.text and (job.inputs or job.dataset):
        raise BisectError("--text holds all the samples or prompts. Leave out --input and --dataset.")
    if job.text and job.feedback and job.generate is None:
        raise BisectError("Each line of --text is a sample by itself. Leave out --feedback, or add --generate.")
    if job.dataset and (job.inputs or job.feedback or (job.generate and not job.is_part)):
        raise BisectError("--dataset holds all the runs, each by itself. Leave out --input, --feedback and --generate.")
    has_samples = job.dataset or job.text or job.generate or job.earlier_models
    if job.tolerance.metric and (job.tolerance.judge or not has_samples):
        raise BisectError("--metric scores a whole --dataset, --text or --generate, and takes the place of --judge.")
    if (job.suspect_model or job.convert) and job.has_pytorch:
        raise BisectError("PyTorch is compared with one model. Give the converted one as MODEL.")


def _unpacked(job: Job) -> tuple[Job, Sequence[str]]:
    """A recording or a repro folder brings its own model and inputs. What the user names besides wins."""
    if is_recording(job.model):
        recording = read_recording(job.model)
        asked, recorded = job.suspect, recording.suspect
        if asked.name is None:
            name = recorded.name.partition("@")[0] if asked.python and recorded.name else recorded.name
            asked = overlaid(replace(recorded, name=name), asked)
        if not job.has_inputs:
            if recording.has_loaded and not recording.inputs:
                raise no_recorded_run(recording.notes)
            job = replace(job, inputs=recording.inputs, carried=recording.carried, never_loaded=not recording.inputs)
        return replace(job, model=recording.model, suspect=asked), (*recording.notes, *left_out_of(job.model))
    if job.model.is_dir() and not is_export(job.model):
        runs = sorted(job.model.glob("test_data_set_*"), key=lambda path: (len(path.name), path.name))
        return replace(job, model=job.model / "model.onnx", inputs=job.inputs or (() if job.has_inputs else runs)), ()
    return job, ()


def _of_export(job: Job) -> Job:
    (model, other), *more = hub.paired(job.model, job.suspect_model).values()
    if more:
        names = ", ".join(file.name for file in hub.models_in(job.model).values())
        raise BisectError(f"Only `bisect-ort run` takes a folder of several models. Pass one of its files: {names}.")
    return replace(job, model=model, suspect_model=other)


def no_recorded_run(notes: Sequence[str]) -> BisectError:
    message = Note("The recording holds no run of this model, so there is nothing to compare.")
    for note in notes:
        message = Note("{before} {note}", before=message, note=note)
    advice = "Record the script again so that it runs the model, or give inputs with --input."
    return BisectError(Note("{message}\n{advice}", message=message, advice=advice))


def _without_reference(job: Job) -> Job:
    if job.suspect_model or job.convert:
        raise BisectError("Two models are compared, so there must be a reference. Leave out --reference none.")
    if job.tolerance.metric:
        raise BisectError("--metric compares the scores of two sides. Leave out either it or --reference none.")
    # A program has no levels.
    is_program = word_of(job.suspect) in DIALECTS
    return replace(job, reference=job.suspect if is_program else replace(job.suspect, level="disable"), alone=True)


def _against_its_samples(job: Job) -> Job:
    if job.suspect_model or job.convert:
        raise BisectError("--reference unbatched compares one model with itself. Give the converted one as MODEL.")
    if job.feedback or job.generate or job.earlier_models or any(each.state for each in job.carried):
        raise BisectError("--reference unbatched takes no loop. Give the batch of one step as --input.")
    if replace(job.reference, name=None) != TargetSpec():
        raise BisectError("--reference unbatched runs on the suspect's own target. Set that up with --suspect flags.")
    suspect = replace(job.suspect, name=job.suspect.name or "cpu")
    is_program = word_of(suspect) in DIALECTS
    reference = suspect if is_program else replace(suspect, level=suspect.level or "all")
    return replace(job, reference=reference, suspect=suspect, unbatched=True)


def _on_one_target(job: Job) -> Job:
    """Unless both sides are named, what is said of one holds for the other, so that only the models differ."""
    if job.reference.name and job.suspect.name:
        return job
    default, reference, suspect = TargetSpec("cpu", level="all"), job.reference, job.suspect
    return replace(job, reference=overlaid(default, suspect, reference), suspect=overlaid(default, reference, suspect))
