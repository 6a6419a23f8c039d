"""Resampling a picture through an affine transform, for prediction and training alike."""

import math

import cv2
import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size

FILL_COLOUR = (114, 114, 114)


def warp(image: Array, matrix: Array, size: Size, full_size: Size | None = None) -> Array:
    """Draw `image` on a grey canvas of `size`.

    Bilinear sampling aliases when it shrinks by more than two, so the part in view is first
    reduced by averaging whole blocks of pixels. If `image` is a reduced copy of the picture that
    `matrix` speaks of, `full_size` is that picture's size.
    """
    height, width = image.shape[:2]
    if full_size is not None:
        factor = np.divide(full_size, (width, height))
        origin = geometry.transform(matrix, (factor - 1) / 2)
        matrix = np.column_stack([matrix[:, :2] * factor, origin])
    corners = geometry.frame_box(size)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    seen = geometry.box_around(geometry.transform(geometry.invert(matrix), corners))
    step = max(1, min(int(1 / math.hypot(matrix[0, 0], matrix[1, 0]) + 0.25), width, height))
    left, top = (max(0, math.floor(edge) - step) for edge in seen[:2])
    columns = (min(width, math.ceil(seen[2]) + 2 * step) - left) // step
    rows = (min(height, math.ceil(seen[3]) + 2 * step) - top) // step
    if columns <= 0 or rows <= 0:
        return np.full((size[1], size[0], 3), FILL_COLOUR, np.uint8)
    part = image[top : top + rows * step, left : left + columns * step]
    if step > 1:
        part = cv2.resize(part, (columns, rows), interpolation=cv2.INTER_AREA)
    origin = geometry.transform(matrix, np.array([left, top]) + (step - 1) / 2)
    from_part = np.column_stack([matrix[:, :2] * step, origin])
    return cv2.warpAffine(part, from_part, size, flags=cv2.INTER_LINEAR, borderValue=FILL_COLOUR)
