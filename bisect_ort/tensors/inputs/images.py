"""An image as the array that a model's input asks for."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from PIL import Image, ImageOps

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.fit import is_float
from bisect_ort.tensors.inputs.options import InputOptions, parse_numbers
from bisect_ort.tensors.inputs.slots import Axes, Slot
from bisect_ort.tensors.store import Array

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_layout(axes: Axes | None) -> str | None:
    """`NCHW`, `NHWC`, `CHW` or `HWC`; None if these are not an image's axes."""
    if axes is None or len(axes) not in (3, 4):
        return None
    batch = "N" * (len(axes) - 3)
    for channels in _MODES:
        if channels in (axes[-3], axes[-1]):
            return batch + ("CHW" if axes[-3] == channels and axes[-1] != 3 else "HWC")
    return "NCHW" if batch and isinstance(axes[1], str) else None


def read_image(path: Path, slot: Slot, shape: Axes | None, options: InputOptions) -> tuple[Array, str]:
    """The array, and a sentence on how it was made."""
    axes = shape or slot.axes
    layout = image_layout(axes)
    if axes is None or layout is None or slot.element_type in (TensorProto.STRING, TensorProto.UNDEFINED):
        raise BisectError(
            f"{path} is an image, but {slot} has no axis of 1, 3 or 4 channels beside a height and a width. "
            "Give --shape, or save the array that your program makes of it."
        )
    sizes = {letter: axis for letter, axis in zip(layout, axes, strict=True) if isinstance(axis, int)}
    channels = sizes.get("C", 3)
    image = _open(path, _MODES[channels])
    size = sizes.get("W", image.width), sizes.get("H", image.height)
    if not 0 < size[0] * size[1] * sizes.get("N", 1) <= 1 << 28:
        raise BisectError(f"{path} can't be resized to {list(axes)}. Give another --shape.")
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32).reshape(size[1], size[0], channels)
    order = "grey" if channels == 1 else _MODES[channels]
    if options.image_bgr and channels > 1:
        pixels, order = pixels[..., [2, 1, 0, 3][:channels]], order.replace("RGB", "BGR")

    dtype = helper.tensor_dtype_to_np_dtype(slot.element_type)
    scale = options.image_scale if options.image_scale is not None else 1 if is_float(dtype) else 255
    if not 0 < scale < np.inf:
        raise BisectError(f"--image-scale {scale:g} must be the value of white, such as 1 or 255.")
    mean = _per_channel("--image-mean", options.image_mean or "0", channels)
    std = _per_channel("--image-std", options.image_std or "1", channels)
    if not std.all():
        raise BisectError("--image-std divides the pixels, so it can't be 0.")
    pixels = (pixels / np.float32(255 / scale) - mean) / std
    if "CHW" in layout:
        pixels = pixels.transpose(2, 0, 1)
    if "N" in layout:
        pixels = np.stack([pixels] * sizes.get("N", 1))

    steps = [layout, order, f"values 0 to {scale:g}"]
    steps += [f"minus {options.image_mean}"] if options.image_mean else []
    steps += [f"divided by {options.image_std}"] if options.image_std else []
    steps += [f"resized to {size[1]}x{size[0]}" if "H" in sizes or "W" in sizes else "in their own size"]
    steps += [f"repeated {sizes['N']} times"] if sizes.get("N", 1) > 1 else []
    return pixels, f"Images for {slot.name} were read as {', '.join(steps)}. The --image-* flags change this."


def _open(path: Path, mode: str) -> Image.Image:
    try:
        with Image.open(path, formats=["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM"]) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Converting 16 bits would clip them, not scale them.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert(mode)
    except Exception as error:  # Each decoder has its own.
        raise BisectError(f"{path} can't be read as an image ({error}). Save it again as PNG or JPEG.") from error


def _per_channel(flag: str, text: str, channels: int) -> Array:
    numbers = parse_numbers(text)
    if len(numbers) not in (1, channels):
        raise BisectError(f"{flag} {text} must be one number, or one for each of {channels} channels, between commas.")
    return np.array(numbers, np.float32)
