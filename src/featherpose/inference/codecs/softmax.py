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
from featherpose.skeleton import Skeleton

_PRIOR_ODDS = 12.0  # a peak beside a sure prior wins, unless another is this many times as likely
_SECOND_PEAK = 0.2  # the chance, over both maps of a pair, from which a peak is the other joint
_REACH = 1.3  # of the mean shift, in OKS sigmas times the root of the map's area
_LEAST_REACH = 1.2  # cells


class SoftmaxCodec:
    """Each map is a softmax over its cells and one more outcome, "not here", with logit 0.

    A point's score is then the probability that it lies within two cells of its map's peak.

    Given a `skeleton`, it refines the points of a single picture. A pair that shares one peak is
    parted if its maps have a second. Then each point takes a step of mean shift: where the network
    is unsure, a map is broad, and the middle of its mass is nearer to the joint than its peak is. A
    tracked point takes no such step, since that adds jitter, and draws two passing legs together.
    """

    sigma = 1.0
    initial_bias: float | None = -6.0  # "not here" starts plausible

    def __init__(self, skeleton: Skeleton | None = None) -> None:
        self._skeleton = skeleton

    def encode(self, points: Tensor, size: Size) -> Tensor:
        maps = grid.gaussians(grid.to_cells(points), size, self.sigma)
        return maps / maps.sum((-2, -1))[..., None, None].clip(min=1e-9)

    def decode(self, heatmaps: Array, prior: Prior | None = None) -> tuple[Array, Array]:
        maps, shape = heatmaps.reshape(-1, *heatmaps.shape[-2:]), heatmaps.shape[:-2]
        top = maps.max((1, 2))
        weights = grid.exp(maps - top[:, None, None])
        weights /= (weights.sum((1, 2)) + grid.exp(-top.clip(min=-30)))[:, None, None]
        if prior is not None:
            cells, scores = _tracked(weights, prior)
        elif self._skeleton:
            cells, scores = _refined(weights, self._skeleton)
        else:
            cells, scores = grid.peak_mean(weights)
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


def _refined(chances: Array, skeleton: Skeleton) -> tuple[Array, Array]:
    """Cells and scores from (N K, H, W) chances."""
    people = len(chances) // len(skeleton)
    cells, scores = grid.peak_mean(chances)
    _part(chances, cells, scores, _partners((people, len(skeleton)), skeleton.flip_order))
    reaches = _REACH * math.sqrt(chances[0].size) * np.array(skeleton.sigmas * people)
    return grid.mean_shift(chances, cells, np.maximum(reaches, _LEAST_REACH))[0], scores


def _tracked(chances: Array, prior: Prior) -> tuple[Array, Array]:
    """The same, when a tracker will say which side is which."""
    partner = _partners(prior.weights.shape, prior.flip_order)
    size = grid.STRIDE * chances.shape[2], grid.STRIDE * chances.shape[1]
    odds = grid.gaussians(grid.to_cells(prior.points), size, grid.PEAK_RADIUS)
    odds = (odds * (_PRIOR_ODDS * prior.weights[..., None, None])).reshape(chances.shape)
    # Both sides get the same odds. A pull to its own last place would stop a leg from passing.
    cells, scores = grid.peak_mean(chances, 1 + np.maximum(odds, odds[partner]))
    _part(chances, cells, scores, partner)
    # The chance that the partner's map gives to a place is the chance of a joint there too.
    exchanged = grid.weight_near(chances, cells[partner])[partner] * (scores[partner] > 0.1)
    return cells, np.minimum(scores + _apart(cells, partner) * exchanged, 1)


def _partners(shape: tuple[int, ...], flip_order: Sequence[int]) -> Array:
    """For each map of (N, K) points, the map of the other side."""
    return np.arange(math.prod(shape)).reshape(shape)[..., flip_order or slice(None)].ravel()


def _apart(cells: Array, partner: Array) -> Array:
    return np.abs(cells - cells[partner]).max(1) > grid.PEAK_RADIUS


def _part(chances: Array, cells: Array, scores: Array, partner: Array) -> None:
    """Move one joint of each pair that shares a peak to their second peak, if they have one.

    A network may know where both ankles are, and not which is the left. Each map then has both
    peaks, so the two together say where the joints are.
    """
    own, rest = np.arange(len(chances)), chances.sum((1, 2)) - scores
    room = rest + rest[partner] >= _SECOND_PEAK
    if not len(first := own[~_apart(cells, partner) & (own < partner) & room]):
        return
    second = partner[first]
    other, chance = grid.second_peak(chances[first] + chances[second], cells[first])
    elsewhere = grid.weight_near(chances[first], other)
    firsts_move = elsewhere * scores[second] > (chance - elsewhere) * scores[first]
    found = chance >= _SECOND_PEAK
    moves = np.where(firsts_move, first, second)[found]
    cells[moves], scores[moves] = other[found], grid.weight_near(chances[moves], other[found])
