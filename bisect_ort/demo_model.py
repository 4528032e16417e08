"""The demo's model: a small detector with random weights, which meets a real bug in a released runtime.

In releases 1.21 to 1.24, an AveragePool-19 over tall strips with count_include_pad=1 leaves the bottom padding out
of its divisor, so the last rows come out too large. Only the mask head pools that way.
"""

import io
import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from bisect_ort.errors import BisectError
from bisect_ort.tensors.store import Array

# Both are pinned, so that the demo is the same whatever is installed.
SUSPECT = "cpu@1.24.4"
REFERENCE = "cpu@1.32.0"

_DETECTOR = """
<ir_version: 9, opset_import: ["" : 19]>
detector (float[1, 3, 64, 64] image) => (float[4, 4] boxes, float[4] scores, float[4, 1, 32, 32] masks)
<
    float pixel_mean = {0.45}, float image_side = {64}, int64[1] most_detections = {4},
    int64[1] flat = {-1}, int64[2] rows_of_4 = {-1, 4}, int64[2] rows_of_8 = {-1, 8},
    int64[2] planes = {8, -1}, int64[4] mask_shape = {4, 1, 32, 32}
>
{
    [Center]           centered = Sub (image, pixel_mean)
    [Stem_Conv]        stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (centered, stem_w)
    [Stem_Relu]        stem_out = Relu (stem)
    [Stem_Pool]        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (stem_out)
    [Block_Conv1]      inner = Conv <pads = [1, 1, 1, 1]> (pooled, block1_w)
    [Block_Relu1]      inner_out = Relu (inner)
    [Block_Conv2]      residual = Conv <pads = [1, 1, 1, 1]> (inner_out, block2_w)
    [Block_Add]        summed = Add (pooled, residual)
    [Block_Relu2]      features = Relu (summed)

    [Neck_Pool]        cells = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (features)
    [Score_Conv]       score_map = Conv (cells, score_w)
    [Score_Flatten]    logits = Reshape (score_map, flat)
    [Score_Sigmoid]    all_scores = Sigmoid (logits)
    [Keep_Best]        scores, kept = TopK (all_scores, most_detections)

    [Box_Conv]         box_map = Conv (cells, box_w)
    [Box_Transpose]    box_cells = Transpose <perm = [0, 2, 3, 1]> (box_map)
    [Box_Flatten]      box_rows = Reshape (box_cells, rows_of_4)
    [Box_Gather]       box_logits = Gather (box_rows, kept)
    [Box_Sigmoid]      box_shares = Sigmoid (box_logits)
    [Box_Scale]        boxes = Mul (box_shares, image_side)

    [Mask_Conv]        coarse = Conv <pads = [1, 1, 1, 1]> (features, mask_w)
    [Mask_Relu]        coarse_out = Relu (coarse)
    [Mask_Smooth]      smooth = AveragePool <kernel_shape = [5, 1], pads = [2, 0, 2, 0], count_include_pad = 1> (
                           coarse_out)
    [Mask_Upsample]    fine = ConvTranspose <strides = [2, 2]> (smooth, upsample_w)
    [Mask_Flatten]     prototypes = Reshape (fine, planes)
    [Weight_Conv]      weight_map = Conv (cells, weight_w)
    [Weight_Transpose] weight_cells = Transpose <perm = [0, 2, 3, 1]> (weight_map)
    [Weight_Flatten]   weight_rows = Reshape (weight_cells, rows_of_8)
    [Weight_Gather]    weights = Gather (weight_rows, kept)
    [Mask_Combine]     mask_rows = MatMul (weights, prototypes)
    [Mask_Reshape]     mask_logits = Reshape (mask_rows, mask_shape)
    [Mask_Sigmoid]     masks = Sigmoid (mask_logits)
}
"""
_WEIGHTS = {
    "stem_w": (16, 3, 3, 3),
    "block1_w": (16, 16, 3, 3),
    "block2_w": (16, 16, 3, 3),
    "score_w": (1, 16, 1, 1),
    "box_w": (4, 16, 1, 1),
    "mask_w": (8, 16, 3, 3),
    "upsample_w": (8, 8, 2, 2),
    "weight_w": (8, 16, 1, 1),
}


def write_demo(folder: Path) -> tuple[Path, Path]:
    """Writes the model and its input, and returns their paths."""
    model = onnx.parser.parse_model(_DETECTOR)
    # Unlike numpy's newer generators, this one gives the same numbers in every release.
    random = np.random.RandomState(0)
    for name, shape in _WEIGHTS.items():
        values = random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    image = io.BytesIO()
    np.save(image, _discs())
    return _write(folder / "detector.onnx", model.SerializeToString()), _write(folder / "image.npy", image.getvalue())


def _write(path: Path, data: bytes) -> Path:
    try:
        if path.exists() and path.read_bytes() != data:
            raise BisectError(f"{path} exists, and is not the demo's. Name another folder with --out.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise BisectError(f"Cannot write {path}: {error.strerror}. Name another folder with --out.") from error
    return path


def _discs() -> Array:
    """Three coloured discs on a gradient."""
    y, x = np.mgrid[:64, :64]
    image = np.stack([x / 128, y / 128, 1 - (x + y) / 128])
    discs = (18, 16, 11, (1, 0.2, 0.1)), (46, 24, 9, (0.1, 0.9, 0.3)), (44, 52, 14, (1, 1, 0))
    for row, column, radius, colour in discs:
        image[:, (y - row) ** 2 + (x - column) ** 2 < radius**2] = np.array(colour)[:, None]
    return image[None].astype(np.float32)
