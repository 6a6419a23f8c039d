"""Heatmap codecs: how a point becomes a training target, and an output becomes a point again."""

import cv2
import numpy as np

from featherpose.geometry import Array, Size

STRIDE = 4

_RADIUS = 2  # cells
_HINT_ODDS = 12.0  # a peak beside a sure hint wins, unless another is this many times as likely


def to_cells(pixels: Array) -> Array:
    """Pixels of a network's input as cells of its heatmap. Both grids span the same area."""
    return (pixels + 0.5) / STRIDE - 0.5


def to_pixels(cells: Array) -> Array:
    return (cells + 0.5) * STRIDE - 0.5


def exp(x: Array) -> Array:
    return np.exp(np.maximum(x, -30))  # tinier values, or their products, are denormal and slow


def _gaussians(cells: Array, size: Size, sigma: float) -> Array:
    gaps = (np.arange(side // STRIDE) - cells[..., axis, None] for axis, side in enumerate(size))
    across, down = (exp(-0.5 * (gap / sigma) ** 2).astype(np.float32) for gap in gaps)
    return down[..., :, None] * across[..., None, :]


def _around_peaks(
    maps: Array, radius: int, fill: float, odds: Array | None = None
) -> tuple[Array, Array]:
    """The (M, 2) peak cells of (M, H, W) maps, and the square of values around each."""
    count, height, width = maps.shape
    ranked = maps if odds is None else maps * odds.reshape(maps.shape)
    y, x = np.divmod(ranked.reshape(count, height * width).argmax(1), width)
    steps = np.arange(-radius, radius + 1)
    rows, columns = y[:, None, None] + steps[:, None], x[:, None, None] + steps
    values = maps[np.arange(count)[:, None, None], rows % height, columns % width]
    within = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.stack([x, y], 1), np.where(within, values, fill)


def peak_mean(weights: Array, odds: Array | None = None) -> tuple[Array, Array]:
    """The mean cell around the peak of each of (M, H, W) maps, and the weight that lies there.

    `odds` for each cell bear on which peak is taken, and on nothing else.
    """
    peaks, window = _around_peaks(weights, _RADIUS, 0.0, odds)
    near = window.sum((1, 2))
    steps = np.arange(-_RADIUS, _RADIUS + 1)
    return peaks + np.stack([window.sum(1) @ steps, window.sum(2) @ steps], 1) / near[:, None], near


class SoftmaxCodec:
    """Each map is a softmax over its cells and one more outcome, "not here", with logit 0.

    A point's score is then the probability that it lies within two cells of where we put it.
    """

    sigma = 1.0

    def encode(self, points: Array, size: Size) -> Array:
        maps = _gaussians(to_cells(points), size, self.sigma)
        return maps / np.maximum(maps.sum((-2, -1), keepdims=True), 1e-9)

    def decode(self, heatmaps: Array, odds: Array | None = None) -> tuple[Array, Array]:
        maps, shape = heatmaps.reshape(-1, *heatmaps.shape[-2:]), heatmaps.shape[:-2]
        top = maps.max((1, 2))
        weights = exp(maps - top[:, None, None])
        cells, near = peak_mean(weights, odds)
        scores = near / (weights.sum((1, 2)) + exp(-top.clip(min=-30)))
        return to_pixels(cells).reshape(*shape, 2), scores.reshape(shape)

    def odds(self, hints: Array, weights: Array, size: Size) -> Array:
        """Odds for `decode` that favour the peaks near (..., 2) `hints`, by weights from 0 to 1."""
        odds = _gaussians(to_cells(hints), size, _RADIUS)
        odds *= _HINT_ODDS * weights.astype(np.float32)[..., None, None]
        odds += 1
        return odds

    def unflip(self, heatmaps: Array) -> Array:
        return heatmaps[..., ::-1]


class GaussianCodec:
    """HRNet's targets: Gaussians of height 1 and sigma 2, regressed by squared error.

    By default a target sits on the nearest cell, and a peak moves a quarter of a cell towards its
    higher neighbour. `unbiased` (UDP) keeps targets exact and aligns the two grids. `dark` reads
    the peak from a second-order expansion of the log of the map.
    """

    sigma = 2.0

    def __init__(self, unbiased: bool, dark: bool) -> None:
        self.unbiased, self.dark = unbiased, dark

    def encode(self, points: Array, size: Size) -> Array:
        cells = to_cells(points) if self.unbiased else points / STRIDE
        return _gaussians(cells if self.unbiased or self.dark else cells.round(), size, self.sigma)

    def decode(self, heatmaps: Array) -> tuple[Array, Array]:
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

    @staticmethod
    def _quarter_shift(maps: Array) -> Array:
        peaks, window = _around_peaks(maps, 1, np.nan)
        slope = np.stack([window[:, 1, 2] - window[:, 1, 0], window[:, 2, 1] - window[:, 0, 1]], 1)
        return peaks + 0.25 * np.nan_to_num(np.sign(slope))

    def _expand(self, maps: Array) -> Array:
        smooth = np.stack([cv2.GaussianBlur(one, (0, 0), self.sigma) for one in maps])
        peaks, w = _around_peaks(np.log(np.maximum(smooth, 1e-10), dtype=float), 1, np.nan)
        dx, dy = (w[:, 1, 2] - w[:, 1, 0]) / 2, (w[:, 2, 1] - w[:, 0, 1]) / 2
        dxx = w[:, 1, 2] - 2 * w[:, 1, 1] + w[:, 1, 0]
        dyy = w[:, 2, 1] - 2 * w[:, 1, 1] + w[:, 0, 1]
        dxy = (w[:, 2, 2] - w[:, 2, 0] - w[:, 0, 2] + w[:, 0, 0]) / 4
        determinant = np.maximum(dxx * dyy - dxy**2, 1e-12)
        step = np.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], 1) / determinant[:, None]
        return peaks + np.nan_to_num(step).clip(-1, 1)


Codec = SoftmaxCodec | GaussianCodec

CODECS: dict[str, Codec] = {
    "softmax": SoftmaxCodec(),
    "gaussian": GaussianCodec(unbiased=False, dark=False),
    "gaussian-udp": GaussianCodec(unbiased=True, dark=False),
    "gaussian-dark": GaussianCodec(unbiased=False, dark=True),
    "gaussian-udp-dark": GaussianCodec(unbiased=True, dark=True),
}
