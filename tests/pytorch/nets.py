"""Small networks with one mistake each. Run as a script, it exports them all into the working folder."""

import copy

import numpy as np
import torch
from torch import nn


class Centered(nn.Module):
    def forward(self, x):
        return x - x.mean(1, keepdim=True)


class FrozenSize(nn.Module):
    """Its error is a shift, which the next block's centering undoes."""

    def forward(self, x):
        return x - x.sum(1, keepdim=True) / int(x.shape[1])


class FrozenView(nn.Module):
    def forward(self, x):
        return x.reshape(2, int(x.shape[1]) * 8).softmax(-1).reshape(x.shape)


class Clamped(nn.Module):
    """The branch that was traced has no node of its own, and every block has the same activation."""

    def __init__(self):
        super().__init__()
        self.activation = nn.Tanh()

    def forward(self, x):
        if x.shape[1] > 8:
            x = x.clamp(-0.5, 0.5)
        return self.activation(x)


class Skipping(nn.Module):
    """The export has a node where PyTorch has none, just before a sound module."""

    def __init__(self):
        super().__init__()
        self.sound = nn.Linear(8, 8)

    def forward(self, x):
        return self.sound(x if x.shape[1] > 8 else x.tanh())


class Norm(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.before, self.mix, self.after = nn.Linear(8, 8), mix, nn.Linear(8, 8)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.after(self.mix(self.before(x)))
        y += self.relu(self.relu(x * 1.5) - 0.25)
        return y, None


class Net(nn.Module):
    def __init__(self, mixes):
        super().__init__()
        torch.manual_seed(0)
        self.blocks, self.head = nn.ModuleList(map(Block, mixes)), nn.Linear(8, 3)

    def forward(self, x, bias):
        for block in self.blocks:
            x, _ = block(x)
        return {"logits": self.head(x + 2 * bias), "hidden": x}


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d((5, 1), 1, (2, 0), count_include_pad=True)

    def forward(self, x, bias):
        return self.pool((x + bias).sin()[None]).cos()


class Encoder(nn.Module):
    """Its parameters are in BERT's order."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.types = nn.Embedding(9, 4), nn.Embedding(2, 4)

    def forward(self, input_ids, attention_mask=None, token_type_ids=None):
        x = self.words(input_ids) + self.types(token_type_ids)
        return (x if attention_mask is None else x * attention_mask[..., None]).sum(1)


def encoder():
    return Encoder().eval()


def export_encoders():
    # A tokenizer's order.
    rows = {"input_ids": [3, 4, 5, 0], "token_type_ids": [0, 0, 1, 0], "attention_mask": [1, 1, 1, 0]}
    feed = {name: torch.tensor([row]) for name, row in rows.items()}
    two = {name: feed[name] for name in ("input_ids", "token_type_ids")}
    renamed = ["input_ids", "token_type_ids", "mask"]
    for name, names in ("swapped", list(feed)), ("swapped_and_renamed", renamed):
        torch.onnx.export(encoder(), tuple(feed.values()), f"{name}.onnx", input_names=names, dynamo=False)
        np.savez(name, **dict(zip(names, feed.values(), strict=True)))
        np.save(name, encoder()(**feed).detach())
    for name, given in ("by_keywords", feed), ("skips", two):
        torch.onnx.export(encoder(), (), f"{name}.onnx", kwargs=given, external_data=False)
        np.savez(name, **given)
        np.save(name, encoder()(**given).detach())


def net(mix, others=Centered):
    return Net([others(), mix, others(), others()]).eval()


def sound():
    return net(nn.LeakyReLU(0.2))


def frozen_size():
    return net(FrozenSize())


def frozen_view():
    return net(FrozenView())


def clamped():
    return net(Clamped(), nn.Tanh)


def skipping():
    torch.manual_seed(1)
    return net(Skipping())


def norm():
    return net(Norm(8))


def dropout():
    return net(nn.Dropout(0.3))


def two_mistakes():
    return Net([FrozenSize(), nn.Tanh(), Clamped()]).eval()


def pooled():
    return Pooled().eval()


def no_module():
    return 3


def export(name, module, dynamo=False):
    example = torch.randn(2, 6, 8), torch.randn(2, 6, 8)
    if dynamo:
        options = {"dynamic_shapes": [{1: torch.export.Dim.DYNAMIC}] * 2, "external_data": False}
    else:
        options = {"dynamic_axes": {"x": {1: "length"}, "bias": {1: "length"}}, "opset_version": 19}
        options |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": not module.training}
    torch.onnx.export(module, example, f"{name}.onnx", input_names=["x", "bias"], dynamo=dynamo, **options)


if __name__ == "__main__":
    for build in (sound, frozen_size, frozen_view, clamped, skipping, two_mistakes, pooled):
        export(build.__name__, build())
    for build in (sound, clamped):
        export(f"{build.__name__}_dynamo", build(), dynamo=True)
    for build in (norm, dropout):
        export(build.__name__, build().train())
    other_weights, other_slope = sound(), copy.deepcopy(sound())
    other_weights.blocks[2].before.weight.data[0] += 0.01
    other_slope.blocks[1].mix.negative_slope = 0.01
    export_encoders()
    export("other_weights", other_weights)
    export("other_slope", other_slope)
    np.savez("feed.npz", x=torch.randn(2, 12, 8).numpy(), bias=torch.randn(2, 12, 8).numpy())
