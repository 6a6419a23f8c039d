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
_SNAPPED_PEOPLE = 6  # of a sample, at most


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
    quality, best = matches.quality.max(2)
    labelled = (batch["visibility"] > ABSENT) & (quality > 0)[..., None]
    wanted = labelled.any(2) + 0.5 * torch.rand_like(quality)
    person = wanted.topk(min(wanted.shape[1], _SNAPPED_PEOPLE)).indices
    picture = torch.arange(len(person), device=person.device)[:, None]

    boxes = batch["boxes"][picture, person]
    reach = _SNAP_REACH * (boxes[..., 2:] - boxes[..., :2]).prod(2).sqrt() / grid.STRIDE
    candidate = matches.candidate[picture, person, best[picture, person]]
    guess = found.keypoints.detach()[picture, candidate].transpose(1, 2)
    truth = batch["keypoints"][picture, person].transpose(1, 2)
    logits = found.heatmaps.contiguous()
    logits = logits - logits.detach().amax((2, 3), keepdim=True)
    shape = logits.shape[3], logits.shape[2]
    # Gaussians are a row times a column, so one product of matrices serves a sample's people.
    sigmas = reach.clamp(min=1)[:, None, :, None, None]
    prior = [x.clamp(min=-20) for x in grid.log_gaussians(grid.to_cells(guess), shape, sigmas)]
    target = [x.softmax(3) for x in grid.log_gaussians(grid.to_cells(truth), shape, 0.7)]
    total = (prior[1].exp() @ logits.clamp(min=-40).exp() * prior[0].exp()).sum(3)
    expected = (target[1] @ logits * target[0]).sum(3)
    rest = sum((torch.xlogy(t, t) - t * p).sum(3) for t, p in zip(target, prior, strict=True))
    return weighted_mean(total.log() - expected + rest, labelled[picture, person].transpose(1, 2))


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
