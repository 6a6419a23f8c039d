"""The random geometry that every kind of sample shares."""

import math

import numpy as np
from numpy.random import Generator

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Picture
from featherpose.geometry import Array
from featherpose.skeleton import Skeleton
from featherpose.training.config.recipe import Recipe


def turn(recipe: Recipe, skeleton: Skeleton, rng: Generator) -> tuple[float, bool]:
    """An angle, and whether to mirror. Without sure left and right pairs, nothing is mirrored."""
    limit = (
        180.0 if rng.random() < recipe.tumble else recipe.rotation * (rng.random() < recipe.rotate)
    )
    return rng.uniform(-limit, limit), bool(skeleton.flip_pairs) and rng.random() < recipe.flip


def turned_box(box: Array, degrees: float) -> Array:
    """The box that a body would have if it were turned, taking it for an ellipse."""
    half, across = (box[2:] - box[:2]) / 2, math.sin(math.radians(degrees)) ** 2
    half = np.sqrt((1 - across) * half**2 + across * half[::-1] ** 2)
    centre = (box[:2] + box[2:]) / 2
    return np.concatenate([centre - half, centre + half])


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
    mirrored = matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
    order = skeleton.flip_order if mirrored else slice(None)
    points, visibility = geometry.transform(matrix, points[..., order, :]), visibility[..., order]
    gone = (visibility > ABSENT) & ~geometry.inside(points, bounds)
    return points, np.where(gone, np.int8(ABSENT), visibility)
