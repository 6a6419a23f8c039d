"""Affine transforms, and the overlap of boxes and of poses.

A pixel's centre is a whole number, so a picture `w` wide spans -0.5 to `w - 0.5`. A transform is
a 2x3 matrix; the way back is always its inverse, never a second formula.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Width, then height."""

AREA_OF_BOX = 0.53
"""The share of its box that a COCO person covers, for labels that give no area."""


def similarity(
    source: ArrayLike, target: ArrayLike, scale: float, degrees: float = 0.0, mirror: bool = False
) -> Array:
    """The transform that mirrors, turns and scales about `source`, then moves it to `target`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    linear = scale * np.array([[cos, -sin], [sin, cos]])
    if mirror:
        linear[:, 0] *= -1
    return np.column_stack([linear, np.asarray(target) - linear @ np.asarray(source)])


def transform(matrix: Array, points: Array) -> Array:
    """Move points of shape (..., 2)."""
    return points @ matrix[:, :2].T + matrix[:, 2]


def invert(matrix: Array) -> Array:
    (a, b, _), (c, d, _) = matrix.tolist()
    linear = np.array([[d, -b], [-c, a]]) / (a * d - b * c)
    return np.column_stack([linear, -linear @ matrix[:, 2]])


def frame_box(size: Size) -> Array:
    """The box around a whole picture."""
    return np.array([0, 0, *size]) - 0.5


def clip_boxes(boxes: Array, bounds: Array) -> Array:
    return np.clip(boxes, bounds[[0, 1, 0, 1]], bounds[[2, 3, 2, 3]])


def letterbox(box: Array, scale: float, multiple: int) -> tuple[Array, Size]:
    """Scale a part of a picture, and centre it on the least canvas that `multiple` divides."""
    left, top, right, bottom = box.tolist()
    width, height = (
        max(1, math.ceil(side * scale / multiple - 1e-6)) * multiple
        for side in (right - left, bottom - top)
    )
    middle = (left + right) / 2, (top + bottom) / 2
    return similarity(middle, ((width - 1) / 2, (height - 1) / 2), scale), (width, height)


def crop(
    box: Array, size: Size, padding: float, degrees: float = 0.0, mirror: bool = False
) -> Array:
    """Widen a box to the shape of `size`, pad it, and map it onto a canvas of that size."""
    width, height = np.maximum(box[2:] - box[:2], 1.0)
    scale = min(size[0] / width, size[1] / height) / padding
    return similarity((box[:2] + box[2:]) / 2, (np.array(size) - 1) / 2, scale, degrees, mirror)


def best_size(sides: ArrayLike, sizes: Sequence[Size], enough_zoom: float | None = None) -> Size:
    """The canvas that shows a box of this width and height largest, and the smallest of equals.

    All that enlarge it `enough_zoom` times are equals.
    """
    width, height = np.maximum(sides, 1.0).tolist()
    enough = enough_zoom or math.inf
    return max(sizes, key=lambda s: (min(s[0] / width, s[1] / height, enough), -s[0] * s[1]))


def box_area(boxes: Array) -> Array:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def box_length(boxes: Array) -> Array:
    """The longer side."""
    return (boxes[..., 2:] - boxes[..., :2]).max(-1)


def box_around(points: Array) -> Array:
    """The tightest box around points of shape (..., P, 2)."""
    return np.concatenate([points.min(-2), points.max(-2)], -1)


def inside(points: Array, box: Array) -> Array:
    return np.all((points >= box[:2]) & (points <= box[2:]), axis=-1)


def box_intersection(a: Array, b: Array) -> Array:
    """The area that each of `a` (N, 4) shares with each of `b` (M, 4), as (N, M)."""
    low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    return box_area(np.concatenate([low, high], -1))


def box_iou(a: Array, b: Array) -> Array:
    shared = box_intersection(a, b)
    return shared / np.maximum(box_area(a)[:, None] + box_area(b) - shared, 1e-9)


def covered_share(boxes: Array, others: Array, counted: Array | bool = True) -> Array:
    """The most of each box that one of the others covers, among the (N, M) pairs `counted`."""
    shared = (box_intersection(boxes, others) * counted).max(1, initial=0)
    return shared / np.maximum(box_area(boxes), 1e-9)


def best_iou(boxes: Array, others: Array) -> Array:
    """Each box's highest IoU with any of the others, or 0 if there are none."""
    return box_iou(boxes, others).max(1, initial=0)


def oks(a: Array, b: Array, areas: Array, sigmas: Sequence[float], weights: Array) -> Array:
    """Object keypoint similarity: equation 15 of the first paper, and 4 of the second.

    `a` and `b` are (..., K, 2), `areas` is (...) and `weights` (..., K) says which points count.
    All of them broadcast.
    """
    spread = 2 * np.maximum(areas, 1e-9)[..., None] * (2 * np.asarray(sigmas)) ** 2
    per_point = np.exp(-((a - b) ** 2).sum(-1) / spread)
    return (per_point * weights).sum(-1) / np.maximum(weights.sum(-1), 1e-9)


def nms(overlap: Array, threshold: float) -> list[int]:
    """Greedy non-maximum suppression over the (N, N) overlaps of items sorted best first."""
    alive = np.ones(len(overlap), bool)
    kept = []
    for i, row in enumerate(overlap):
        if alive[i]:
            kept.append(i)
            alive &= row <= threshold
    return kept


def box_nms(boxes: Array, threshold: float, most: int, groups: Array | None = None) -> list[int]:
    """The same by IoU, for boxes sorted best first. Those of one group never suppress another.

    It stops at `most`, and never compares all pairs, so many boxes take little time.
    """
    (left, top, right, bottom), areas = boxes.T, box_area(boxes)
    alive, kept = np.ones(len(boxes), bool), list[int]()
    while len(kept) < most and alive.any():
        kept.append(i := int(alive.argmax()))
        across = np.minimum(right, right[i]) - np.maximum(left, left[i])
        shared = np.maximum(across, 0) * (np.minimum(bottom, bottom[i]) - np.maximum(top, top[i]))
        apart = shared * (1 + threshold) <= threshold * (areas + areas[i])
        alive &= apart if groups is None else apart | (groups == groups[i])
        alive[i] = False
    return kept
