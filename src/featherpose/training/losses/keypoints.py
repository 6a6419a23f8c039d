"""The terms for placing points: OKS, distance, presence, snapping and the learned score."""

import torch
from torch import Tensor

from featherpose.datasets.dataset import ABSENT, HIDDEN, UNKNOWN
from featherpose.inference.codecs import grid
from featherpose.inference.codecs.codec import Targets, cross_entropy, weighted_mean
from featherpose.networks.heads import Candidates
from featherpose.training.data.sampling import Batch
from featherpose.training.losses.assigners import Matches

_SNAP_REACH = 0.25  # in roots of the box's area: twice prediction's, so that maps meet more rivals
_SNAPPED_PEOPLE = 4  # for each sample of a batch, at most


def targets(points: Tensor, visibility: Tensor, hidden_score: float) -> Targets:
    labelled = visibility > ABSENT
    presence = torch.where(visibility == HIDDEN, hidden_score, labelled.float())
    return Targets(points, labelled, presence, visibility != UNKNOWN)


def keypoint_similarity(a: Tensor, b: Tensor, areas: Tensor, sigmas: Tensor) -> Tensor:
    """Each point's term of the OKS (first paper, equation 15)."""
    spread = 2 * areas[..., None].clamp(min=1) * (2 * sigmas).square()
    return torch.exp(-((a - b).square().sum(-1) / spread).clamp(max=30))


def regression_losses(
    found: Candidates,
    batch: Batch,
    matches: Matches,
    weights: Tensor,
    sigmas: Tensor,
    hidden: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The OKS, distance and presence terms of a one-stage network."""
    truth = targets(batch["keypoints"][:, :, None], batch["visibility"][:, :, None], hidden)
    points, areas = matches.of(found.keypoints), batch["areas"][..., None]
    distance = (points - truth.points).abs().sum(-1) / areas.clamp(min=64).sqrt()[..., None]
    presence = cross_entropy(matches.of(found.keypoint_logits), truth.presence)
    placed = truth.labelled * weights[..., None]
    return (
        weighted_mean(1 - keypoint_similarity(points, truth.points, areas, sigmas), placed),
        weighted_mean(distance, placed),
        weighted_mean(presence, truth.known * weights[..., None]),
    )


def snap_loss(found: Candidates, batch: Batch, matches: Matches) -> Tensor:
    """Train the heatmaps under a Gaussian around each person's best regressed point."""
    assert found.heatmaps is not None
    count, rows = batch["areas"].shape
    quality, best = matches.quality.max(2)
    labelled = (batch["visibility"] > ABSENT) & (quality > 0)[..., None]
    wanted = (labelled.any(2) + 0.5 * torch.rand_like(quality)).flatten()
    people = wanted.topk(count * min(rows, _SNAPPED_PEOPLE)).indices
    picture, person = people // rows, people % rows

    boxes = batch["boxes"][picture, person]
    reach = _SNAP_REACH * (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt() / grid.STRIDE
    candidate = matches.candidate[picture, person, best[picture, person]]
    guess, truth = found.keypoints.detach()[picture, candidate], batch["keypoints"][picture, person]
    shape = found.heatmaps.shape[3], found.heatmaps.shape[2]
    prior = grid.log_gaussians(grid.to_cells(guess), shape, reach.clamp(min=1)[:, None, None, None])
    logits = found.heatmaps.index_select(0, picture)
    logits = logits + prior[0].clamp(min=-30)[:, :, None] + prior[1].clamp(min=-30)[..., None]
    across, down = (x.softmax(2) for x in grid.log_gaussians(grid.to_cells(truth), shape, 0.7))
    expected = ((logits * across[:, :, None]).sum(3) * down).sum(2)
    least = torch.xlogy(across, across).sum(2) + torch.xlogy(down, down).sum(2)
    return weighted_mean(
        logits.flatten(2).logsumexp(2) - expected + least, labelled[picture, person]
    )


def pose_score_loss(
    logits: Tensor, heatmaps: Tensor, truth: Targets, areas: Tensor, sigmas: Tensor
) -> Tensor:
    """Teach the score the OKS of the softmax heatmaps' own peaks, which is 0 for nobody."""
    _, _, height, width = heatmaps.shape
    top, peak = heatmaps.flatten(2).max(2)
    x, y = (torch.arange(side, device=heatmaps.device) for side in (width, height))
    across = (x - (peak % width)[..., None]).abs() <= grid.PEAK_RADIUS
    down = (y - (peak // width)[..., None]).abs() <= grid.PEAK_RADIUS
    near = grid.exp(heatmaps - top[..., None, None]) * (across[:, :, None] & down[..., None])
    cells = torch.stack([(near.sum(2) * x).sum(2), (near.sum(3) * y).sum(2)], 2)
    points = grid.to_pixels(cells / near.sum((2, 3))[..., None])
    similarity = keypoint_similarity(points, truth.points, areas, sigmas) * truth.labelled
    oks = similarity.sum(1) / truth.labelled.sum(1).clamp(min=1)
    least = -torch.xlogy(oks, oks) - torch.xlogy(1 - oks, 1 - oks)
    return weighted_mean(cross_entropy(logits, oks) - least, truth.known.any(1))
