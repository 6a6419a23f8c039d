"""The parts that the networks share. Equation numbers are those of the papers."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


class Conv(nn.Sequential):
    """Convolution, batch norm, activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        act: Activation = nn.SiLU,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.act = act()


class SeparableConv(nn.Sequential):
    """A depthwise 3x3, then a pointwise 1x1."""

    def __init__(self, inputs: int, outputs: int, act: Activation, stride: int = 1) -> None:
        depthwise = Conv(inputs, inputs, 3, stride, act, groups=inputs)
        super().__init__(depthwise, Conv(inputs, outputs, act=act))


class GhostConv(nn.Module):
    """The ghost module (first paper, equations 1 and 2), with s = 2 and d = 3."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        act: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.intrinsic = Conv(inputs, half, kernel, stride, act)
        self.cheap = Conv(half, half, 3, 1, act, groups=half)

    def forward(self, x: Tensor) -> Tensor:
        intrinsic = self.intrinsic(x)
        return torch.cat([intrinsic, self.cheap(intrinsic)], 1)


class Bottleneck(nn.Module):
    """YOLO's bottleneck, or the ghost bottleneck, whose first module expands by `ghost`."""

    def __init__(self, channels: int, ghost: float | None, shortcut: bool, act: Activation) -> None:
        super().__init__()
        self.shortcut = shortcut or bool(ghost)
        if ghost:
            hidden = 2 * math.ceil(ghost * channels / 2)
            self.body = nn.Sequential(
                GhostConv(channels, hidden, act=act),
                GhostConv(hidden, channels, act=nn.Identity),
            )
        else:
            self.body = nn.Sequential(
                Conv(channels, channels, act=act), Conv(channels, channels, 3, act=act)
            )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.shortcut else self.body(x)


class CSPBlock(nn.Module):
    """Half the channels pass through the bottlenecks, and half go round them."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        depth: int,
        ghost: float | None,
        shortcut: bool,
        act: Activation,
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.through = nn.Sequential(
            Conv(inputs, half, act=act),
            *(Bottleneck(half, ghost, shortcut, act) for _ in range(depth)),
        )
        self.around = Conv(inputs, half, act=act)
        self.join = Conv(outputs, outputs, act=act)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.through(x), self.around(x)], 1))


class PyramidPooling(nn.Module):
    """Spatial pyramid pooling over 3, 5 and 7 cells, as three 3x3 pools in a row."""

    def __init__(self, channels: int, act: Activation) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2, act=act)
        self.pool = nn.MaxPool2d(3, 1, 1)
        self.join = Conv(2 * channels, channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        scales = [self.reduce(x)]
        for _ in range(3):
            scales.append(self.pool(scales[-1]))
        return self.join(torch.cat(scales, 1))


class CoordinateAttention(nn.Module):
    """First paper, equations 5 to 10."""

    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        hidden = max(8, channels // reduction)
        self.shared = Conv(channels, hidden, act=nn.Hardswish)
        self.row_gate = nn.Conv2d(hidden, channels, 1)
        self.column_gate = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        height = x.shape[2]
        rows = x.mean(3, keepdim=True)  # (5)
        columns = x.mean(2, keepdim=True).transpose(2, 3)  # (6)
        both = self.shared(torch.cat([rows, columns], 2))  # (7)
        row_weights = self.row_gate(both[:, :, :height]).sigmoid()  # (8)
        column_weights = self.column_gate(both[:, :, height:]).sigmoid()  # (9)
        return x * row_weights * column_weights.transpose(2, 3)  # (10)


class WeightedSum(nn.Module):
    """BiFPN's fast normalised fusion (first paper, equation 13)."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(inputs))

    def forward(self, *features: Tensor) -> Tensor:
        weights = self.weights.relu()
        weights = weights / (weights.sum() + 1e-4)
        total = weights[0] * features[0]
        for i in range(1, len(features)):
            total = total + weights[i] * features[i]
        return total


class ECA(nn.Module):
    """Efficient channel attention (second paper, equation 3)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = int((math.log2(channels) + 1) / 2) | 1  # the odd number at or above it
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.conv(x.mean((2, 3)).unsqueeze(1)).sigmoid()
        return x * weights.transpose(1, 2).unsqueeze(3)


def upsample(x: Tensor, factor: int = 2) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=float(factor), mode="nearest")
