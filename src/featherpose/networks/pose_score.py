"""A learned score of how right a pose is."""

import torch
from torch import Tensor, nn

_WIDTH = 48


class PoseScore(nn.Module):
    """Gives the logit of a pose's expected OKS, from the shapes of its softmax heatmaps.

    Points are read alike and then pooled, so what it has learnt carries over to another skeleton.
    """

    def __init__(self, keypoints: int) -> None:
        super().__init__()
        self.points = nn.Embedding(keypoints, _WIDTH)
        nn.init.zeros_(self.points.weight)
        self.read = nn.Linear(8, _WIDTH)
        self.each = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
        self.whole = nn.Sequential(nn.Linear(2 * _WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, heatmaps: Tensor) -> Tensor:
        logits = heatmaps.flatten(2)
        chances = logits.softmax(2)
        peak = chances.amax(2)
        total = logits.amax(2) - peak.log()
        present = total.sigmoid()
        features = [present, total.clamp(-8, 8) / 4, peak.log() / 2 + 2]
        features.append(chances.square().sum(2).log() / 2 + 2)
        for axis in (2, 3):
            marginal = chances.reshape(heatmaps.shape).sum(axis)
            places = torch.ones_like(marginal[:1, :1]).cumsum(2)
            places = 4 * places / places[..., -1:] - 2
            mean = (marginal * places).sum(2)
            variance = (marginal * (places - mean[..., None]).square()).sum(2)
            features += [mean, (variance + 1e-4).log() / 2 + 1.5]
        each = self.each(self.read(torch.stack(features, 2)) + self.points.weight)
        seen = (each * present[..., None]).sum(1) / (present.sum(1, keepdim=True) + 0.1)
        return self.whole(torch.cat([each.mean(1), seen], 1))[:, 0]
