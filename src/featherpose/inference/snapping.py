"""Moving a one-stage network's regressed points to the peaks of its heatmaps.

Lengths are shares of a person's size, the root of their box's area, with a floor in cells. They
were chosen on held-out pictures.
"""

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.inference.heatmaps import STRIDE, local_mean, to_cells, to_pixels

REACH, _LEAST_REACH = 0.125, 2.0  # the sigma within which a point looks for its peak
_CLOSE, _LEAST_CLOSE = 0.08, 1.0  # the sigma within which it counts as right


def snap(heatmaps: Array, points: Array, box: Array, share: float) -> tuple[Array, Array]:
    """One person's snapped points, and for each the probability that it is close to the joint.

    `share` is the reach. The maps have one resolution for people of every size, so "close" grows
    with the person.
    """
    size = float(geometry.box_area(box)) ** 0.5 / STRIDE
    reach = max(_LEAST_REACH, share * size)
    cells = to_cells(points)
    last = np.array(heatmaps.shape[:0:-1]) - 1
    corner = np.clip(cells.min(0) - 3 * reach, 0, last).astype(int)
    end = np.clip(cells.max(0) + 3 * reach, 0, last).astype(int) + 1
    window = heatmaps[:, corner[1] : end[1], corner[0] : end[0]]

    logits = window + _log_gaussians(cells - corner, reach, window.shape)
    found, _, log_total = local_mean(logits)
    logits += _log_gaussians(found, max(_LEAST_CLOSE, _CLOSE * size), window.shape)
    certainty = np.exp(np.maximum(logits - log_total[:, None, None], -30)).sum((1, 2))
    # A point that the network puts beyond the canvas has no peak to go to.
    beyond = ((cells < -1) | (cells > last + 1)).any(1, keepdims=True)
    return np.where(beyond, points, to_pixels(found + corner)), np.minimum(certainty, 1)


def _log_gaussians(centres: Array, sigma: float, shape: tuple[int, ...]) -> Array:
    across, down = (
        -0.5 * ((np.arange(cells) - centres[:, axis, None]).astype(np.float32) / sigma) ** 2
        for axis, cells in enumerate(shape[:0:-1])
    )
    return down[:, :, None] + across[:, None]
