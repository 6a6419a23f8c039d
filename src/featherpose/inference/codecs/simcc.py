"""SimCC (Li et al., 2022): each coordinate as a choice among bins finer than a pixel."""

from typing import NamedTuple

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.codecs.codec import Prior


class SimCC(NamedTuple):
    """Decodes (N, K, bins) outputs, in which the bins across are followed by those down."""

    size: Size
    split: int  # bins a pixel

    def decode(self, heatmaps: Array, prior: Prior | None = None) -> tuple[Array, Array]:
        axes = np.split(heatmaps, [self.split * self.size[0]], -1)
        points = np.stack([axis.argmax(-1) for axis in axes], -1) / self.split
        return points, np.minimum(*(axis.max(-1) for axis in axes)).clip(0, 1)

    def unflip(self, heatmaps: Array) -> Array:
        across, down = np.split(heatmaps, [self.split * self.size[0]], -1)
        # The last pixel's bin is not the last bin.
        return np.concatenate([np.roll(across[..., ::-1], 1 - self.split, -1), down], -1)
