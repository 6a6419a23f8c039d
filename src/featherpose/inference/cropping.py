"""Cutting a person's crop out of a picture, as a top-down network has learnt to see it."""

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
