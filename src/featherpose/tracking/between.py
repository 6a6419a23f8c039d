"""The frames that a file's tracking passes over, filled in from those on either side."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from featherpose.geometry import Array, box_length
from featherpose.inference.scoring import nearer_names
from featherpose.media.warp import grid_pixels
from featherpose.poses import KEYPOINT_THRESHOLD, Frame, Poses
from featherpose.tracking.track import displacement

_MOST_MOVE = 0.15  # body lengths, by any point, that a straight line may bridge
_GRID = np.linspace(0.05, 0.95, 16)
_NOISE = 1.5  # levels of a pixel

Measure = Callable[[Array, Poses], Poses]
"""Gives a pose in a picture for each expected one, with the scores of the points alone."""


def limb_moves(before: Poses, after: Poses) -> Array:
    """(N, K) body lengths that each sure point moves against its body, whichever side it is."""
    start = before.keypoints + displacement(before, after)[:, None]
    either = after.keypoints, after.keypoints[:, before.skeleton.flip_order]
    moves = np.linalg.norm(np.subtract(either, start), axis=3).min(0)
    sure = np.minimum(before.keypoint_scores, after.keypoint_scores) >= KEYPOINT_THRESHOLD
    return sure * moves / _lengths(after)[:, None]


def fill(frame: tuple[int, float, Array], before: Frame, after: Frame, measure: Measure) -> Frame:
    """Who moves little is interpolated, if the picture bears that out. Others are measured."""
    index, time, image = frame
    share = (time - before.time) / max(after.time - before.time, 1e-9)
    assert before.raw.ids is not None
    assert after.raw.ids is not None
    # Somebody who is in only one of the two frames stands for themselves in the other.
    ids = np.concatenate([before.raw.ids, after.raw.ids])
    raw, smooth = (
        Poses.join(both) for both in ((before.raw, after.raw), (before.poses, after.poses))
    )
    first = np.unique(ids, return_index=True)[1]
    last = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
    a, b = raw[first], raw[last]

    def blend(start: Array, end: Array) -> Array:
        return start + share * (end - start)

    points, boxes = blend(a.keypoints, b.keypoints), blend(a.boxes, b.boxes)
    lag = blend(smooth.keypoints[first], smooth.keypoints[last]) - points
    moves = b.keypoints - a.keypoints - displacement(a, b)[:, None]
    leaps = np.linalg.norm(moves, axis=2) > _MOST_MOVE * _lengths(b)[:, None]
    # A point that leaps between a guess and a sure place was at neither, nor on the way.
    point_scores = blend(a.keypoint_scores, b.keypoint_scores)
    least = np.minimum(a.keypoint_scores, b.keypoint_scores)
    point_scores[leaps] = least[leaps]
    people = Poses(points, point_scores, boxes, blend(a.scores, b.scores), a.skeleton, a.ids)

    assert before.image is not None
    assert after.image is not None
    earlier, now, later = map(
        _pixels, (before.image, image, after.image), (a.boxes, boxes, b.boxes)
    )
    unlike = np.abs(now - blend(earlier, later)).mean(1) > np.abs(later - earlier).mean(1) + _NOISE
    unsure = unlike | (first == last) | (leaps & (least >= KEYPOINT_THRESHOLD)).any(1)
    present = np.ones(len(people), bool)
    if unsure.any():
        expected = people[unsure]
        found = _named_as(measure(image, expected), expected)
        people.keypoints[unsure] = found.keypoints
        people.keypoint_scores[unsure] = found.keypoint_scores
        present[unsure] = found.scores >= expected.scores / 2
    rows = np.flatnonzero(present)[np.argsort(-people.scores[present], kind="stable")]
    return Frame(
        index, time, image, replace(people, keypoints=people.keypoints + lag)[rows], people[rows]
    )


def _lengths(poses: Poses) -> Array:
    return np.maximum(box_length(poses.boxes), 1)


def _pixels(image: Array, boxes: Array) -> Array:
    """(N, samples) of a grid over each box."""
    places = boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[..., None] * _GRID
    return grid_pixels(image, places).reshape(len(boxes), 3 * _GRID.size**2)


def _named_as(found: Poses, expected: Poses) -> Poses:
    order = nearer_names(
        found.keypoints, expected.keypoints, expected.keypoint_scores, found.skeleton
    )
    chosen = np.arange(len(found))[:, None], order
    return replace(
        found, keypoints=found.keypoints[chosen], keypoint_scores=found.keypoint_scores[chosen]
    )
