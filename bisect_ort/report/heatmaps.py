"""The images of an excerpt, as the page shows them."""

import base64
import io

import numpy as np
import PIL.Image

from bisect_ort.tensors.planes import INF, LEVELS, NAN, Image

# Red, green, blue and opacity from -1 to 1. Zero is clear, so that one image suits a light and a dark page.
_RAMP = {
    -1.0: (24, 98, 235, 255),
    -0.5: (40, 150, 235, 165),
    0.0: (150, 160, 150, 0),
    0.5: (250, 150, 30, 175),
    1.0: (232, 62, 22, 255),
}
_NAN_COLOUR, _INF_COLOUR = (214, 31, 214, 255), (22, 190, 90, 255)


def source(image: Image) -> str:
    """As a data URL, a pixel a cell."""
    picture = PIL.Image.frombytes("P", (image.columns, image.rows), image.cells)
    picture.putpalette(_palette(), "RGBA")
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def legend() -> str:
    return source(Image("", 1, 2 * LEVELS + 1, (1, 1), np.arange(-LEVELS, LEVELS + 1, dtype=np.int8).tobytes()))


def aspect(image: Image) -> float:
    """Width over height: the true one, within what leaves a picture to look at."""
    return round(min(max(image.columns * image.block[1] / (image.rows * image.block[0]), 0.75), 4), 3)


def _palette() -> bytes:
    cells = np.arange(256, dtype=np.uint8).view(np.int8)
    channels = zip(*_RAMP.values(), strict=True)
    colours = np.stack([np.interp(cells / LEVELS, list(_RAMP), channel) for channel in channels], axis=1)
    colours[cells == NAN] = _NAN_COLOUR
    colours[(cells == INF) | (cells == -INF)] = _INF_COLOUR
    return colours.round().astype(np.uint8).tobytes()
