"""How finely a picture is searched: its scales, and the tiles of each."""

import math
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size

LEAST_HEIGHT = 36
"""Pixels of a detector's input from which it finds a clear person."""

MOST_SIDE = 16384
"""The largest `size` that a search may be given."""

_SMALLEST_PERSON = 100  # pixels, in pictures up to 4K
_FOUR_K = 2304, 4096
_SHARE_OF_SIDE = 1 / 20  # of the short side, in larger ones
_STRETCH = 1.3  # by which one look may be enlarged, to spare a second
_MARGIN = 1.3  # by which the sizes that two scales keep overlap


class View(NamedTuple):
    """A part of a picture at one scale. It answers for the people of one range of sizes."""

    region: Array  # the box that is shown
    scale: float
    core: Array  # the box that the middles of its own people lie in
    least: float = 0.0  # the longer sides of their boxes, in the picture's pixels
    most: float = math.inf

    def owns(self, boxes: Array) -> Array:
        """Each box has one view that must find it."""
        lengths, middles = geometry.box_length(boxes), (boxes[:, :2] + boxes[:, 2:]) / 2
        return (lengths >= self.least) & (lengths < self.most) & geometry.inside(middles, self.core)

    def keeps(self, boxes: Array, size: Size) -> Array:
        """Which boxes are of sizes that it can judge, and not cut off by the edge of a tile."""
        lengths, least = geometry.box_length(boxes), min(self.least, LEAST_HEIGHT / self.scale)
        inner = np.abs(self.region - geometry.frame_box(size)) > 0.5
        room = (boxes - self.region) * [1, 1, -1, -1] * self.scale
        whole = (room[:, inner] > 2).all(1)
        return whole & (lengths * _MARGIN >= least) & (lengths < self.most * _MARGIN)


def smallest_person(size: Size) -> float:
    """The height in pixels from which a default search finds people."""
    if min(size) <= _FOUR_K[0] and max(size) <= _FOUR_K[1]:
        return _SMALLEST_PERSON
    return max(_SHARE_OF_SIDE * min(size), LEAST_HEIGHT)


def plan(
    size: Size, whole: float, finest: float, tile: Size, fixed: bool, easy_height: float = 0
) -> list[View]:
    """Views from the scale that shows the `whole` picture down to the `finest`, coarsest first.

    None is larger than `tile` in the network's pixels. A network that is not `fixed` to one size
    can take a little more of them in its one look. A finer scale that needs no tiles, which would
    have to overlap, owns everybody who is up to `easy_height` of those pixels tall.
    """
    if finest <= _STRETCH * whole:
        scales = [min(whole, finest) if fixed else finest]
    else:
        # Tiles overlap by the largest person that they keep, who should fill half of one at most.
        step = min(max(min(tile) / (2 * _MARGIN * LEAST_HEIGHT), 1.5), 5)
        levels = 1 + math.ceil(math.log(finest / whole, step))
        scales = np.geomspace(whole, finest, levels).tolist()
    untiled = min((most / max(side - 1, 1) for side, most in zip(size, tile, strict=True)))
    between = [
        max(LEAST_HEIGHT / coarse, easy_height / fine if fine <= untiled else 0)
        for coarse, fine in pairwise(scales)
    ]
    views = []
    for scale, (most, least) in zip(scales, pairwise([math.inf, *between, 0.0]), strict=True):
        overlap = _MARGIN * most + 4 / scale
        rows, columns = (_spans(size[i], tile[i] / scale, overlap) for i in (1, 0))
        for down, across in product(rows, columns):
            region, core = np.stack([across, down], 1).reshape(2, 4)
            views.append(View(region, scale, core, least, most))
    return views


def _spans(length: int, window: float, overlap: float) -> Array:
    """For each tile along a side: where it starts and ends, and where its core does."""
    if length <= window + 1 or overlap == math.inf:
        return np.array([[-0.5, length - 0.5, -math.inf, math.inf]])
    overlap = min(overlap, 0.6 * window)
    count = math.ceil((length - overlap) / (window - overlap))
    step = (length - overlap) / count
    starts = step * np.arange(count) - 0.5
    seams = [-math.inf, *(starts[1:] + overlap / 2), math.inf]
    return np.column_stack([starts, starts + step + overlap, seams[:-1], seams[1:]])
