"""The random choices and colour changes that both kinds of sample share."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Picture
from featherpose.geometry import Array
from featherpose.media.images import read_reduced
from featherpose.media.warp import warp
from featherpose.skeleton import Skeleton
from featherpose.training.recipes import Recipe

PLAIN: dict[str, Any] = {
    "scale": (1.0, 1.0),
    "hsv": (0.0, 0.0, 0.0),
    **dict.fromkeys(("flip", "shift", "stretch", "rotate", "tumble", "degrade", "mosaic"), 0.0),
    **dict.fromkeys(("half_body", "erase", "neighbour", "nobody"), 0.0),
}
"""The changes to a recipe that switch its augmentation off."""


class PictureStore:
    """Keeps decoded pictures in memory for the length of a run, up to a number of bytes."""

    def __init__(self, capacity: int, long_side: int = 1024) -> None:
        self._room = capacity
        self._long_side = long_side
        self._images: dict[Picture, Array] = {}

    def clear(self) -> None:
        self._room += sum(image.nbytes for image in self._images.values())
        self._images.clear()

    def warp(self, picture: Picture, matrix: Array, size: geometry.Size) -> Array:
        image = self._images.get(picture)
        if image is None:
            image = read_reduced(picture.path, self._long_side)[0]
            if image.nbytes <= self._room:
                self._room -= image.nbytes
                self._images[picture] = image
        return warp(image, matrix, size, picture.size)


def turn(recipe: Recipe, skeleton: Skeleton, rng: Generator) -> tuple[float, bool]:
    """An angle, and whether to mirror. Without sure left and right pairs, nothing is mirrored."""
    limit = (
        180.0 if rng.random() < recipe.tumble else recipe.rotation * (rng.random() < recipe.rotate)
    )
    return rng.uniform(-limit, limit), bool(skeleton.flip_pairs) and rng.random() < recipe.flip


def half_body(picture: Picture, person: int, skeleton: Skeleton, rng: Generator) -> Array:
    """A box around the upper or the lower body, or the whole box if too little is labelled."""
    lower = skeleton.are("hip", "knee", "ankle")
    labelled = picture.visibility[person] > ABSENT
    half = labelled & (lower if rng.random() < 0.3 else ~lower)
    if not lower.any() or labelled.sum() <= 8 or half.sum() < 4:
        return picture.boxes[person]
    part = geometry.box_around(picture.keypoints[person, half])
    margin = 0.15 * (part[2:] - part[:2]).max()
    return part + margin * np.array([-1, -1, 1, 1])


def move_points(
    points: Array, visibility: Array, matrix: Array, bounds: Array, skeleton: Skeleton
) -> tuple[Array, Array]:
    """Carry (..., K) labels through a transform. Those that leave `bounds` become unlabelled."""
    order = skeleton.flip_order if np.linalg.det(matrix[:, :2]) < 0 else slice(None)
    points, visibility = geometry.transform(matrix, points[..., order, :]), visibility[..., order]
    gone = (visibility > ABSENT) & ~geometry.inside(points, bounds)
    return points, np.where(gone, np.int8(ABSENT), visibility)


def recolour(image: Array, recipe: Recipe, rng: Generator) -> Array:
    if any(recipe.hsv):
        image = _shift_hsv(image, recipe.hsv, rng)
    if rng.random() < recipe.degrade / 2:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < recipe.degrade:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.3))
    return image


def _shift_hsv(image: Array, limits: Sequence[float], rng: Generator) -> Array:
    hue, saturation, value = rng.uniform(-1, 1, 3) * limits
    levels = np.arange(256)
    table = [(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)]
    lookup = np.stack(table, -1).clip(0, 255).astype(np.uint8)[None]
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), lookup), cv2.COLOR_HSV2RGB)
