"""The heads of the one-stage network. Each decodes its maps to pixels of the input."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from featherpose.networks.layers import Activation, SeparableConv
from featherpose.networks.necks import Block

ANCHORS = (
    ((19, 27), (44, 40), (38, 94)),
    ((96, 68), (86, 152), (180, 137)),
    ((140, 301), (303, 264), (238, 542)),
    ((436, 615), (739, 380), (925, 792)),
)
"""YOLO-Pose's anchor sizes for strides 8, 16, 32 and 64."""

_RARE = -math.log(99)  # the logit of 1%, where person scores start


class Candidates(NamedTuple):
    """A candidate people in each of B pictures, and the grid that they come from."""

    boxes: Tensor  # (B, A, 4) x1 y1 x2 y2
    logits: Tensor  # (B, A)
    keypoints: Tensor  # (B, A, K, 2); a detector's K is 0
    keypoint_logits: Tensor  # (B, A, K)
    centres: Tensor  # (A, 2) of each candidate's cell
    strides: Tensor  # (A, 1)
    anchors: Tensor | None = None  # (A, 2) width and height
    heatmaps: Tensor | None = None  # (B, K, H / 4, W / 4) logits, of everybody's points


def _grid(features: list[Tensor], per_cell: int) -> tuple[Tensor, Tensor]:
    """The centre and the stride of every candidate, by level, row, column and anchor."""
    centres, strides = [], []
    for level, feature in enumerate(features):
        stride = 8 << level
        ys, xs = (torch.arange(side, device=feature.device).float() for side in feature.shape[2:])
        cells = torch.stack(torch.meshgrid(ys, xs, indexing="ij")[::-1], -1).reshape(-1, 1, 2)
        centres.append(((cells + 0.5) * stride - 0.5).repeat(1, per_cell, 1).reshape(-1, 2))
        strides.append(torch.ones_like(centres[-1][:, :1]) * stride)
    return torch.cat(centres), torch.cat(strides)


def _by_level(layers: nn.ModuleList, features: list[Tensor]) -> list[Any]:
    return [layer(x) for layer, x in zip(layers, features, strict=True)]


def _rows(maps: Iterable[Tensor], columns: int) -> Tensor:
    """One row a candidate, from one map a level."""
    rows = [x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, columns) for x in maps]
    return torch.cat(rows, 1).float()


class _Output(nn.Conv2d):
    def __init__(self, inputs: int, biases: list[float]) -> None:
        super().__init__(inputs, len(biases), 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.tensor(biases))


class _PointOutput(_Output):
    """Gives maps of x and y, times `gain`, and maps of logits.

    It splits and scales its weights, which a runtime does once, and not its maps.
    """

    bias: Tensor

    def __init__(self, inputs: int, points: int, gain: int) -> None:
        super().__init__(inputs, [0.0] * 3 * points)
        self.gain = gain

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        weight, bias = self.weight.reshape(-1, 3, self.in_channels, 1, 1), self.bias.view(-1, 3)
        moves = self.gain * weight[:, :2].flatten(0, 1), self.gain * bias[:, :2].flatten()
        return conv2d(x, *moves), conv2d(x, weight[:, 2], bias[:, 2])


def _point_outputs(widths: Sequence[int], points: int) -> nn.ModuleList:
    """A unit of offset is two cells of its level."""
    return nn.ModuleList(_PointOutput(width, points, 16 << i) for i, width in enumerate(widths))


def _points(maps: list[tuple[Tensor, Tensor]], origins: Tensor, count: int) -> list[Tensor]:
    """(B, A, K, 2) points and (B, A, K) logits."""
    offsets, logits = zip(*maps, strict=True)
    # ONNX Runtime broadcasts slowly over an axis of two.
    points = _rows(offsets, 2 * count) + origins.repeat(1, count)
    return [points.view(points.shape[0], -1, count, 2), _rows(logits, count)]


class AnchorHead(nn.Module):
    """YOLO-Pose's head: three anchors a cell, with points from a 1x1 or from a tower."""

    anchors: Tensor

    def __init__(self, widths: Sequence[int], keypoints: int, tower: bool, act: Activation) -> None:
        super().__init__()
        self.keypoints = keypoints
        self.box = nn.ModuleList(_Output(width, [0, 0, 0, 0, _RARE] * 3) for width in widths)
        self.register_buffer("anchors", torch.tensor(ANCHORS).float(), persistent=False)
        self.towers = nn.ModuleList()
        for width in widths:
            # The sixth depthwise-separable pair ends in the output layer.
            pairs = [SeparableConv(width, width, act) for _ in range(6 if tower else 0)]
            self.towers.append(nn.Sequential(*pairs[:-1], *(pair[0] for pair in pairs[-1:])))
        self.points = _point_outputs(widths, 3 * keypoints)

    def forward(self, features: list[Tensor]) -> Candidates:
        centres, strides = _grid(features, 3)
        anchors = torch.cat(
            [
                self.anchors[level].repeat(x.shape[2] * x.shape[3], 1)
                for level, x in enumerate(features)
            ]
        )
        rows = _rows(_by_level(self.box, features), 5)
        middle = centres + (2 * rows[..., :2].sigmoid() - 1) * strides
        half = (2 * rows[..., 2:4].sigmoid()) ** 2 * anchors / 2
        maps = _by_level(self.points, _by_level(self.towers, features))
        points, logits = _points(maps, centres - strides, self.keypoints)
        boxes = torch.cat([middle - half, middle + half], -1)
        return Candidates(boxes, rows[..., 4], points, logits, centres, strides, anchors)


class AnchorFreeHead(nn.Module):
    """One candidate a cell, which gives its distance to each side of the box, and any points."""

    def __init__(self, widths: Sequence[int], keypoints: int, node: Block) -> None:
        super().__init__()
        self.keypoints = keypoints
        self.towers = nn.ModuleList(node(width, width) for width in widths)
        self.box = nn.ModuleList(_Output(width, [0, 0, 0, 0, _RARE]) for width in widths)
        self.points = _point_outputs(widths if keypoints else (), keypoints)

    def forward(self, features: list[Tensor]) -> Candidates:
        centres, strides = _grid(features, 1)
        towers = _by_level(self.towers, features)
        rows = _rows(_by_level(self.box, towers), 5)
        reach = 2 * strides * rows[..., :4].clamp(max=4).exp()
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)
        points, logits = rows[..., None, :2][..., :0, :], rows[..., :0]
        if self.keypoints:
            points, logits = _points(_by_level(self.points, towers), centres, self.keypoints)
        return Candidates(boxes, rows[..., 4], points, logits, centres, strides)


class HeatmapHead(nn.Module):
    """Stride-4 heatmaps from stride-8 features, for regressed points to snap to."""

    def __init__(self, width: int, keypoints: int, node: Block) -> None:
        super().__init__()
        self.tower = node(width, width)
        self.points = _Output(width, [0.0] * 4 * keypoints)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.pixel_shuffle(self.points(self.tower(x)), 2).float()
