"""The heatmaps of HRNet and BDENet."""

import cv2
import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.codecs.codec import Prior, Targets, Tensor
from featherpose.inference.codecs.grid import STRIDE, around_peaks, gaussians, to_cells, to_pixels


class GaussianCodec:
    """HRNet's targets: Gaussians of height 1 and sigma 2, regressed by squared error.

    By default a target sits on the nearest cell, and a peak moves a quarter of a cell towards its
    higher neighbour. `unbiased` (UDP) keeps targets exact and aligns the two grids. `dark` reads
    the peak from a second-order expansion of the log of the map.
    """

    sigma = 2.0
    initial_bias: float | None = None

    def __init__(self, unbiased: bool, dark: bool) -> None:
        self.unbiased, self.dark = unbiased, dark

    def encode(self, points: Tensor, size: Size) -> Tensor:
        cells = to_cells(points) if self.unbiased else points / STRIDE
        return gaussians(cells if self.unbiased or self.dark else cells.round(), size, self.sigma)

    def decode(self, heatmaps: Array, prior: Prior | None = None) -> tuple[Array, Array]:
        maps = heatmaps.reshape(-1, *heatmaps.shape[-2:])
        cells = self._expand(maps) if self.dark else self._quarter_shift(maps)
        cells = cells.reshape(*heatmaps.shape[:-2], 2)
        scores = heatmaps.max((-2, -1)).clip(0, 1)
        return to_pixels(cells) if self.unbiased else cells * STRIDE, scores

    def unflip(self, heatmaps: Array) -> Array:
        flipped = heatmaps[..., ::-1]
        if self.unbiased:
            return flipped
        # The mirrored grid lands three quarters of a cell to the left.
        return np.concatenate([flipped[..., :1], flipped[..., :-1]], -1)

    def loss(self, heatmaps: Tensor, targets: Targets, size: Size) -> dict[str, Tensor]:
        errors = (heatmaps - self.encode(targets.points, size)).square().mean((2, 3))
        return {"heatmap": 0.5 * (errors * targets.labelled).mean()}

    def distillation_loss(self, heatmaps: Tensor, teacher: Tensor, cells: float) -> Tensor:
        return 0.5 * (heatmaps - teacher).square().mean()

    @staticmethod
    def _quarter_shift(maps: Array) -> Array:
        peaks, window = around_peaks(maps, 1, np.nan)
        slope = np.stack([window[:, 1, 2] - window[:, 1, 0], window[:, 2, 1] - window[:, 0, 1]], 1)
        return peaks + 0.25 * np.nan_to_num(np.sign(slope))

    def _expand(self, maps: Array) -> Array:
        smooth = np.stack([cv2.GaussianBlur(one, (0, 0), self.sigma) for one in maps])
        peaks, w = around_peaks(np.log(np.maximum(smooth, 1e-10), dtype=float), 1, np.nan)
        dx, dy = (w[:, 1, 2] - w[:, 1, 0]) / 2, (w[:, 2, 1] - w[:, 0, 1]) / 2
        dxx = w[:, 1, 2] - 2 * w[:, 1, 1] + w[:, 1, 0]
        dyy = w[:, 2, 1] - 2 * w[:, 1, 1] + w[:, 0, 1]
        dxy = (w[:, 2, 2] - w[:, 2, 0] - w[:, 0, 2] + w[:, 0, 0]) / 4
        determinant = np.maximum(dxx * dyy - dxy**2, 1e-12)
        step = np.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], 1) / determinant[:, None]
        return peaks + np.nan_to_num(step).clip(-1, 1)
