"""Builds PyTorch's twin of a workload from its layers."""

from collections.abc import Callable

import torch
from torch import nn


class Apply(nn.Module):
    """A function of the input and of some modules."""

    def __init__(self, function: Callable[..., torch.Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x, *self.parts)


class Transformer(nn.Module):
    """An nn.TransformerEncoderLayer with norm_first, written out to spare its transposed copies."""

    def __init__(
        self, width: int, heads: int, dropout: float = 0.1, causal: bool = True, gelu: str = "none"
    ) -> None:
        super().__init__()
        self.heads, self.dropout, self.causal = heads, dropout, causal
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(gelu), nn.Dropout(dropout),
            nn.Linear(4 * width, width), nn.Dropout(dropout),
        )  # fmt: skip

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        packed = self.before(x).unflatten(2, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in packed.unbind(2))
        seen = nn.functional.scaled_dot_product_attention(q, k, v, None, self.dropout, self.causal)
        x = x + self.after(seen.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class RotaryAttention(nn.Module):
    """Eight heads of 128, which share two key heads."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(1024, 128 * heads, bias=False) for heads in (8, 2, 2, 8))
        angles = torch.arange(length)[:, None] * 1e4 ** (-torch.arange(64) / 64)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def turned(self, x: torch.Tensor) -> torch.Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], -1).to(x.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        *inputs, output = self.projections
        q, k, v = (project(x).unflatten(2, (-1, 128)).transpose(1, 2) for project in inputs)
        seen = nn.functional.scaled_dot_product_attention(
            self.turned(q), self.turned(k), v, is_causal=True, enable_gqa=True
        )
        return output(seen.transpose(1, 2).flatten(2))


def build(layers: list[tuple], x: torch.Tensor) -> tuple[nn.Sequential, torch.Tensor]:
    """The network, and its output for `x`."""
    net = nn.Sequential()
    for layer in layers:
        match layer:
            case ("conv", out, kernel, stride, padding, bias):
                module = nn.Conv2d(x.shape[1], out, kernel, stride, padding, bias=bias)
            case ("linear", out, *bias):
                module = nn.Linear(x.shape[-1], out, *bias)
            case ("tied",):
                module = nn.Linear(x.shape[-1], net[0].num_embeddings, bias=False)
                module.weight = net[0].weight
            case ("depthwise", stride):
                module = nn.Conv2d(x.shape[1], x.shape[1], 3, stride, 1, groups=x.shape[1], bias=False)
            case ("grouped", out, kernel, stride, groups, bias):
                module = nn.Conv2d(x.shape[1], out, kernel, stride, kernel // 2, groups=groups, bias=bias)
            case ("embedding", count, width):
                module = nn.Embedding(count, width)
            case ("positions",):
                module = Apply(lambda x, table: x + table.weight, nn.Embedding(x.shape[1], x.shape[2]))
            case ("transformer", *options):
                module = Transformer(x.shape[-1], *options)
            case ("lstm", width, depth):
                module = Apply(lambda x, run: run(x)[0], nn.LSTM(x.shape[-1], width, depth, batch_first=True))
            case ("tokens",):
                module = Apply(lambda x: x.flatten(2).transpose(1, 2))
            case ("mean",):
                module = Apply(lambda x: x.mean(1))
            case ("permute", *order):
                module = Apply(lambda x, order=order: x.permute(0, *order))
            case ("gelu" | "silu" | "tanh" | "sigmoid" as name,):
                module = {"gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}[name]()
            case ("conv1d", out, kernel, dilation):
                module = nn.Conv1d(x.shape[1], out, kernel, padding=kernel // 2 * dilation, dilation=dilation)
            case ("rotary_attention",):
                module = RotaryAttention(x.shape[1])
            case ("rms_norm",):
                module = nn.RMSNorm(x.shape[-1])
            case ("group_norm", groups):
                module = nn.GroupNorm(groups, x.shape[1])
            case ("upsample",):
                module = nn.Upsample(scale_factor=2)
            case ("concat", body):
                module = Apply(lambda x, f: torch.cat([x, f(x)], 1), build(body, x)[0])
            case ("product", first, second):
                module = Apply(lambda x, f, g: f(x) * g(x), build(first, x)[0], build(second, x)[0])
            case ("layer_norm",):
                module = nn.LayerNorm(x.shape[-1])
            case ("batch_norm",):
                module = nn.BatchNorm2d(x.shape[1])
            case ("relu",):
                module = nn.ReLU(inplace=True)
            case ("max_pool", size, stride, padding):
                module = nn.MaxPool2d(size, stride, padding)
            case ("global_avg_pool",):
                module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
            case ("dropout", rate):
                module = nn.Dropout(rate)
            case ("flatten",):
                module = nn.Flatten()
            case ("residual", body, shortcut):
                module = Apply(lambda x, f, g: f(x) + g(x), build(body, x)[0], build(shortcut, x)[0])
        with torch.no_grad():
            x = module(x)
        net.append(module)
    return net, x
