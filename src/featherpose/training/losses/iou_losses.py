"""Differentiable overlaps of boxes (x1 y1 x2 y2). All arguments broadcast."""

import math

import torch
from torch import Tensor

_TINY = 1e-7


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _product(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def iou(a: Tensor, b: Tensor) -> Tensor:
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = _product(sides.clamp(min=0))
    return shared / (_product(_sides(a)) + _product(_sides(b)) - shared + _TINY)


def _hull_and_distance(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The sides of the box around both, and the centres' squared distance over its diagonal's."""
    hull = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    apart = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    return hull, apart.square().sum(-1) / (hull.square().sum(-1) + _TINY)


def eiou_loss(a: Tensor, b: Tensor) -> Tensor:
    """First paper, equation 14."""
    hull, distance = _hull_and_distance(a, b)
    shape = ((_sides(a) - _sides(b)).square() / (hull.square() + _TINY)).sum(-1)
    return 1 - iou(a, b) + distance + shape


def ciou_loss(a: Tensor, b: Tensor) -> Tensor:
    """The baseline's loss, which compares aspect ratios in place of the two sides."""
    missed = 1 - iou(a, b)
    angle_a, angle_b = (torch.atan(s[..., 0] / (s[..., 1] + _TINY)) for s in (_sides(a), _sides(b)))
    aspect = 4 / math.pi**2 * (angle_a - angle_b).square()
    weight = (aspect / (missed + aspect + _TINY)).detach()
    return missed + _hull_and_distance(a, b)[1] + weight * aspect


BOX_LOSSES = {"eiou": eiou_loss, "ciou": ciou_loss}
