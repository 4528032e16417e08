"""A folder of independent samples. They are read one at a time, into the store."""

from pathlib import Path

import onnx

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import images
from bisect_ort.tensors.inputs.gather import Inputs, read_inputs
from bisect_ort.tensors.inputs.options import InputOptions
from bisect_ort.tensors.inputs.reader import entries_of, is_test_data_set, left_out
from bisect_ort.tensors.store import Store

_KINDS = "a .npz file, an image or a test_data_set_N folder"


def read_dataset(folder: Path, graph: onnx.GraphProto, options: InputOptions, store: Store) -> Inputs:
    if not folder.is_dir():
        raise BisectError(f"--dataset {folder} is no folder. Name one that holds {_KINDS} for each sample.")
    entries = entries_of(folder)
    paths = [path for path in entries if _is_sample(path)]
    if not paths:
        raise BisectError(f"{folder} holds no sample. Each is {_KINDS}.")
    stems = [path.stem for path in paths]
    if len(set(stems)) < len(stems):
        raise BisectError(f"{folder} holds several samples named {max(stems, key=stems.count)}. Rename all but one.")
    samples = [read_inputs([path], graph, options, store) for path in paths]
    notes = dict.fromkeys([*(note for each in samples for note in each.notes), *left_out(folder, entries, paths)])
    feeds, sources = tuple(each.feeds[0] for each in samples), tuple(path.name for path in paths)
    return Inputs(feeds, sources, tuple(notes), samples=tuple(stems))


def _is_sample(path: Path) -> bool:
    return path.suffix.lower() in (".npz", *images.SUFFIXES) or is_test_data_set(path)
