"""The terms for finding people: a score for each candidate, and a box for each match."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from featherpose.inference.codecs.codec import weighted_mean
from featherpose.networks.heads import Candidates
from featherpose.training.data.sampling import Batch
from featherpose.training.losses.assigners import Matches, covers
from featherpose.training.losses.iou_losses import BOX_LOSSES


def score_losses(found: Candidates, batch: Batch, matches: Matches) -> tuple[Tensor, Tensor]:
    """Each candidate's (B, A) cross-entropy, and its target."""
    places, quality = matches.candidate.flatten(1), matches.quality.flatten(1)
    target = torch.zeros_like(found.logits).scatter_reduce(1, places, quality, "amax")
    ignored = (covers(batch["boxes"], found.centres) & batch["ignored"][..., None]).any(1)
    losses = binary_cross_entropy_with_logits(found.logits, target, reduction="none")
    return losses * (~ignored | (target > 0)), target


def box_loss(
    found: Candidates, batch: Batch, matches: Matches, weights: Tensor, name: str
) -> Tensor:
    losses = BOX_LOSSES[name](matches.of(found.boxes), batch["boxes"][:, :, None])
    return weighted_mean(losses, weights)
