"""Independent samples, in a folder or a list. They are read one at a time, into the store."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note, Quoted
from bisect_ort.tensors.inputs import images
from bisect_ort.tensors.inputs.gather import Inputs, read_inputs
from bisect_ort.tensors.inputs.options import InputOptions
from bisect_ort.tensors.inputs.reader import Given, entries_of, is_test_data_set, left_out
from bisect_ort.tensors.store import Store

_KINDS = "a .npz file, an image or a test_data_set_N folder"


def read_dataset(given: Path | Sequence[Given], graph: onnx.GraphProto, options: InputOptions, store: Store) -> Inputs:
    if isinstance(given, Path):
        return _read_folder(given, graph, options, store)
    samples = [read_inputs([item], graph, options, store, label=f"dataset[{at}]") for at, item in enumerate(given)]
    for at, sample in enumerate(samples):
        if len(sample.feeds) > 1:
            raise BisectError(f"dataset[{at}] holds {len(sample.feeds)} runs. Give each as an item of its own.")
    notes = dict.fromkeys(note for each in samples for note in each.notes)
    feeds, sources = tuple(each.feeds[0] for each in samples), tuple(each.sources[0] for each in samples)
    return Inputs(feeds, sources, tuple(notes), samples=tuple(map(str, range(len(samples)))))


def _read_folder(folder: Path, graph: onnx.GraphProto, options: InputOptions, store: Store) -> Inputs:
    if not folder.is_dir():
        raise BisectError(f"--dataset {folder} is no folder. Name one that holds {_KINDS} for each sample.")
    entries = entries_of(folder)
    paths = [path for path in entries if is_sample(path)]
    if not paths:
        raise BisectError(f"{folder} holds no sample. Each is {_KINDS}.")
    stems = [path.stem for path in paths]
    if len(set(stems)) < len(stems):
        sentence = "{folder} holds several samples named {name}. Rename all but one."
        raise BisectError(Note(sentence, folder=folder, name=Quoted(max(stems, key=stems.count))))
    samples = [read_inputs([path], graph, options, store) for path in paths]
    notes = dict.fromkeys([*(note for each in samples for note in each.notes), *left_out(folder, entries, paths)])
    feeds, sources = tuple(each.feeds[0] for each in samples), tuple(path.name for path in paths)
    return Inputs(feeds, sources, tuple(notes), samples=tuple(stems))


def is_sample(path: Path) -> bool:
    return path.suffix.lower() in (".npz", *images.SUFFIXES) or is_test_data_set(path)
