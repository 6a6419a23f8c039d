"""Masks that cover part of a training crop, and what they do to its labels."""

import cv2
import numpy as np
from numpy.random import Generator

from featherpose.datasets.dataset import ABSENT, HIDDEN
from featherpose.geometry import Array, Size
from featherpose.skeleton import Skeleton

_LIMB_WIDTH = 0.12  # of the crop's longer side


def patch(size: Size, rng: Generator) -> Array:
    width, height = (rng.uniform(0.15, 0.4, 2) * size).astype(int)
    x, y = rng.integers(size[0] - width), rng.integers(size[1] - height)
    mask = np.zeros(size[::-1], bool)
    mask[y : y + height, x : x + width] = True
    return mask


def silhouette(points: Array, visibility: Array, skeleton: Skeleton, size: Size) -> Array:
    """A body's rough shape from its points alone, in 0..1: thick limbs around a filled trunk."""
    mask = np.zeros(size[::-1], np.float32)
    labelled, width = visibility > ABSENT, round(_LIMB_WIDTH * max(size))
    pixels = np.where(labelled[:, None], points, 0).round().astype(np.int32)
    strokes = (*skeleton.limbs, *((i, i) for i in range(len(skeleton))))
    for a, b in strokes:
        if labelled[a] and labelled[b]:
            cv2.line(mask, pixels[a].tolist(), pixels[b].tolist(), (1.0,), width)
    trunk = labelled & skeleton.are("ear", "shoulder", "hip")
    if trunk.any():
        cv2.fillConvexPoly(mask, cv2.convexHull(pixels[trunk]), (1.0,))
    return cv2.blur(mask, (5, 5))


def hidden_under(mask: Array, points: Array, visibility: Array) -> Array:
    """The labels, with the points that the mask covers marked as hidden."""
    labelled = np.flatnonzero(visibility > ABSENT)
    x, y = points[labelled].round().clip(0, np.array(mask.shape[::-1]) - 1).astype(int).T
    visibility = visibility.copy()
    visibility[labelled[mask[y, x] > 0.5]] = HIDDEN
    return visibility
