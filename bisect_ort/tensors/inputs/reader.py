"""Reads a file or a folder, and decides which of the model's names each value belongs to."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import formats, images
from bisect_ort.tensors.inputs.fit import Fitter
from bisect_ort.tensors.inputs.foreign import check_readable, is_pickle
from bisect_ort.tensors.inputs.options import InputOptions
from bisect_ort.tensors.inputs.slots import Slot, listed, main_slots
from bisect_ort.tensors.store import Array, Feed

# A path or `NAME=PATH`, arrays by name, or the only array.
Given: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike] | Array

_RAW = (".bin", ".raw", ".dat")
_FORMS = "a .npz, .npy, .pb, .json or raw .bin file, an image, or a folder of images or of test_data_set_N folders"


@dataclass(frozen=True)
class Part:
    """The values of one run, or some of them."""

    source: str
    feed: Feed
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reader:
    role: str  # "input" or "output"
    slots: Mapping[str, Slot]
    fitter: Fitter
    options: InputOptions = field(default_factory=InputOptions)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    may_lack: Collection[str] = ()

    @property
    def main(self) -> list[Slot]:
        return [slot for slot in main_slots(self.slots.values()) if slot.name not in self.may_lack]

    def read(self, given: Given, label: str) -> list[Part]:
        """A part for each run that it holds. Values that come from no file are called `label`."""
        if isinstance(given, Mapping):
            return [self.named(given, label)]
        if not isinstance(given, str | os.PathLike):
            if len(self.main) != 1:
                raise BisectError(
                    f"An array does not say which {self.role} it is, and the model has: {listed(self.main)}. "
                    "Pass a mapping from names to arrays."
                )
            return [self.named({self.main[0].name: given}, label)]
        slot, path = self._split(given)
        try:
            return list(self._folder(path, slot) if path.is_dir() else self._file(path, slot))
        except OSError as error:
            if error.filename is None or Path(error.filename).is_relative_to(self.fitter.store.folder):
                raise
            raise BisectError(f"{error.filename} can't be read: {error.strerror}.") from error

    def named(self, values: Mapping[str, object], source: str) -> Part:
        if values and list(values) == [f"arr_{i}" for i in range(len(values))] and "arr_0" not in self.slots:
            values = self._by_position(list(values.values()), source)
        known = {name: value for name, value in values.items() if name in self.slots}
        feed = {name: self.fitter.fit(value, self.slots[name], source) for name, value in known.items()}
        return Part(source, feed, tuple(name for name in values if name not in known))

    def _split(self, word: str | os.PathLike[str]) -> tuple[Slot | None, Path]:
        # Both a name and a path may hold `=`.
        if isinstance(word, str) and "=" in word:
            for name in sorted(self.slots, key=len, reverse=True):
                if word.startswith(f"{name}="):
                    return self.slots[name], Path(os.path.expanduser(word[len(name) + 1 :]))
            name, _, rest = word.partition("=")
            if not os.path.exists(word) and os.path.exists(rest):
                raise BisectError(f"The model has no {self.role} named {name}. It has: {listed(self.main)}.")
        return None, Path(word)

    def _folder(self, folder: Path, slot: Slot | None) -> Iterator[Part]:
        entries = entries_of(folder)
        sets = [path for path in entries if is_test_data_set(path)]
        protos = [path for path in entries if re.fullmatch(rf"{self.role}_\d+\.pb", path.name)]
        pictures = [path for path in entries if path.suffix.lower() in images.SUFFIXES]
        # Inputs and expected outputs lie side by side.
        test_data = [path for path in entries if re.fullmatch(r"(input|output)_\d+\.pb", path.name)]
        self.fitter.notes.extend(left_out(folder, entries, sets or (test_data if protos else pictures or test_data)))
        if sets:
            for path in sets:
                yield from self._folder(path, slot)
        elif protos or is_test_data_set(folder):
            parts = [self._proto(path, None) for path in protos]
            feed = {name: value for part in parts for name, value in part.feed.items()}
            yield Part(folder.resolve().name, feed)
        elif pictures:
            for path in pictures:
                yield from self._file(path, slot or self._only_slot(folder))
        elif any(path.suffix.lower() == ".npz" for path in entries):
            raise BisectError(f"{folder} holds .npz files. Give it as --dataset, which takes each as a sample.")
        else:
            raise BisectError(f"{folder} holds no images and no {self.role}_N.pb files. Pass {_FORMS}.")

    def _file(self, path: Path, slot: Slot | None) -> Iterator[Part]:
        suffix = path.suffix.lower()
        # An empty optional is an empty message.
        if suffix == ".pb" and path.is_file():
            yield self._proto(path, slot)
            return
        head = check_readable(path)
        if is_pickle(head) and (suffix not in _RAW or head.startswith(b"PK")):
            raise BisectError(f"{path} {formats.PICKLE_ADVICE}")
        if head.startswith(b"\x93NUMPY") or suffix in (".npy", ".npz"):
            with path.open("rb") as file:
                yield from self._parts(formats.read_numpy(file, str(path)), path, slot)
        elif suffix == ".json":
            yield from self._parts(formats.read_json(path), path, slot)
        elif suffix in _RAW:
            slot = slot or self._only_slot(path)
            array = formats.read_raw(path, slot, self.shapes.get(slot.name))
            self.fitter.notes.append(f"Raw bytes for {slot.name} were read as {array.dtype.name}{list(array.shape)}.")
            yield self.named({slot.name: array}, path.name)
        elif suffix in images.SUFFIXES:
            slot = slot or self._only_slot(path)
            pixels, notes = images.read_image(path, slot, self.shapes.get(slot.name), self.options)
            self.fitter.notes.extend(notes)
            # The notes above tell of this conversion.
            value = [pixels] if slot.kind == "sequence" else pixels
            yield Part(path.name, {slot.name: Fitter(self.fitter.store).fit(value, slot, path.name)})
        else:
            raise BisectError(f"{path} is of no known form. Pass {_FORMS}.")

    def _parts(self, content: object, path: Path, slot: Slot | None) -> Iterator[Part]:
        runs: list[Any] = content if isinstance(content, list) and content else [content]
        # A JSON object is a run, unless a map is expected and the object doesn't name it.
        only = slot or (self.main[0] if len(self.main) == 1 else None)
        wants_map = only is not None and "map" in (only.kind, only.inner.kind)
        if not all(isinstance(run, dict) and not (only and wants_map and only.name not in run) for run in runs):
            yield self.named({(slot or self._only_slot(path)).name: content}, path.name)
            return
        for number, run in enumerate(runs, 1):
            if slot is not None:
                if slot.name not in run and len(run) != 1:
                    raise BisectError(f"{path} holds {listed(run)}, and none is {slot.name}. Save that one by itself.")
                run = {slot.name: run[slot.name] if slot.name in run else next(iter(run.values()))}
            yield self.named(run, path.name if len(runs) == 1 else f"{path.name} #{number}")

    def _proto(self, path: Path, slot: Slot | None) -> Part:
        """By the name inside if the model has it, else by the number in the file's name, as onnx_test_runner does."""
        number = re.fullmatch(rf"{self.role}_(\d+)", path.stem)
        # Old models list their initializers first, and test data leaves those out.
        main = main_slots(self.slots.values())
        in_order = main + [other for other in self.slots.values() if other not in main]
        guess = slot or (in_order[int(number[1])] if number and int(number[1]) < len(in_order) else None)
        kind = (guess or self.slots.get(path.stem) or in_order[0]).kind if in_order else "tensor"
        if kind != "optional":
            check_readable(path)
        name, value = formats.read_proto(path, kind)
        slot = slot or self.slots.get(name) or guess or self._only_slot(path)
        if name and name != slot.name:
            self.fitter.notes.append(f"{path.name} is named {name} inside, and was taken as {slot.name}.")
        return self.named({slot.name: value}, path.name)

    def _only_slot(self, path: Path) -> Slot:
        """Where a value without a name goes."""
        if path.stem in self.slots:
            return self.slots[path.stem]
        if len(self.main) != 1:
            raise BisectError(
                f"{path} does not say which {self.role} it is, and the model has: {listed(self.main)}. "
                f"Write NAME={path}, or save them all by name in a .npz file."
            )
        return self.main[0]

    def _by_position(self, values: list[object], source: str) -> dict[str, object]:
        if len(values) != len(self.main):
            raise BisectError(
                f"{source} holds {len(values)} arrays without names, and the model's {self.role}s are: "
                f"{listed(self.main)}. Save them by name, as in `numpy.savez(file, name=array)`."
            )
        names = [slot.name for slot in self.main]
        self.fitter.notes.append(f"The arrays of {source} have no names, and were taken as {listed(names)}.")
        return dict(zip(names, values, strict=True))


def paths_in(word: str | Path) -> list[Path]:
    """Each file that `PATH` or `NAME=PATH` may mean, before the model's names are known."""
    tails = [word[at.end() :] for at in re.finditer("=", word)] if isinstance(word, str) else []
    return [Path(word), *map(Path, filter(os.path.exists, map(os.path.expanduser, filter(None, tails))))]


def is_test_data_set(path: Path) -> bool:
    return bool(re.fullmatch(r"test_data_set_\d+", path.name))


def entries_of(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_in_number_order)


def left_out(folder: Path, entries: Collection[Path], taken: Collection[Path]) -> list[str]:
    """A note on what a folder holds besides. A model belongs beside its test data."""
    names = [path.name for path in sorted(set(entries).difference(taken)) if path.suffix != ".onnx"]
    return [f"Of {folder.resolve().name}, this was left out: {listed(names, 3)}."] * bool(names)


def _in_number_order(path: Path) -> list[str]:
    """So that frame2 comes before frame10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", path.name)]
