"""Two ways to mix features across scales. Both take and give one map a level, finest first."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from featherpose.networks.layers import Activation, Conv, SeparableConv, WeightedSum, upsample

Block = Callable[[int, int], nn.Module]
"""Builds a layer from its numbers of input and output channels."""


class PANet(nn.Module):
    """A top-down path and then a bottom-up one, joining by concatenation."""

    def __init__(self, widths: Sequence[int], node: Block, down: Block, act: Activation) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.reduce = nn.ModuleList(Conv(coarse, fine, act=act) for fine, coarse in steps)
        self.top_down = nn.ModuleList(node(2 * fine, fine) for fine, _ in steps)
        self.down = nn.ModuleList(down(fine, fine) for fine, _ in steps)
        self.bottom_up = nn.ModuleList(node(2 * fine, coarse) for fine, coarse in steps)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x, reduced = features[-1], {}
        for i in reversed(range(len(self.reduce))):
            reduced[i] = self.reduce[i](x)
            x = self.top_down[i](torch.cat([upsample(reduced[i]), features[i]], 1))
        outputs = [x]
        for i in range(len(self.down)):
            outputs.append(self.bottom_up[i](torch.cat([self.down[i](outputs[-1]), reduced[i]], 1)))
        return outputs


class BiFPN(nn.Module):
    """One BiFPN layer (first paper, section 3.4), with a width of its own for each level.

    Both paths join by a learnt weighted sum, and middle levels also take a skip from their input.
    """

    def __init__(self, widths: Sequence[int], node: Block, act: Activation) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.reduce = nn.ModuleList(Conv(coarse, fine, act=act) for fine, coarse in steps)
        self.top_down_sum = nn.ModuleList(WeightedSum(2) for _ in steps)
        self.top_down = nn.ModuleList(node(fine, fine) for fine, _ in steps)
        self.down = nn.ModuleList(SeparableConv(fine, coarse, act, 2) for fine, coarse in steps)
        self.bottom_up_sum = nn.ModuleList([*(WeightedSum(3) for _ in steps[1:]), WeightedSum(2)])
        self.bottom_up = nn.ModuleList(node(coarse, coarse) for _, coarse in steps)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        top = len(features) - 1
        middle = list(features)
        for i in reversed(range(top)):
            above = upsample(self.reduce[i](middle[i + 1]))
            middle[i] = self.top_down[i](self.top_down_sum[i](features[i], above))
        outputs = [middle[0]]
        for i in range(top):
            skip = [features[i + 1]] if i + 1 < top else []
            joined = self.bottom_up_sum[i](self.down[i](outputs[-1]), middle[i + 1], *skip)
            outputs.append(self.bottom_up[i](joined))
        return outputs
