"""Scoring poses, and removing duplicates."""

import math

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton

SAME_PERSON = 0.5
"""Two poses more alike than this, by OKS over the points that both are sure of, are one person."""

OKS_NMS = 0.9
"""The same for the top-down protocol of the literature, where every point counts."""

_CROWD = 100  # poses, above which only those whose boxes meet are compared


def mean_point_score(point_scores: Array) -> Array:
    """The mean of each person's point scores above 0.2, for networks with no learned score.

    One or two points out of many may be a chair's "knee", so the mean is over at least a few.
    """
    few = min(3, math.ceil(point_scores.shape[1] / 6))
    counted = point_scores > 0.2
    return (point_scores * counted).sum(1) / np.maximum(counted.sum(1), few)


def nearer_names(points: Array, others: Array, weights: Array, skeleton: Skeleton) -> Array:
    """The order of (..., K, 2) points in which each pair lies nearer to the weighted `others`.

    It only exchanges pairs, so it is also the order that takes `others` to the points.
    """
    partner = np.array(skeleton.flip_order)
    kept, exchanged = (
        np.hypot(*np.moveaxis(each - others, -1, 0)) * weights
        for each in (points, points[..., partner, :])
    )
    better = kept - exchanged
    return np.where(better + better[..., partner] > 0, partner, np.arange(len(partner)))


def pairwise_oks(a: Poses, b: Poses) -> Array:
    """The (N, M) OKS between poses, with each point weighted by both of its scores.

    Two looks at one person may differ on which side is the left, so each pair is named to fit.
    """
    points, scores = a.keypoints[:, None], a.keypoint_scores[:, None]
    named = np.arange(len(b))[:, None], nearer_names(b.keypoints, points, scores, a.skeleton)
    areas = (geometry.box_area(a.boxes)[:, None] + geometry.box_area(b.boxes)) / 2
    weights = scores * b.keypoint_scores[named]
    return geometry.oks(
        points, b.keypoints[named], geometry.AREA_OF_BOX * areas, a.skeleton.sigmas, weights
    )


def oks_nms(poses: Poses, min_score: float) -> Array:
    """The rows, best first, that score enough and are not a second copy of a better pose."""
    rows = np.argsort(-poses.scores, kind="stable")[: (poses.scores >= min_score).sum()]
    if len(rows) < 2:
        return rows
    ranked = poses[rows]
    if len(rows) <= _CROWD:
        return rows[geometry.nms(pairwise_oks(ranked, ranked), SAME_PERSON)]
    alive = np.ones(len(rows), bool)
    for i, box in enumerate(ranked.boxes):
        rivals = alive & (geometry.box_intersection(box[None], ranked.boxes)[0] > 0)
        rivals[: i + 1] = False
        if alive[i] and rivals.any():
            alive[rivals] = pairwise_oks(ranked[i], ranked[rivals])[0] <= SAME_PERSON
    return rows[alive]
