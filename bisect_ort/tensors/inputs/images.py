"""An image as the array that a model's input asks for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.fit import is_float
from bisect_ort.tensors.inputs.options import InputOptions, parse_numbers
from bisect_ort.tensors.inputs.slots import Axes, Slot
from bisect_ort.tensors.store import Array

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class _Picture:
    """`white` is None for floats and signed integers, which have none."""

    image: Image.Image
    white: int | None
    has_more_pages: bool


def image_layout(axes: Axes | None) -> str | None:
    """`NCHW`, `NHWC`, `CHW` or `HWC`; None if these are not an image's axes."""
    if axes is None or len(axes) not in (3, 4):
        return None
    batch = "N" * (len(axes) - 3)
    for channels in _MODES:
        if channels in (axes[-3], axes[-1]):
            return batch + ("CHW" if axes[-3] == channels and axes[-1] != 3 else "HWC")
    return "NCHW" if batch and isinstance(axes[1], str) else None


def read_image(path: Path, slot: Slot, shape: Axes | None, options: InputOptions) -> tuple[Array, list[str]]:
    """The array, and sentences on how it was made."""
    axes = shape or slot.axes
    layout = image_layout(axes)
    if axes is None or layout is None or slot.element_type in (TensorProto.STRING, TensorProto.UNDEFINED):
        raise BisectError(
            f"{path} is an image, but {slot} has no axis of 1, 3 or 4 channels beside a height and a width. "
            "Give --shape, or save the array that your program makes of it."
        )
    sizes = {letter: axis for letter, axis in zip(layout, axes, strict=True) if isinstance(axis, int)}
    channels = sizes.get("C", 3)
    picture = _open(path, _MODES[channels])
    size = sizes.get("W", picture.image.width), sizes.get("H", picture.image.height)
    if not 0 < size[0] * size[1] * sizes.get("N", 1) <= 1 << 28:
        raise BisectError(f"{path} can't be resized to {list(axes)}. Give another --shape.")
    pixels = _resized(picture, size, channels)
    order = "grey" if channels == 1 else _MODES[channels]
    if options.image_bgr and channels > 1:
        pixels, order = pixels[..., [2, 1, 0, 3][:channels]], order.replace("RGB", "BGR")

    dtype = helper.tensor_dtype_to_np_dtype(slot.element_type)
    scale = options.image_scale
    if scale is None:
        scale = 1 if is_float(dtype) or not picture.white else 255 if dtype.itemsize == 1 else picture.white
    if not 0 < scale < np.inf:
        raise BisectError(f"--image-scale {scale:g} must be the value of white, such as 1 or 255.")
    mean = _per_channel("--image-mean", options.image_mean or "0", channels)
    std = _per_channel("--image-std", options.image_std or "1", channels)
    if not std.all():
        raise BisectError("--image-std divides the pixels, so it can't be 0.")
    pixels = pixels / np.float32((picture.white or 1) / scale)
    is_rounded = picture.white == 65535 and not is_float(dtype)
    pixels = ((pixels.round() if is_rounded else pixels) - mean) / std
    if "CHW" in layout:
        pixels = pixels.transpose(2, 0, 1)
    if "N" in layout:
        pixels = np.stack([pixels] * sizes.get("N", 1))

    steps = [layout, order, f"values 0 to {scale:g}" if picture.white else f"the stored values times {scale:g}"]
    steps += [f"{'rounded ' * is_rounded}from 16 bits, where white is 65535"] if picture.white == 65535 else []
    steps += [f"minus {options.image_mean}"] if options.image_mean else []
    steps += [f"divided by {options.image_std}"] if options.image_std else []
    steps += [f"resized to {size[1]}x{size[0]}" if "H" in sizes or "W" in sizes else "in their own size"]
    steps += [f"repeated {sizes['N']} times"] if sizes.get("N", 1) > 1 else []
    notes = [f"Images for {slot.name} were read as {', '.join(steps)}. The --image-* flags change this."]
    if picture.has_more_pages:
        notes.append(f"Of a {path.suffix} file, all pages or frames but the first were left out. Save each by itself.")
    return pixels, notes


def _open(path: Path, mode: str) -> _Picture:
    """Grey of more than 8 bits comes as floats, since any other mode would clip it."""
    try:
        with Image.open(path, formats=["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM"]) as file:
            is_deep_grey = file.mode == "F" or file.mode.startswith("I")
            if not is_deep_grey and _has_over_8_bits(file):
                raise BisectError(
                    f"{path} has several channels of more than 8 bits, which would be cut to 8. "
                    "Save the array that your program makes of it with `numpy.save`."
                )
            # Some cameras put a preview into a JPEG, which Pillow calls MPO.
            has_more_pages = getattr(file, "is_animated", False) and file.format != "MPO"
            image = ImageOps.exif_transpose(file)
            if not is_deep_grey:
                return _Picture(image.convert(mode), 255, has_more_pages)
            is_16_bits = file.mode.startswith("I;16") or (file.mode == "I" and file.format != "TIFF")
            floats = Image.fromarray(np.asarray(image).astype(np.float32))
            return _Picture(floats, 65535 if is_16_bits else None, has_more_pages)
    except BisectError:
        raise
    except Exception as error:  # Each decoder has its own.
        raise BisectError(f"{path} can't be read as an image ({error}). Save it again as PNG or JPEG.") from error


def _has_over_8_bits(file: ImageFile.ImageFile) -> bool:
    """Pillow's mode does not tell: it reads such colours as plain RGB."""
    if isinstance(file, TiffImageFile):
        return bool(np.max(file.tag_v2.get(BITSPERSAMPLE, 1)) > 8)
    match file.format, file.tile[0][3] if file.tile else None:
        case "PNG", str(layout):
            return ";16" in layout
        case "PPM", (_, int(white)):
            return white > 255
    return False


def _resized(picture: _Picture, size: tuple[int, int], channels: int) -> Array:
    """As height, width and channels."""
    pixels = np.atleast_3d(np.asarray(picture.image.resize(size, Image.Resampling.BILINEAR), np.float32))
    if pixels.shape[-1] == channels:
        return pixels
    opaque = np.full_like(pixels, picture.white or 1)
    return np.concatenate([pixels, pixels, pixels, opaque][:channels], -1)


def _per_channel(flag: str, text: str, channels: int) -> Array:
    numbers = parse_numbers(text)
    if len(numbers) not in (1, channels):
        raise BisectError(f"{flag} {text} must be one number, or one for each of {channels} channels, between commas.")
    return np.array(numbers, np.float32)
