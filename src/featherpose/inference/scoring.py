"""Scoring poses, and removing duplicates."""

import math
from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.poses import Poses

SAME_PERSON = 0.5
"""Two poses more alike than this, by OKS over the points that both are sure of, are one person."""


def mean_point_score(point_scores: Array) -> Array:
    """The mean of each person's point scores above 0.2, for networks with no learned score.

    One or two points out of many may be a chair's "knee", so the mean is over at least a few.
    """
    few = min(3, math.ceil(point_scores.shape[1] / 6))
    counted = point_scores > 0.2
    return (point_scores * counted).sum(1) / np.maximum(counted.sum(1), few)


def rescore(poses: Poses) -> Poses:
    return replace(poses, scores=poses.scores * mean_point_score(poses.keypoint_scores))


def pairwise_oks(a: Poses, b: Poses) -> Array:
    """The (N, M) OKS between poses, with each point weighted by both of its scores."""
    areas = (geometry.box_area(a.boxes)[:, None] + geometry.box_area(b.boxes)) / 2
    weights = a.keypoint_scores[:, None] * b.keypoint_scores
    return geometry.oks(
        a.keypoints[:, None], b.keypoints, geometry.AREA_OF_BOX * areas, a.skeleton.sigmas, weights
    )


def oks_nms(poses: Poses) -> list[int]:
    """Which of the poses, sorted best first, are not a second copy of a better one."""
    if len(poses) < 2:
        return list(range(len(poses)))
    return geometry.nms(pairwise_oks(poses, poses), SAME_PERSON)
