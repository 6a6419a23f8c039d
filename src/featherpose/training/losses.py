"""The losses of both kinds of network, each as named terms that add up to the total.

Every division by a count is guarded, so a batch with no labelled point gives finite terms.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from featherpose.datasets.dataset import ABSENT, HIDDEN, UNKNOWN
from featherpose.inference.heatmaps import STRIDE
from featherpose.networks.heads import Candidates
from featherpose.training import assignment
from featherpose.training.overlap import BOX_LOSSES, keypoint_similarity
from featherpose.training.recipes import Recipe

Batch = dict[str, Tensor]
Terms = dict[str, Tensor]

_LEVEL_WEIGHTS = (4.0, 1.0, 0.25, 0.06)
_SNAP_REACH = 0.25  # in roots of the box's area: twice prediction's, so that maps meet more rivals


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-3)


def _presence(
    logits: Tensor, visibility: Tensor, hidden: float, weights: Tensor | float = 1.0
) -> Tensor:
    target = torch.where(visibility == HIDDEN, hidden, (visibility > ABSENT).float())
    return _mean(cross_entropy(logits, target, reduction="none"), (visibility != UNKNOWN) * weights)


def top_down_loss(heatmaps: Tensor, batch: Batch, recipe: Recipe) -> Terms:
    heatmaps, target = heatmaps.float().flatten(2), batch["heatmaps"].flatten(2)
    labelled = batch["visibility"] > ABSENT
    if recipe.codec != "softmax":
        return {"heatmap": 0.5 * ((heatmaps - target).square().mean(2) * labelled).mean()}
    log_total = heatmaps.logsumexp(2)
    # The divergence from the target, which is the cross-entropy less its least possible value.
    position = log_total + (torch.xlogy(target, target) - target * heatmaps).sum(2)
    return {
        "position": _mean(position, labelled),
        "presence": _presence(log_total, batch["visibility"], recipe.hidden_score),
    }


def one_stage_loss(found: Candidates, batch: Batch, recipe: Recipe, sigmas: Tensor) -> Terms:
    anchored = found.anchors is not None
    assign = assignment.by_anchor if anchored else assignment.by_alignment
    matches = assign(found, batch["boxes"], batch["counted"])
    mine, theirs = (matches.picture, matches.candidate), (matches.picture, matches.person)
    weights = torch.ones_like(matches.quality) if anchored else matches.quality

    target = torch.zeros_like(found.logits)
    flat = matches.picture * target.shape[1] + matches.candidate
    target.view(-1).scatter_reduce_(0, flat, matches.quality, "amax")
    ignored = assignment.covers(batch["boxes"], found.centres) & batch["ignored"][..., None]
    score = cross_entropy(found.logits, target, reduction="none") * (~ignored.any(1) | (target > 0))

    points, truth, areas = found.keypoints[mine], batch["keypoints"][theirs], batch["areas"][theirs]
    visibility = batch["visibility"][theirs]
    point_weights = (visibility > ABSENT) * weights[:, None]
    distance = (points - truth).abs().sum(-1) / areas.clamp(min=64).sqrt()[:, None]
    box = _mean(BOX_LOSSES[recipe.box_loss](found.boxes[mine], batch["boxes"][theirs]), weights)
    oks = _mean(1 - keypoint_similarity(points, truth, areas, sigmas), point_weights)
    distance = recipe.distance_loss * _mean(distance, point_weights)
    presence = _presence(
        found.keypoint_logits[mine], visibility, recipe.hidden_score, weights[:, None]
    )

    if anchored:
        levels = [found.strides[:, 0] == stride for stride in found.strides.unique()]
        score = torch.stack([score[:, level].mean() for level in levels])
        score = (score * score.new_tensor(_LEVEL_WEIGHTS[: len(levels)])).sum()
        # YOLO-Pose sums its terms over levels, and scales the total by the size of the batch.
        each, size = len(levels) * len(target), len(target)
        terms = {
            "score": 0.75 * size * score,
            "box": 0.0375 * each * box,
            "oks": 0.1 * each * oks,
            "distance": 0.05 * each * distance,
            "presence": 0.02 * each * presence,
        }
    else:
        terms = {
            "score": score.sum() / target.sum().clamp(min=len(target)),
            "box": 3 * box,
            "oks": 1.5 * oks,
            "distance": 2 * distance,
            "presence": 0.7 * presence,
        }
    if found.heatmaps is not None:
        terms["snap"] = _snap_loss(found, batch, matches)
    return terms


def _snap_loss(found: Candidates, batch: Batch, matches: assignment.Matches) -> Tensor:
    """Train the heatmaps under a Gaussian around the regressed point, as they are read."""
    assert found.heatmaps is not None
    best = torch.zeros_like(batch["areas"])
    flat = matches.picture * best.shape[1] + matches.person
    best.view(-1).scatter_reduce_(0, flat, matches.quality, "amax")
    labelled = batch["visibility"][matches.picture, matches.person] > ABSENT
    row, joint = (labelled & (matches.quality >= best.view(-1)[flat])[:, None]).nonzero(
        as_tuple=True
    )
    picture, person = matches.picture[row], matches.person[row]

    boxes = batch["boxes"][picture, person]
    reach = (_SNAP_REACH * (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()).clamp(min=STRIDE)[:, None]
    guess = found.keypoints[picture, matches.candidate[row], joint].detach()
    truth = batch["keypoints"][picture, person, joint]
    priors, targets = [], []
    for axis, cells in enumerate(found.heatmaps.shape[:1:-1]):
        pixels = (torch.arange(cells, device=boxes.device) + 0.5) * STRIDE - 0.5
        priors.append(-0.5 * ((pixels - guess[:, axis, None]) / reach).square().clamp(max=60))
        targets.append((-0.5 * ((pixels - truth[:, axis, None]) / (0.7 * STRIDE)) ** 2).softmax(1))
    maps = found.heatmaps.flatten(0, 1).index_select(0, picture * labelled.shape[1] + joint)
    logits = maps + priors[0][:, None] + priors[1][:, :, None]
    expected = (targets[1][:, None] @ logits @ targets[0][:, :, None]).flatten()
    least = sum(torch.xlogy(target, target).sum(1) for target in targets)
    return (logits.flatten(1).logsumexp(1) - expected + least).sum() / max(1, len(row))
