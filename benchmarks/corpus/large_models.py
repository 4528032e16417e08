"""Write one full-size model and its input: large_models.py MODEL FOLDER. `large` runs this where torch is installed."""

from __future__ import annotations

import itertools
import json
import math
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection import maskrcnn_resnet50_fpn

SEED = 0
STRIDES = (4, 8, 16, 32, 64)
SENTENCES = [
    "The detector finds every box, yet a few of its masks come back empty.",
    "Two programs may round the same sum differently without either being wrong.",
    "A short sentence.",
    "On Tuesday the ferry left forty minutes late, because fog had settled over the harbour during the night.",
]


def picture(height: int, width: int) -> torch.Tensor:
    """Coloured patches of several sizes over fine grain: no two places look alike, so no two scores tie."""
    random = np.random.RandomState(SEED)
    image = np.zeros((3, height, width))
    for patch in (1, 5, 19, 61):
        colours = random.rand(3, height // patch + 1, width // patch + 1)
        image += colours.repeat(patch, 1).repeat(patch, 2)[:, :height, :width] / 4
    return torch.from_numpy(image).float()


def seeded_mask_rcnn(**settings: int) -> nn.Module:
    """torchvision's Mask R-CNN with random weights, scaled so that activations stay near 1 as in a trained one."""
    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, **settings).eval().requires_grad_(False)
    random = np.random.RandomState(SEED)
    gains = {"rpn.head.bbox_pred": 0.2}
    gains |= {f"backbone.fpn.layer_blocks.{level}.0": gain for level, gain in enumerate((0.7, 0.9, 1.15, 1.75))}
    for name, layer in model.named_modules():
        if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
            inputs = layer.in_channels if isinstance(layer, nn.ConvTranspose2d) else layer.weight[0].numel()
            gain = gains.get(name, 0.7 if ".fpn." in name else 1.4)
            layer.weight.copy_(torch.from_numpy(random.randn(*layer.weight.shape) * gain / math.sqrt(inputs)))
            if layer.bias is not None:
                spread = 0.2 if "mask" in name else 0.02
                layer.bias.copy_(torch.from_numpy(random.randn(*layer.bias.shape) * spread))
        elif isinstance(layer, nn.BatchNorm2d):
            layer.weight.fill_(0.25 if name.endswith("bn3") else 1.0)
            layer.momentum = 1.0
    # One pass in training mode sets the batch norms' statistics. In float64 they are the same on every processor.
    model.backbone.double().train()(model.transform.normalize(picture(256, 320).double())[None])
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            frozen = ops.FrozenBatchNorm2d(layer.num_features)
            frozen.load_state_dict(layer.state_dict())
            model.set_submodule(name, frozen)
    return model.float().eval()


def decode(deltas: torch.Tensor, boxes: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """Shift and scale the boxes, then clip them: one that has left the picture ends up with no area."""
    size = boxes[..., 2:] - boxes[..., :2]
    centre = boxes[..., :2] + size * (0.5 + deltas[..., :2])
    half = 0.5 * size * deltas[..., 2:].clamp(max=4.0).exp()
    corners = torch.cat([centre - half, centre + half], -1)
    return torch.minimum(corners.clamp(min=0), torch.tensor([width, height, width, height], dtype=torch.float32))


def suppress(boxes: torch.Tensor, scores: torch.Tensor, groups: torch.Tensor, overlap: float) -> torch.Tensor:
    """Non-maximum suppression within each group, done in one call by moving the groups apart."""
    return ops.nms(boxes + (groups.float() * (boxes.max() + 1))[:, None], scores, overlap)


def pool(maps: list[torch.Tensor], boxes: torch.Tensor, side: int) -> torch.Tensor:
    """Crop each box from the pyramid level that suits its area, with half-pixel coordinates and adaptive sampling."""
    size = boxes[:, 2:] - boxes[:, :2]
    levels = (2 + torch.log2((size[:, 0] * size[:, 1]).sqrt() / 224 + 1e-8)).floor().clamp(0, 3).long()
    rois = torch.cat([torch.zeros_like(boxes[:, :1]), boxes], 1)
    crops = boxes.new_zeros((boxes.shape[0], 256, side, side))
    for level in range(4):
        chosen = torch.nonzero(levels == level)[:, 0]
        found = ops.roi_align(maps[level], rois[chosen], side, 1 / STRIDES[level], sampling_ratio=0, aligned=True)
        crops.index_put_((chosen,), found)
    return crops


class FlatMaskRCNN(nn.Module):
    """Mask R-CNN in the shape of a detectron2 export: one picture of a fixed size, no Loop or If, 28x28 masks."""

    def __init__(self, height: int, width: int, proposals: int, detections: int) -> None:
        super().__init__()
        stock = seeded_mask_rcnn()
        self.height, self.width, self.proposals, self.detections = height, width, proposals, detections
        self.normalize, self.backbone, self.rpn = stock.transform.normalize, stock.backbone, stock.rpn.head
        for name in ("box_head", "box_predictor", "mask_head", "mask_predictor"):
            self.add_module(name, getattr(stock.roi_heads, name))
        self.box_predictor.bbox_pred.weight.view(91, 4, -1)[:, :2] *= 12  # so that a few boxes leave the picture
        self.shapes = stock.rpn.anchor_generator.cell_anchors
        self.rows, self.columns = height + -height % 32, width + -width % 32

    def anchors(self, level: int) -> torch.Tensor:
        y, x = (torch.arange(0, end, STRIDES[level], dtype=torch.float32) for end in (self.rows, self.columns))
        y, x = torch.meshgrid(y, x, indexing="ij")
        return (torch.stack([x, y, x, y], -1).reshape(-1, 1, 4) + self.shapes[level]).reshape(-1, 4)

    def propose(self, maps: list[torch.Tensor]) -> torch.Tensor:
        found = []
        for level, (logits, deltas) in enumerate(zip(*self.rpn(maps), strict=True)):
            boxes = decode(deltas.permute(0, 2, 3, 1).reshape(-1, 4), self.anchors(level), self.height, self.width)
            scores, best = logits.permute(0, 2, 3, 1).reshape(-1).topk(min(self.proposals, int(logits.numel())))
            found.append((boxes[best], scores, torch.full_like(best, level)))
        boxes, scores, levels = map(torch.cat, zip(*found, strict=True))
        solid = torch.nonzero((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))[:, 0]
        boxes = boxes[solid]
        return boxes[suppress(boxes, scores[solid], levels[solid], 0.7)[: self.proposals]]

    def detect(self, maps: list[torch.Tensor], proposals: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits, deltas = self.box_predictor(self.box_head(pool(maps, proposals, 7)))
        deltas = deltas.reshape(-1, 91, 4) / torch.tensor([10.0, 10.0, 5.0, 5.0])
        boxes, scores = decode(deltas, proposals[:, None], self.height, self.width), logits.softmax(-1)
        likely = torch.nonzero(scores > 0.05)
        rows, labels = likely[:, 0], likely[:, 1]
        boxes, scores = boxes[rows, labels], scores[rows, labels]
        kept = suppress(boxes, scores, labels, 0.5)[: self.detections]
        return boxes[kept], labels[kept], scores[kept]

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        padded = functional.pad(self.normalize(image), (0, self.columns - self.width, 0, self.rows - self.height))
        maps = list(self.backbone(padded[None]).values())
        boxes, labels, scores = self.detect(maps, self.propose(maps))
        masks = self.mask_predictor(self.mask_head(pool(maps, boxes, 14)))
        return boxes, labels, scores, masks[torch.arange(masks.shape[0]), labels][:, None].sigmoid()


def export(model: nn.Module, image: torch.Tensor, batched: bool, folder: Path) -> None:
    names = {"input_names": ["image"], "output_names": ["boxes", "labels", "scores", "masks"]}
    counts = {name: {0: "detections"} for name in names["output_names"]}
    arguments = ([image] if batched else image,)
    torch.onnx.export(
        model.eval(), arguments, folder / "model.onnx", dynamo=False, opset_version=17, dynamic_axes=counts, **names
    )
    np.savez(folder / "run0.npz", image=image.numpy())


def flat(folder: Path, height: int, width: int, proposals: int, detections: int) -> None:
    export(FlatMaskRCNN(height, width, proposals, detections), picture(height, width), False, folder)


def stock(folder: Path) -> None:
    model = seeded_mask_rcnn(min_size=128, max_size=160, rpn_post_nms_top_n_test=50, box_detections_per_img=8)
    export(model, picture(128, 160), True, folder)


def minilm(folder: Path, file: str) -> None:
    """24 padded texts. Each word is a whole entry of the vocabulary, so no tokenizer is needed."""
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, f"onnx/{file}"), folder / "model.onnx")
    vocabulary = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
    texts = [" ".join(three).lower() for three in itertools.permutations(SENTENCES, 3)]
    rows = [["[CLS]", *re.findall(r"\w+|\S", text), "[SEP]"] for text in texts]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = [vocabulary[token] for token in row]
    np.savez(folder / "run0.npz", input_ids=ids, attention_mask=np.sign(ids), token_type_ids=np.zeros_like(ids))


MODELS = {
    "flat": lambda folder: flat(folder, 800, 1000, proposals=1000, detections=100),
    "flat-small": lambda folder: flat(folder, 128, 160, proposals=50, detections=8),
    "stock-small": stock,
    "minilm": lambda folder: minilm(folder, "model.onnx"),
    "minilm-quantized": lambda folder: minilm(folder, "model_quantized.onnx"),
}

if __name__ == "__main__":
    MODELS[sys.argv[1]](Path(sys.argv[2]))
