"""Which of a one-stage network's candidates should find which person."""

from typing import NamedTuple

import torch
from torch import Tensor

from featherpose.networks.heads import Candidates
from featherpose.training.overlap import iou


class Matches(NamedTuple):
    """P matches, each an index into the batch, its labels and its candidates."""

    picture: Tensor
    person: Tensor
    candidate: Tensor
    quality: Tensor  # the score that the candidate should give


def covers(boxes: Tensor, points: Tensor, margin: float = 0.0) -> Tensor:
    """Whether each of (B, M, 4) boxes holds each of (A, 2) points, as (B, M, A)."""
    x, y = points.unbind(-1)
    left, top, right, bottom = boxes[..., None].unbind(-2)
    return (x > left - margin) & (x < right + margin) & (y > top - margin) & (y < bottom + margin)


@torch.no_grad()
def by_anchor(found: Candidates, boxes: Tensor, counted: Tensor) -> Matches:
    """YOLO-Pose: anchors within a factor of 4, at the centre cell and its two nearest."""
    assert found.anchors is not None
    picture, person = counted.nonzero(as_tuple=True)
    truth = boxes[picture, person][:, None]
    ratio = (truth[..., 2:] - truth[..., :2]) / found.anchors
    cells = ((truth[..., :2] + truth[..., 2:]) / 2 - found.centres).abs() / found.strides
    near = (cells.amax(-1) < 1) & (cells.amin(-1) <= 0.5)
    row, candidate = (near & (torch.maximum(ratio, 1 / ratio).amax(-1) < 4)).nonzero(as_tuple=True)
    quality = iou(found.boxes[picture[row], candidate], truth[row, 0])
    return Matches(picture[row], person[row], candidate, quality)


@torch.no_grad()
def by_alignment(found: Candidates, boxes: Tensor, counted: Tensor, most: int = 8) -> Matches:
    """Task-aligned: the candidates inside a box that do best on score and overlap together."""
    eligible = covers(boxes, found.centres, margin=2) & counted[..., None]
    overlap = iou(found.boxes[:, None], boxes[:, :, None]) * eligible
    fitness = found.logits.sigmoid()[:, None].sqrt() * overlap**4
    best = fitness.topk(min(most, fitness.shape[-1])).values[..., -1:]
    chosen = (fitness >= best) & (fitness > 0)
    # A candidate that two people want goes to the one that it overlaps more.
    chosen &= overlap >= (overlap * chosen).amax(1, keepdim=True)
    fitness, overlap = fitness * chosen, overlap * chosen
    quality = fitness / fitness.amax(-1, keepdim=True).clamp(min=1e-30) * overlap.amax(-1, True)
    picture, person, candidate = chosen.nonzero(as_tuple=True)
    return Matches(picture, person, candidate, quality[chosen])
