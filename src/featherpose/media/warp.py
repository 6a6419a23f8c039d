"""Resampling a picture through an affine transform, for prediction and training alike."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from featherpose.geometry import Array, Size

FILL_COLOUR = (114, 114, 114)


class Sampling(NamedTuple):
    """What a network has learnt to expect of its input."""

    fill: tuple[int, int, int]  # outside the picture
    shrink: float  # what is left to bilinear sampling, after averaging


GREY = Sampling(FILL_COLOUR, 1.0)


def warp(
    image: Array,
    matrix: Array,
    size: Size,
    full_size: Size | None = None,
    sampling: Sampling = GREY,
) -> Array:
    """Draw `image` on a canvas of `size`.

    Bilinear sampling aliases when it shrinks by more than two, so the part in view is first
    halved as often as needed, which is far quicker than averaging larger blocks. If `image` is a
    reduced copy of the picture that `matrix` speaks of, `full_size` is that picture's size.
    """
    # In plain floats: with NumPy, these few sums would take as long as the resampling.
    (height, width), ((a, b, x), (c, d, y)) = image.shape[:2], matrix.tolist()
    if full_size is not None and full_size != (width, height):
        wider, taller = full_size[0] / width, full_size[1] / height
        x += (a * (wider - 1) + b * (taller - 1)) / 2
        y += (c * (wider - 1) + d * (taller - 1)) / 2
        a, b, c, d = a * wider, b * taller, c * wider, d * taller
    step = max(1, min(int(1 / math.hypot(a, c) / sampling.shrink + 0.25), width, height))
    if halvings := step.bit_length() - 1:
        step = 1 << halvings
        corners = [(u - x, v - y) for u in (-0.5, size[0] - 0.5) for v in (-0.5, size[1] - 0.5)]
        across = [(d * u - b * v) / (a * d - b * c) for u, v in corners]
        down = [(a * v - c * u) / (a * d - b * c) for u, v in corners]
        left, top = (max(0, math.floor(min(edges)) - step) for edges in (across, down))
        columns = (min(width, math.ceil(max(across)) + 2 * step) - left) // step
        rows = (min(height, math.ceil(max(down)) + 2 * step) - top) // step
        if columns <= 0 or rows <= 0:
            return np.full((size[1], size[0], 3), sampling.fill, np.uint8)
        image = image[top : top + rows * step, left : left + columns * step]
        for _ in range(halvings):
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        u, v = left + (step - 1) / 2, top + (step - 1) / 2
        x, y = x + a * u + b * v, y + c * u + d * v
        a, b, c, d = a * step, b * step, c * step, d * step
    matrix = np.array([[a, b, x], [c, d, y]])
    return cv2.warpAffine(image, matrix, size, flags=cv2.INTER_LINEAR, borderValue=sampling.fill)


def grid_pixels(image: Array, grids: Array) -> Array:
    """(N, S, S, 3) floats: the nearest pixels where (N, 2, S) columns and rows cross."""
    whole = grids.round().astype(int)
    x, y = (whole[:, axis].clip(0, image.shape[1 - axis] - 1) for axis in (0, 1))
    return image.reshape(-1, 3).take(y[:, :, None] * image.shape[1] + x[:, None], 0).astype("f4")
