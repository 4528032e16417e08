"""The boundary that every error of a job crosses, and what the censor of a private job is told."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from onnx import GraphProto, TensorProto

from bisect_ort.api.job import Job
from bisect_ort.censor import Censor
from bisect_ort.errors import BisectError, refusing_bad_paths
from bisect_ort.graph.protos import walk
from bisect_ort.tensors.inputs.dataset import is_sample
from bisect_ort.tensors.inputs.reader import entries_of, is_test_data_set, paths_in
from bisect_ort.tensors.store import Feed, Store, tensors_in


@contextlib.contextmanager
def guarding(private: bool) -> Iterator[Censor | None]:
    """An error leaves as plain text. If `private`, that has passed the censor, which is for `censored`."""
    censor = Censor() if private else None
    try:
        with refusing_bad_paths():
            yield censor
    except BisectError as error:
        error.args = (censor.error(error) if censor else str(error),)
        if censor:
            # A traceback would print these.
            error.__cause__ = error.__context__ = None
        raise


def censored(job: Job, censor: Censor | None) -> Job:
    """The job with its censor, which now knows the folders, machines and files that the job names."""
    if censor is None:
        return job
    places = [*job.files, *(Path(spec.python) for spec in (job.reference, job.suspect) if spec.python)]
    censor.folders.update(place for place in (job.model, job.suspect_model) if place and place.is_dir())
    censor.folders.update(folder for place in places for folder in (place.parent, place.absolute().parent))
    for host in filter(None, (job.reference.host, job.suspect.host)):
        censor.stand_ins[host] = "another machine"
        censor.hide_words_of([host.removeprefix("ssh://")])
    _number(censor, "input file", _files_of(job.inputs))
    _number(censor, "text file", [job.text] if job.text else [])
    _number(censor, "expected file", _files_of([job.expected]))
    entries = _files_of([job.dataset] if isinstance(job.dataset, Path) else job.dataset or ())
    samples = [path for path in entries if is_sample(path)]
    _number(censor, "other file", [path for path in entries if not is_sample(path)])
    _number(censor, "sample", samples)
    # A metric knows them by these, and may raise with one.
    censor.hide_words_of(path.stem for path in samples if not is_test_data_set(path))
    return replace(job, censor=censor)


def tell_of_model(censor: Censor, graph: GraphProto, store: Store) -> None:
    censor.folders.add(store.folder)
    censor.names.update(value.name for value in graph.input)
    censor.names.update(name for node in walk(graph.node) for name in (node.name, *node.output))


def tell_of_inputs(censor: Censor, feeds: Iterable[Feed], store: Store) -> None:
    tensors = {tensor for feed in feeds for value in feed.values() for tensor in tensors_in(value)}
    for tensor in tensors:
        if tensor.type == TensorProto.STRING:
            censor.hide_words_of(store.get(tensor).flat)


def _files_of(given: Iterable[object]) -> list[Path]:
    """With its entries in place of each folder."""
    files: list[Path] = []
    for word in given:
        if isinstance(word, str | Path):
            path = paths_in(word)[-1]
            files += entries_of(path) if path.is_dir() else [path]
    return files


def _number(censor: Censor, kind: str, files: Iterable[Path]) -> None:
    for number, file in enumerate(files, 1):
        if file.suffix:
            censor.stand_ins[str(file)] = censor.stand_ins[file.name] = f"{kind} {number}"
        elif not is_test_data_set(file):
            # Such a name may be a word of our own sentences too.
            censor.hide_words_of([file.name])
