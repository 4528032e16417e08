"""Gathers what the user gave into whole runs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.fit import Fitter
from bisect_ort.tensors.inputs.options import InputOptions, parse_shapes
from bisect_ort.tensors.inputs.reader import Given, Part, Reader
from bisect_ort.tensors.inputs.slots import Slot, input_slots, listed
from bisect_ort.tensors.store import Feed, Store, Tensor, describe

# For each run, the earlier run and the output that each of some inputs comes from.
Links: TypeAlias = tuple[Mapping[str, tuple[int, str]], ...]
# The next feed, from the last one and its outputs.
Follow: TypeAlias = Callable[[Feed, Feed], Feed]


@dataclass(frozen=True)
class Generation:
    """`prompts` are the first feed of each text, which goes on until the last step or one of the tokens in `ends`.

    Where the suspect has an encoder of its own, the prompts `of_suspect` hold its results.
    """

    prompts: tuple[Feed, ...]
    follow: Follow
    ends: frozenset[int] = frozenset()
    of_suspect: tuple[Feed, ...] = ()
    # Each past and its present are one buffer.
    shares_buffers: bool = False


@dataclass(frozen=True)
class Inputs:
    """A feed and a short label for each run, and sentences on what was converted or generated.

    With `links` the runs are the steps of a loop, and lack their state.
    With a `generation`, only the first has a feed yet, and the `links` are those of one text.
    """

    feeds: tuple[Feed, ...]
    sources: tuple[str, ...]
    notes: tuple[str, ...]
    links: Links = ()
    generation: Generation | None = None
    # The name of each run, where they are a data set.
    samples: tuple[str, ...] = ()


def read_inputs(
    given: Sequence[Given],
    graph: onnx.GraphProto,
    options: InputOptions,
    store: Store,
    may_lack: Collection[str] = (),
    label: str | None = None,
) -> Inputs:
    """A value without a name goes to the only input that a run may not lack. Arrays are called `label`."""
    slots = input_slots(graph)
    if options.ranges:
        raise BisectError("--range is for generated inputs. Leave out either it or --input.")
    reader = Reader("input", slots, Fitter(store), options, parse_shapes(options.shapes, slots), may_lack)
    items = [reader.read(item, label or f"run {number}") for number, item in enumerate(given, 1)]
    runs = [run for group in _groups(items) for run in _runs(group)]
    feeds = tuple(_whole(run, reader) for run in runs)
    return Inputs(feeds, tuple(run.source for run in runs), tuple(dict.fromkeys(reader.fitter.notes)))


def read_expected(given: Given, graph: onnx.GraphProto, store: Store, inner: Mapping[str, onnx.TypeProto]) -> Part:
    """Saved outputs, some or all, and any of the `inner` tensors by name. Of a file with several runs, the last."""
    slots = {value.name: Slot(value.name, _without_shape(value.type)) for value in graph.output}
    others = {name: Slot(name, _without_shape(known), False) for name, known in inner.items() if name not in slots}
    part = Reader("output", slots | others, Fitter(store)).read(given, "expected")[-1]
    if not part.feed:
        raise BisectError(
            f"{part.source} holds {listed(part.unknown)}, but the model's outputs are: {listed(slots)}. "
            "Save each array under the name of an output, or of a tensor inside the model."
        )
    return part


def _without_shape(declared: onnx.TypeProto) -> onnx.TypeProto:
    """Runtimes don't hold a model to the shapes that it declares for its outputs."""
    if not declared.HasField("tensor_type"):
        return declared
    return onnx.helper.make_tensor_type_proto(declared.tensor_type.elem_type, None)


def _groups(items: list[list[Part]]) -> Iterator[list[list[Part]]]:
    """Items belong together until a name comes again."""
    group: list[list[Part]] = []
    seen: set[str] = set()
    for item in items:
        names = {name for part in item for name in part.feed}
        if group and (names & seen or not names or not seen):
            yield group
            group, seen = [], set()
        group.append(item)
        seen |= names
    if group:
        yield group


def _runs(group: list[list[Part]]) -> Iterator[Part]:
    """An item that holds one run goes with every run of the others, as one size does with a folder of images."""
    count = max(map(len, group))
    if any(len(item) not in (1, count) for item in group):
        counts = listed(f"{len(item)} from {item[0].source} on" for item in group)
        raise BisectError(f"The inputs hold different numbers of runs: {counts}. Give as many of each, or one.")
    for index in range(count):
        parts = [item[index % len(item)] for item in group]
        yield Part(
            listed(dict.fromkeys(part.source for part in parts), most=3),
            {name: value for part in parts for name, value in part.feed.items()},
            tuple(name for part in parts for name in part.unknown),
        )


def _whole(run: Part, reader: Reader) -> Feed:
    missing = [slot for slot in reader.main if slot.required and slot.name not in run.feed]
    if missing and run.unknown:
        raise BisectError(
            f"{run.source} holds {listed(run.unknown)}, but the model needs {listed(missing)}. Rename it."
        )
    if missing:
        raise BisectError(
            f"The run with {run.source} lacks {listed(missing)}. Add it, as in --input {missing[0].name}=FILE."
        )
    if run.unknown:
        reader.fitter.notes.append(f"The model has no input named {listed(run.unknown)}, so that was left out.")
    for name, shape in reader.shapes.items():
        value = run.feed.get(name)
        if isinstance(value, Tensor) and value.shape != shape:
            raise BisectError(f"{run.source} holds {name} as {describe(value)}, not as --shape says. Leave that out.")
    return {slot.name: None for slot in reader.main} | dict(run.feed)
