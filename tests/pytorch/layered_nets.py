"""Networks with containers, old operators and batch norms. Run as a script, it exports them into the working folder."""

import numpy as np
import torch
from torch import nn


class Pool(nn.Module):
    def forward(self, x):
        return x - x.sum(-1, keepdim=True) / int(x.shape[-1])


class Centered(nn.Module):
    def forward(self, x):
        return x - x.mean(-1, keepdim=True)


class Upsampled(nn.Module):
    def forward(self, x):
        return nn.functional.interpolate(x.sin() * 2, scale_factor=2.0, mode="bilinear").cos() + 1


class Curved(nn.Module):
    def forward(self, x):
        return (x * 3).sin().sigmoid().exp() + 1


class Stage(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.before, self.mix = nn.Conv2d(4, 4, 1), mix

    def forward(self, x):
        return self.mix(self.before(x)).tanh()


class Keyed(nn.Module):
    """Its layers are in containers that are never called, two of which have the same key."""

    def __init__(self):
        super().__init__()
        holder = nn.Module()
        holder.layers = nn.ModuleDict({"last": Stage(Pool())})
        self.stages = nn.ModuleDict({"first": Stage(nn.Tanh()), "inner": nn.ModuleList([holder])})
        self.convs = nn.ModuleDict({"a": nn.Conv2d(4, 4, 1), "b": nn.Conv2d(4, 4, 1)})
        self.mixes = nn.ModuleDict({"a": Pool(), "b": nn.Tanh()})

    def forward(self, x):
        x = self.stages["inner"][0].layers["last"](self.stages["first"](x))
        for key, conv in self.convs.items():
            x = self.mixes[key](conv(x)).sin()
        return x


def seeded(make):
    torch.manual_seed(0)
    return make().eval()


def keyed():
    return seeded(Keyed)


def staged(mix):
    return seeded(lambda: nn.Sequential(Stage(nn.Tanh()), Stage(mix()), Stage(nn.Tanh())))


def upsampled():
    return staged(Upsampled)


def curved():
    return staged(Curved)


def pooled():
    """A quantized layer reads the mistake's result itself."""
    return staged(lambda: nn.Sequential(Pool(), nn.Conv2d(4, 4, 1)))


def normed():
    net = seeded(
        lambda: nn.Sequential(*(nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU()) for _ in "ab"))
    )
    for _, norm, _ in net:
        norm.running_mean.normal_(std=0.3)
        norm.running_var.uniform_(0.3, 1.2)
        norm.bias.data.uniform_(0.2, 0.8)
    return net


class Precise(nn.Module):
    """It doubles its input unless PyTorch would let a GPU use TF32."""

    def forward(self, x):
        backends = torch.backends
        allowed = [each.fp32_precision for each in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)]
        return x if "tf32" in allowed or backends.cudnn.allow_tf32 or backends.cuda.matmul.allow_tf32 else x + x


def asking_for_tf32():
    torch.set_float32_matmul_precision("high")
    torch.backends.fp32_precision = torch.backends.cudnn.fp32_precision = "tf32"
    return Precise().eval()


def export(name, module, dynamo=False, **options):
    if dynamo:
        options |= {"dynamic_shapes": [{3: torch.export.Dim.DYNAMIC}], "external_data": False}
    else:
        options |= {"dynamic_axes": {"x": {3: "width"}}}
    torch.onnx.export(module, (torch.randn(1, 4, 6, 6),), f"{name}.onnx", input_names=["x"], dynamo=dynamo, **options)


if __name__ == "__main__":
    for build in (keyed, curved, pooled, normed):
        export(build.__name__, build())
    for opset in (9, 10, 11):
        export(f"upsampled_{opset}", upsampled(), opset_version=opset)
    other_weights = keyed()
    other_weights.convs["b"].weight.data[0] += 0.1
    other_weights.stages["inner"][0].layers["last"].mix = other_weights.mixes["a"] = Centered()
    export("keyed_dynamo", other_weights, dynamo=True)
    export("unfolded", normed(), do_constant_folding=False)
    export("unfolded_dynamo", normed(), dynamo=True, optimize=False)
    np.savez("feed.npz", x=torch.randn(1, 4, 6, 12).numpy())
