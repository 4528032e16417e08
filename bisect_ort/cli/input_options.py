"""The flags that say where inputs come from."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False, rich_help_panel="Inputs")


Input = Annotated[
    list[str] | None,
    _option(
        "--input",
        "FILE",
        "A .npz, .npy, .pb, .json or raw .bin file, an image or a folder; or NAME=FILE. "
        "Repeat it for more inputs or more runs. Without it, inputs are generated.",
    ),
]
Dataset = Annotated[
    Path | None, _option("--dataset", "FOLDER", "Independent samples: a .npz file, image or test_data_set_N for each.")
]
Text = Annotated[
    Path | None, _option("--text", "FILE", "A sample or a prompt on each line, for the model's own tokenizer.")
]
Feedback = Annotated[
    list[str] | None,
    _option("--feedback", "OUTPUT=INPUT", "Each side feeds its own OUTPUT to its next run. Repeat it, or use one *."),
]
Generate = Annotated[int | None, _option("--generate", "N", "Decode N steps after each prompt of --text or --input.")]
Seed = Annotated[int, _option("--seed", "N", "The seed of generated inputs (default: 0).")]
Shape = Annotated[
    list[str] | None, _option("--shape", "NAME=1x3x224x224", "The shape of a generated input, a raw file or an image.")
]
Range = Annotated[list[str] | None, _option("--range", "NAME=LOW:HIGH", "The values of a generated input.")]
ImageScale = Annotated[
    float | None, _option("--image-scale", "WHITE", "The value of a white pixel (default: 1, or 255 for integers).")
]
ImageMean = Annotated[str | None, _option("--image-mean", "A,B,C", "Subtract this from the scaled channels.")]
ImageStd = Annotated[str | None, _option("--image-std", "A,B,C", "Then divide them by this.")]
ImageBgr = Annotated[bool, _option("--image-bgr", "", "Order the channels as OpenCV does: blue first.")]
