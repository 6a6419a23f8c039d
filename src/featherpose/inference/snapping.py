"""Moving a one-stage network's regressed points to the peaks of its heatmaps.

Lengths are shares of a person's size, the root of their box's area, with a floor in cells. They
were chosen on held-out pictures.
"""

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.inference.codecs.grid import (
    STRIDE,
    exp,
    log_gaussians,
    mean_shift,
    peak_mean,
    to_cells,
    to_pixels,
)

REACH, _LEAST_REACH = 0.125, 2.0  # the sigma within which a point looks for its peak
_CLOSE, _LEAST_CLOSE = 0.08, 1.0  # the sigma within which it counts as right


def snap(
    heatmaps: Array, points: Array, boxes: Array, share: float, refine: bool = False
) -> tuple[Array, Array]:
    """The snapped (N, K, 2) points, and for each the probability that it is close to the joint.

    `share` is the reach. The maps have one resolution for people of every size, so "close" grows
    with the person. With `refine`, a point goes on to the middle of what is close to its peak.
    """
    cells, extent = to_cells(points), np.array(heatmaps.shape[:0:-1])
    sizes = np.sqrt(geometry.box_area(boxes)) / STRIDE
    reaches = np.maximum(_LEAST_REACH, share * sizes)
    # Each point sees a window three reaches either way, moved inside the map where it must be.
    sides = np.minimum(np.ceil(6 * reaches).astype(int)[:, None] + 2, extent)
    corners = np.clip(cells - 3 * reaches[:, None, None], 0, (extent - sides)[:, None]).astype(int)
    found, certainty = cells - corners, np.empty(points.shape[:2])
    for i, (width, height) in enumerate(sides.tolist()):
        windows = np.lib.stride_tricks.sliding_window_view(heatmaps, (height, width), (1, 2))
        logits = windows[np.arange(len(heatmaps)), corners[i, :, 1], corners[i, :, 0]]
        close = max(_LEAST_CLOSE, _CLOSE * sizes[i])
        found[i], certainty[i] = _peaks(logits, found[i], reaches[i], close, refine)
    # A point that the network puts beyond the canvas has no peak to go to.
    beyond = ((cells < -1) | (cells > extent)).any(-1, keepdims=True)
    return np.where(beyond, points, to_pixels(found + corners)), np.minimum(certainty, 1)


def _peaks(
    logits: Array, guesses: Array, reach: float, close: float, refine: bool
) -> tuple[Array, Array]:
    shape = logits.shape[2], logits.shape[1]
    across, down = log_gaussians(guesses, shape, float(reach))
    logits += across[:, None]
    logits += down[:, :, None]
    weights = exp(logits - logits.max((1, 2), keepdims=True))
    peaks, _ = peak_mean(weights)
    middles, near = mean_shift(weights, peaks, np.full(len(weights), close))
    return middles if refine else peaks, near / weights.sum((1, 2))
