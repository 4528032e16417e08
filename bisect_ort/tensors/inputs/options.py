"""How to read or generate inputs, and the syntax of `--shape` and `--range`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.slots import Slot, listed, main_slots


@dataclass(frozen=True)
class InputOptions:
    """Each field is the flag of the same name, in the same syntax."""

    seed: int = 0
    shapes: Sequence[str] = ()
    ranges: Sequence[str] = ()
    image_scale: float | None = None
    image_mean: str | None = None
    image_std: str | None = None
    image_bgr: bool = False


def parse_shapes(words: Sequence[str], slots: Mapping[str, Slot]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for slot, text in _by_input("--shape", words, slots):
        if not re.fullmatch(r"(?i)([0-9]{1,18}(\s*[x\u00d7,_]\s*[0-9]{1,18})*,?)?", text):
            raise BisectError(f"--shape {slot.name}={text} is no shape. Write it as in {slot.name}=1x3x224x224.")
        shape = tuple(int(size) for size in re.findall("[0-9]+", text))
        if not slot.takes(shape):
            raise BisectError(f"--shape {slot.name}={text} does not fit the model's input {slot}.")
        shapes[slot.name] = shape
    return shapes


def parse_ranges(words: Sequence[str], slots: Mapping[str, Slot]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for slot, text in _by_input("--range", words, slots):
        ends = parse_numbers(text.replace(":", ","))
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise BisectError(
                f"--range {slot.name}={text} is no range. Write the lowest value and then the highest, "
                f"as in {slot.name}=0:255, or one value."
            )
        ranges[slot.name] = ends[0], ends[-1]
    return ranges


def parse_numbers(text: str) -> list[float]:
    """Finite numbers between commas; none if the text is anything else."""
    try:
        numbers = [float(word) for word in text.strip("[]() ").split(",")]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _by_input(flag: str, words: Sequence[str], slots: Mapping[str, Slot]) -> Iterator[tuple[Slot, str]]:
    main = main_slots(slots.values())
    for word in words:
        name, named, text = word.rpartition("=")
        slot = slots.get(name) or slots.get(name.strip()) if named else main[0] if len(main) == 1 else None
        if slot is None:
            raise BisectError(f"{flag} {word} must start with an input's name and `=`. The model has: {listed(main)}.")
        yield slot, text.strip("[]() ")
