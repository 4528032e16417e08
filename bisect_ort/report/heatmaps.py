"""The images of an excerpt, as the page shows them."""

import base64
import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image

from bisect_ort.tensors.excerpt import Excerpt
from bisect_ort.tensors.planes import INF, LEVELS, NAN, Image, Plane

# Red, green, blue and opacity from -1 to 1. Zero is clear, so that one image suits a light and a dark page.
_RAMP = {
    -1.0: (24, 98, 235, 255),
    -0.5: (40, 150, 235, 165),
    0.0: (150, 160, 150, 0),
    0.5: (250, 150, 30, 175),
    1.0: (232, 62, 22, 255),
}
_NAN_COLOUR, _INF_COLOUR = (214, 31, 214, 255), (22, 190, 90, 255)


@dataclass(frozen=True)
class Axis:
    """The tensor's axis `number`, and the index at which a map's `first` and `last` cell start along it."""

    number: int
    first: int
    last: int


@dataclass(frozen=True)
class Map:
    """A cell at the top level stands for `scale`, and the fullest colour for `fullest`."""

    title: str
    image: Image | None
    scale: float
    fullest: float


def maps(excerpt: Excerpt, plane: Plane) -> list[Map]:
    sides = [("Reference", plane.reference), ("Suspect", plane.suspect)]
    found = [Map(title, image, plane.scale, plane.scale) for title, image in sides]
    if plane.difference:
        found.append(Map("Difference", plane.difference, plane.scale / plane.gain, _fullest_gap(excerpt.planes)))
    return found


def source(image: Image, boost: float = 1.0) -> str:
    """As a data URL, a pixel a cell. Each cell is coloured as if it were `boost` times as large."""
    picture = PIL.Image.frombytes("P", (image.columns, image.rows), image.cells)
    picture.putpalette(_palette(boost), "RGBA")
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def legend() -> str:
    return source(Image("", 1, 2 * LEVELS + 1, (1, 1), np.arange(-LEVELS, LEVELS + 1, dtype=np.int8).tobytes()))


def aspect(image: Image) -> float:
    """Width over height: the true one, within what leaves a picture to look at."""
    return round(min(max(image.columns * image.block[1] / (image.rows * image.block[0]), 0.75), 4), 3)


def axes(image: Image) -> tuple[Axis | None, Axis | None]:
    """Down and across. A vector has only the second, and a single value has neither."""
    cuts = [(number, cut) for number, cut in enumerate(_index_parts(image)) if ":" in cut]

    def axis(from_end: int, cells: int, block: int) -> Axis | None:
        if len(cuts) < from_end:
            return None
        number, cut = cuts[-from_end]
        first = int(cut.partition(":")[0] or 0)
        return Axis(number, first, first + (cells - 1) * block)

    return axis(2, image.rows, image.block[0]), axis(1, image.columns, image.block[1])


def for_script(title: str, image: Image, scale: float) -> dict[str, object]:
    """What it takes to tell a cell's index and value."""
    sizes = zip(axes(image), image.block, strict=True)
    return {
        "title": title,
        "rows": image.rows,
        "columns": image.columns,
        "index": _index_parts(image),
        "axes": [axis and {"number": axis.number, "first": axis.first, "block": block} for axis, block in sizes],
        "scale": scale,
        "cells": base64.b64encode(zlib.compress(image.cells)).decode(),
    }


def exact_values(excerpt: Excerpt) -> dict[str, tuple[str, str]]:
    """By index, the few values that a report holds in full."""
    return {str(list(each.index)): (each.reference, each.suspect) for each in excerpt.worst}


def _index_parts(image: Image) -> list[str]:
    return [part for part in image.at.strip("[]").split(", ") if part]


def _fullest_gap(planes: Sequence[Plane]) -> float:
    """One scale for the differences of all slices, so that the eye can compare them."""
    tops = [(_top_level(plane.difference), plane.scale / plane.gain) for plane in planes if plane.difference]
    worst_level, worst_scale = tops[0]
    # The worst slice's gaps may be cut off at its own scale. It must not look milder than the others for that.
    if worst_level == LEVELS:
        return worst_scale
    return max(level / LEVELS * scale for level, scale in tops) or worst_scale


def _top_level(image: Image) -> int:
    levels = np.abs(np.frombuffer(image.cells, np.int8))
    return int(levels[levels <= LEVELS].max(initial=0))


def _palette(boost: float) -> bytes:
    cells = np.arange(256, dtype=np.uint8).view(np.int8)
    places = cells / LEVELS * min(boost, LEVELS)
    channels = zip(*_RAMP.values(), strict=True)
    colours = np.stack([np.interp(places, list(_RAMP), channel) for channel in channels], axis=1)
    colours[cells == NAN] = _NAN_COLOUR
    colours[(cells == INF) | (cells == -INF)] = _INF_COLOUR
    return colours.round().astype(np.uint8).tobytes()
