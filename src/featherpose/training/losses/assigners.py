"""Which of a network's candidates should find which person."""

from typing import NamedTuple

import torch
from torch import Tensor

from featherpose.networks.heads import Candidates
from featherpose.training.losses.iou_losses import iou

_MOST_ANCHORS = 4 * 3 * 3  # levels, anchors and cells


class Matches(NamedTuple):
    """P places for each of a batch's (B, M) labels, of which only the `chosen` are matches."""

    candidate: Tensor  # (B, M, P)
    chosen: Tensor
    quality: Tensor  # the score that the candidate should give; 0 if not chosen

    def of(self, values: Tensor) -> Tensor:
        """The candidates' (B, A, ...) values, as (B, M, P, ...)."""
        rows = self.candidate.flatten(1)
        rows = rows.view(*rows.shape, *[1] * (values.ndim - 2)).expand(-1, -1, *values.shape[2:])
        return values.gather(1, rows).unflatten(1, self.candidate.shape[1:])


def covers(boxes: Tensor, points: Tensor, margin: float = 0.0) -> Tensor:
    """Whether each of (B, M, 4) boxes holds each of (A, 2) points, as (B, M, A)."""
    x, y = points.unbind(-1)
    left, top, right, bottom = boxes[..., None].unbind(-2)
    return (x > left - margin) & (x < right + margin) & (y > top - margin) & (y < bottom + margin)


@torch.no_grad()
def anchor_assign(found: Candidates, boxes: Tensor, counted: Tensor) -> Matches:
    """YOLO-Pose: anchors within a factor of 4, at the centre cell and its two nearest."""
    assert found.anchors is not None
    truth = boxes[:, :, None]
    ratio = (truth[..., 2:] - truth[..., :2]) / found.anchors
    cells = ((truth[..., :2] + truth[..., 2:]) / 2 - found.centres).abs() / found.strides
    near = (cells.amax(-1) < 1) & (cells.amin(-1) <= 0.5) & counted[..., None]
    fits = near & (torch.maximum(ratio, 1 / ratio).amax(-1) < 4)
    chosen, candidate = fits.float().topk(min(_MOST_ANCHORS, fits.shape[-1]))
    matches = Matches(candidate, chosen > 0, chosen)
    return matches._replace(quality=chosen * iou(matches.of(found.boxes), truth))


@torch.no_grad()
def task_aligned_assign(
    found: Candidates, boxes: Tensor, counted: Tensor, most: int = 8
) -> Matches:
    """The candidates in a box that do best on score and overlap together (Feng et al., 2021)."""
    eligible = covers(boxes, found.centres, margin=2) & counted[..., None]
    overlap = iou(found.boxes[:, None], boxes[:, :, None]) * eligible
    fitness = found.logits.sigmoid()[:, None].sqrt() * overlap**4
    fitness, candidate = fitness.topk(min(most, fitness.shape[-1]))
    overlap = overlap.gather(2, candidate) * (fitness > 0)
    # A candidate that two people want goes to the one that it overlaps more.
    best = torch.zeros_like(found.logits).scatter_reduce(
        1, candidate.flatten(1), overlap.flatten(1), "amax"
    )
    chosen = (fitness > 0) & (overlap >= best.gather(1, candidate.flatten(1)).view_as(overlap))
    fitness, overlap = fitness * chosen, overlap * chosen
    quality = fitness / fitness.amax(-1, keepdim=True).clamp(min=1e-30) * overlap.amax(-1, True)
    return Matches(candidate, chosen, quality)
