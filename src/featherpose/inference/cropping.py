"""Cutting a person's crop out of a picture, as a top-down network has learnt to see it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.media.warp import GREY, Sampling, warp


class Cropper(NamedTuple):
    size: Size
    padding: float
    sampling: Sampling = GREY
    shift: float = 0.0  # pixels from the crop's middle to where the box's middle lies
    other_sizes: tuple[Size, ...] = ()
    enough_zoom: float | None = None

    def fitted(self, box: Array, turns: int = 0) -> "Cropper":
        """The same, with that one of its sizes which suits this box."""
        if not self.other_sizes:
            return self
        sides = (box[2:] - box[:2])[:: -1 if turns % 2 else 1]
        size = geometry.best_size(sides, (self.size, *self.other_sizes), self.enough_zoom)
        return self._replace(size=size, other_sizes=())

    def matrix(self, box: Array, turns: int = 0) -> Array:
        """From the picture to the crop of somebody who lies `turns` quarters from upright."""
        if turns % 2:
            centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2])[::-1] / 2
            box = np.concatenate([centre - half, centre + half])
        matrix = geometry.crop(box, self.size, self.padding, -90 * turns)
        matrix[:, 2] += self.shift
        return matrix

    def cut(self, image: Array, size: Size, matrix: Array) -> Array:
        return warp(image, matrix, self.size, size, self.sampling)


def batches(shapes: Sequence[Hashable], most: int) -> list[list[int]]:
    """The places in `shapes`, in batches of one shape and at most `most`, the fullest first."""
    alike = defaultdict(list)
    for place, shape in enumerate(shapes):
        alike[shape].append(place)
    parts = (rows[i : i + most] for rows in alike.values() for i in range(0, len(rows), most))
    return sorted(parts, key=len, reverse=True)
