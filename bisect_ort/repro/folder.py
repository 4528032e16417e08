"""A repro's files in the layout of ONNX's test data, and the archive that GitHub accepts."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, TypeProto, numpy_helper
from onnx.external_data_helper import set_external_data

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import self_contained, small_external
from bisect_ort.probe import Outcome, Problem
from bisect_ort.tensors.store import Store, Tensor, Value

MODEL, SCRIPT, ISSUE = "model.onnx", "repro.py", "issue.md"
# Only where the fault may need tensors to be external.
WEIGHTS = "weights.bin"
# Where two models are compared: a model and its inputs for each.
SIDES = ("before", "after")
OF_A_REWRITE = tuple(side + suffix for side in SIDES for suffix in (".onnx", ".npz"))
# Where the suspect is a browser.
PAGE = "repro.html"
# Where the suspect is a program: the files as it gets them, and those of a tiny model.
CASE, TRIAL = "case", "trial"

_LARGEST_ATTACHMENT = 25_000_000
_LARGEST_SPARE = 1 << 20


def folder_name(number: int, operator: str) -> str:
    return f"repro-{number + 1}-{re.sub('[^A-Za-z0-9]', '_', operator)[:40]}"


def data_file(number: int, kind: str, index: int) -> str:
    return f"test_data_set_{number}/{kind}_{index}.pb"


def write_model_and_inputs(folder: Path, problem: Problem, store: Store) -> None:
    folder.mkdir(exist_ok=True)
    model, data = self_contained(problem.graph.proto, store), b""
    for tensor in small_external(model):
        values = tensor.raw_data
        tensor.ClearField("external_data")
        set_external_data(tensor, WEIGHTS, len(data), len(values))
        tensor.ClearField("raw_data")
        data += values
    if data:
        (folder / WEIGHTS).write_bytes(data)
    (folder / MODEL).write_bytes(model.SerializeToString())
    for number, feed in enumerate(problem.runs.values()):
        (folder / data_file(number, "input", 0)).parent.mkdir(exist_ok=True)
        for index, (name, value) in enumerate(problem.graph.feed_from(feed).items()):
            _write(folder / data_file(number, "input", index), problem.graph, name, value, store)


def write_outputs(folder: Path, problem: Problem, reference: Outcome, store: Store) -> None:
    for number, run in enumerate(problem.runs):
        for index, name in enumerate(problem.graph.outputs if reference.outputs.get(run) else ()):
            _write(
                folder / data_file(number, "output", index), problem.graph, name, reference.outputs[run][name], store
            )


def as_written(folder: Path, problem: Problem, store: Store) -> Problem:
    """The problem with its model and its tensors read back from the files."""

    def read(number: int, index: int, value: Value) -> Value:
        path = folder / data_file(number, "input", index)
        return store.put(numpy_helper.to_array(onnx.load_tensor(path))) if isinstance(value, Tensor) else value

    graph = Graph(onnx.load(folder / MODEL), folder / MODEL)
    runs = {
        run: {name: read(number, index, value) for index, (name, value) in enumerate(graph.feed_from(feed).items())}
        for number, (run, feed) in enumerate(problem.runs.items())
    }
    return problem.of(graph, runs)


def write_archive(folder: Path) -> Path | None:
    """Writes the zip beside a repro folder, in place of an earlier one. None if GitHub would refuse it for its size.

    Large files that the script does not read stay out.
    """
    archive = folder.with_name(folder.name + ".zip")
    script = (folder / (PAGE if (folder / PAGE).exists() else SCRIPT)).read_text("utf-8")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for name in _packed(folder, script):
            packed.write(folder / name, f"{folder.name}/{name}")
            if archive.stat().st_size > _LARGEST_ATTACHMENT:
                break
    if archive.stat().st_size > _LARGEST_ATTACHMENT:
        archive.unlink()
        return None
    return archive


def _packed(folder: Path, script: str) -> Iterator[str]:
    data = {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.glob("test_data_set_*/*.pb")}
    yield from (name for name in (SCRIPT, PAGE, ISSUE, *OF_A_REWRITE) if (folder / name).exists())
    yield from (f"{part}/{path.name}" for part in (CASE, TRIAL) for path in sorted(folder.glob(f"{part}/*")))
    if (folder / MODEL).exists() and (f'"{MODEL}"' in script or (folder / MODEL).stat().st_size <= _LARGEST_SPARE):
        yield from (name for name in (MODEL, WEIGHTS) if (folder / name).exists())
    yield from (name for name in sorted(data) if f'"{name}"' in script or sum(data.values()) <= _LARGEST_SPARE)


def _write(path: Path, graph: Graph, name: str, value: Value, store: Store) -> None:
    proto = _proto(value, graph.declared[name].type, store)
    proto.name = name
    path.write_bytes(proto.SerializeToString())


def _proto(value: Value, declared: TypeProto, store: Store) -> Any:
    if declared.HasField("optional_type") or value is None:
        inner = None if value is None else _proto(value, declared.optional_type.elem_type, store)
        if isinstance(inner, TensorProto):
            return OptionalProto(elem_type=OptionalProto.TENSOR, tensor_value=inner)
        return OptionalProto(elem_type=OptionalProto.SEQUENCE, sequence_value=inner) if inner else OptionalProto()
    if isinstance(value, Tensor):
        return store.proto(value)
    if declared.HasField("map_type"):
        keys, values = (store.get(part) for part in value if isinstance(part, Tensor))
        entries = SequenceProto(elem_type=SequenceProto.TENSOR)
        entries.tensor_values.extend(numpy_helper.from_array(values[at, ...]) for at in range(len(values)))
        listed = {"string_keys": [key.encode() for key in keys]} if keys.dtype == object else {"keys": keys.tolist()}
        return MapProto(key_type=declared.map_type.key_type, values=entries, **listed)
    items = [_proto(item, declared.sequence_type.elem_type, store) for item in value]
    if declared.sequence_type.elem_type.HasField("map_type"):
        return SequenceProto(elem_type=SequenceProto.MAP, map_values=items)
    return SequenceProto(elem_type=SequenceProto.TENSOR, tensor_values=items)
