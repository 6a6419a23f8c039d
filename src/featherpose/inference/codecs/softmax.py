"""Heatmaps as probabilities."""

import math
from collections.abc import Sequence

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.codecs import grid
from featherpose.inference.codecs.codec import (
    Prior,
    Targets,
    Tensor,
    cross_entropy,
    softplus,
    weighted_mean,
)

_PRIOR_ODDS = 12.0  # a peak beside a sure prior wins, unless another is this many times as likely
_SECOND_PEAK = 0.2  # the chance, over both maps of a pair, from which a peak is the other joint
_REACH = 1.3  # of the mean shift, in OKS sigmas times the root of the map's area
_LEAST_REACH = 1.2  # cells


class SoftmaxCodec:
    """Each map is a softmax over its cells and one more outcome, "not here", with logit 0.

    A point's score is then the probability that it lies within two cells of its map's peak.

    Given the points' `oks_sigmas`, each takes a step of mean shift from there. Where the network is
    unsure, a map is broad, and the middle of its mass is nearer to the joint than its peak is. A
    tracked point takes none, since that adds jitter, and draws two passing legs together.
    """

    sigma = 1.0
    initial_bias: float | None = -6.0  # "not here" starts plausible

    def __init__(self, oks_sigmas: Sequence[float] = ()) -> None:
        self._reaches = _REACH * np.array(oks_sigmas)

    def encode(self, points: Tensor, size: Size) -> Tensor:
        maps = grid.gaussians(grid.to_cells(points), size, self.sigma)
        return maps / maps.sum((-2, -1))[..., None, None].clip(min=1e-9)

    def decode(self, heatmaps: Array, prior: Prior | None = None) -> tuple[Array, Array]:
        maps, shape = heatmaps.reshape(-1, *heatmaps.shape[-2:]), heatmaps.shape[:-2]
        top = maps.max((1, 2))
        weights = grid.exp(maps - top[:, None, None])
        totals = weights.sum((1, 2)) + grid.exp(-top.clip(min=-30))
        if prior is None:
            cells, near = grid.peak_mean(weights)
            scores = near / totals
            if len(self._reaches):
                reaches = np.maximum(self._reaches * math.sqrt(maps[0].size), _LEAST_REACH)
                cells = grid.mean_shift(weights, cells, np.tile(reaches, len(heatmaps)))
        else:
            weights /= totals[:, None, None]
            cells, scores = _decode_in_pairs(weights, prior)
        return grid.to_pixels(cells).reshape(*shape, 2), scores.reshape(shape)

    def unflip(self, heatmaps: Array) -> Array:
        return heatmaps[..., ::-1]

    def loss(self, heatmaps: Tensor, targets: Targets, size: Size) -> dict[str, Tensor]:
        logits, target = heatmaps.flatten(2), self.encode(targets.points, size).flatten(2)
        log_total = logits.logsumexp(2)
        # The divergence from the target, which is the cross-entropy less its least possible value.
        position = log_total + (target * (target.log() - logits)).sum(2)
        return {
            "position": weighted_mean(position, targets.labelled),
            "presence": weighted_mean(cross_entropy(log_total, targets.presence), targets.known),
        }

    def distillation_loss(self, heatmaps: Tensor, teacher: Tensor, cells: float) -> Tensor:
        """The divergence over all outcomes, "not here" included."""
        ours, theirs = heatmaps.flatten(2), teacher.flatten(2) + math.log(cells)
        our_total, their_total = softplus(ours.logsumexp(2)), softplus(theirs.logsumexp(2))
        chances = (theirs - their_total[..., None]).exp()
        return ((chances * (theirs - ours)).sum(2) + our_total - their_total).mean()


def _decode_in_pairs(chances: Array, prior: Prior) -> tuple[Array, Array]:
    """Cells and scores from (N K, H, W) chances, when a tracker will say which side is which.

    A network may know where both ankles are, and not which is the left. Each map then has both
    peaks, so the two together say where the joints are, and how surely.
    """
    own = np.arange(len(chances))
    partner = own.reshape(prior.weights.shape)[..., prior.flip_order or slice(None)].ravel()
    size = grid.STRIDE * chances.shape[2], grid.STRIDE * chances.shape[1]
    odds = grid.gaussians(grid.to_cells(prior.points), size, grid.PEAK_RADIUS)
    odds = (odds * (_PRIOR_ODDS * prior.weights[..., None, None])).reshape(chances.shape)
    # Both sides get the same odds. A pull to its own last place would stop a leg from passing.
    cells, scores = grid.peak_mean(chances, 1 + np.maximum(odds, odds[partner]))

    def apart() -> Array:
        return np.abs(cells - cells[partner]).max(1) > grid.PEAK_RADIUS

    totals = chances.sum((1, 2)) - scores
    room = totals + totals[partner] >= _SECOND_PEAK
    if len(first := own[~apart() & (own < partner) & room]):
        second = partner[first]
        both = chances[first] + chances[second]
        other, chance = grid.second_peak(both, cells[first])
        elsewhere = grid.weight_near(chances[first], other)
        moves = np.where(
            elsewhere * scores[second] > (chance - elsewhere) * scores[first], first, second
        )
        found = chance >= _SECOND_PEAK
        cells[moves[found]] = other[found]
        scores[moves[found]] = grid.weight_near(chances[moves[found]], other[found])
    # The chance that the partner's map gives to a place is the chance of a joint there too.
    exchanged = grid.weight_near(chances, cells[partner])[partner]
    return cells, np.minimum(scores + apart() * exchanged * (scores[partner] > 0.1), 1)
