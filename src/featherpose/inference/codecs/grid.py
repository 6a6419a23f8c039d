"""The grid of a heatmap: its cells, Gaussians on it, and its peaks."""

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.codecs.codec import Tensor

STRIDE = 4
PEAK_RADIUS = 2  # cells


def to_cells(pixels: Tensor) -> Tensor:
    """Pixels of a network's input as cells of its heatmap. Both grids span the same area."""
    return (pixels + 0.5) / STRIDE - 0.5


def to_pixels(cells: Tensor) -> Tensor:
    return (cells + 0.5) * STRIDE - 0.5


def exp(x: Tensor) -> Tensor:
    x = x.clip(min=-30)  # tinier values, or their products, are denormal and slow
    return np.exp(x) if isinstance(x, np.ndarray) else x.exp()


def log_gaussians(cells: Tensor, shape: Size, sigma: Tensor) -> tuple[Tensor, Tensor]:
    """The two factors, across and down, of Gaussians of height 1 around (..., 2) cells."""
    if isinstance(cells, np.ndarray):
        steps, cells = np.arange(max(shape), dtype=np.float32), cells.astype(np.float32)
    else:
        steps = cells.new_ones(max(shape)).cumsum(0) - 1
    logs = -0.5 * ((steps - cells[..., None]) / sigma) ** 2
    return logs[..., 0, : shape[0]], logs[..., 1, : shape[1]]


def gaussians(cells: Tensor, size: Size, sigma: float) -> Tensor:
    """Maps for an input of `size`."""
    across, down = log_gaussians(cells, (size[0] // STRIDE, size[1] // STRIDE), sigma)
    return exp(down)[..., :, None] * exp(across)[..., None, :]


def around_peaks(
    maps: Array, radius: int, fill: float, odds: Array | None = None
) -> tuple[Array, Array]:
    """The (M, 2) peak cells of (M, H, W) maps, and the square of values around each."""
    count, height, width = maps.shape
    ranked = maps if odds is None else maps * odds.reshape(maps.shape)
    y, x = np.divmod(ranked.reshape(count, height * width).argmax(1), width)
    peaks = np.stack([x, y], 1)
    return peaks, _around(maps, peaks, radius, fill)


def _around(maps: Array, cells: Array, radius: int, fill: float) -> Array:
    (count, height, width), (x, y) = maps.shape, cells.T
    steps = np.arange(-radius, radius + 1)
    rows, columns = y[:, None, None] + steps[:, None], x[:, None, None] + steps
    values = maps[np.arange(count)[:, None, None], rows % height, columns % width]
    within = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(within, values, fill)


def peak_mean(weights: Array, odds: Array | None = None) -> tuple[Array, Array]:
    """The mean cell around the peak of each of (M, H, W) maps, and the weight that lies there.

    `odds` for each cell bear on which peak is taken, and on nothing else.
    """
    peaks, window = around_peaks(weights, PEAK_RADIUS, 0.0, odds)
    near = window.sum((1, 2))
    steps = np.arange(-PEAK_RADIUS, PEAK_RADIUS + 1)
    return peaks + np.stack([window.sum(1) @ steps, window.sum(2) @ steps], 1) / near[:, None], near


def mean_shift(weights: Array, cells: Array, sigmas: Array) -> tuple[Array, Array]:
    """As `peak_mean`, but under a Gaussian around each map's one of (M, 2) cells."""
    (_, height, width), spread = weights.shape, sigmas.astype(np.float32)[:, None, None]
    across, down = map(exp, log_gaussians(cells, (width, height), spread))
    columns = (down[:, None] @ weights)[:, 0] * across
    rows = (weights @ across[..., None])[..., 0] * down
    sums = np.stack([columns @ np.arange(width), rows @ np.arange(height)], 1)
    near = rows.sum(1)
    return sums / near[:, None], near


def weight_near(weights: Array, cells: Array) -> Array:
    """The weight that each of (M, H, W) maps has around its one of (M, 2) cells."""
    return _around(weights, cells.round().astype(int), PEAK_RADIUS, 0.0).sum((1, 2))


def second_peak(weights: Array, first: Array) -> tuple[Array, Array]:
    """As `peak_mean`, for the highest summit away from (M, 2) cells. A mere slope has no weight."""
    x, y = first.round().T[..., None, None]
    away = np.abs(np.arange(weights.shape[2]) - x) > PEAK_RADIUS
    away = away | (np.abs(np.arange(weights.shape[1])[:, None] - y) > PEAK_RADIUS)
    summits = away.copy()
    summits[:, 1:] &= weights[:, 1:] >= weights[:, :-1]
    summits[:, :-1] &= weights[:, :-1] >= weights[:, 1:]
    summits[..., 1:] &= weights[..., 1:] >= weights[..., :-1]
    summits[..., :-1] &= weights[..., :-1] >= weights[..., 1:]
    cells, near = peak_mean(np.where(away, weights, 1e-20), summits)
    return cells, near * summits.any((1, 2))
