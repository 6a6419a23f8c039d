"""What is known of one person in a clip."""

import math
from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD, Poses
from featherpose.tracking import appearance
from featherpose.tracking.memory import JointMemory
from featherpose.tracking.sides import Sides, body_length
from featherpose.tracking.smoothing import OneEuro

_VELOCITY_MEMORY = 0.6  # seconds
_LENGTH_MEMORY = 3.0
_GUESS = 0.25  # a point's score
_HORIZON = 2.0  # seconds for which a velocity is trusted


class Track:
    """`pose` is a `Poses` of one, and `detection_score` the detector's score for it.

    Poses are observed, and later settled in the same order. The id comes with the first of those.
    """

    def __init__(self, pose: Poses, detection_score: float, colours: Array, time: float) -> None:
        self.id: int | None = None
        self.pose, self.detection_score, self.colours = pose, detection_score, colours
        self.first, self.best_score = pose, float(pose.scores[0])
        self.born = self.seen = time
        self.length = body_length(pose)
        """At full stretch, though they may now be curled up or half hidden."""
        self.missed = 0
        """Frames since they were last seen."""
        self.velocity = np.zeros(2)
        self.memory = JointMemory(pose.skeleton)
        self.sides = Sides(pose.skeleton)
        self._settled: tuple[float, Poses, OneEuro] | None = None

    def expected(self, time: float) -> Poses:
        """The last pose, carried on at its velocity."""
        return moved(self.pose, self.velocity * min(time - self.seen, _HORIZON))

    def update(self, pose: Poses, detection_score: float, colours: Array, time: float) -> None:
        seconds = max(time - self.seen, 1e-3)  # a coarse clock may repeat itself
        memory = min(max(self.seen - self.born, 0.03), _VELOCITY_MEMORY)
        measured = displacement(self.pose, pose)[0] / seconds
        self.velocity += seconds / (seconds + memory) * (measured - self.velocity)
        self.colours = appearance.remember(self.colours, colours, seconds)
        self.pose, self.detection_score, self.seen, self.missed = pose, detection_score, time, 0
        self.length = max(body_length(pose), self.length * math.exp(-seconds / _LENGTH_MEMORY))
        self.best_score = max(self.best_score, float(pose.scores[0]))

    def settle(self, time: float) -> tuple[Poses, Array]:
        """The oldest pose that is not yet settled, with its sides named, and its smooth points."""
        pose = self.sides.take()
        if self._settled is None:
            smoother = OneEuro(pose.keypoints[0])
        else:
            then, last, smoother = self._settled
            # Where a point was while it was doubtful says nothing of where it is now.
            fresh = (last.keypoint_scores[0] < KEYPOINT_THRESHOLD) & (
                pose.keypoint_scores[0] >= KEYPOINT_THRESHOLD
            )
            smoother.update(pose.keypoints[0], max(time - then, 1e-3), body_length(pose), fresh)
        self._settled = time, pose, smoother
        return pose, smoother.points


def moved(poses: Poses, by: Array) -> Poses:
    return replace(poses, keypoints=poses.keypoints + by, boxes=poses.boxes + np.tile(by, 2))


def displacement(before: Poses, after: Poses) -> Array:
    """How far each person moved as a whole, as (N, 2), by the points that are sure in both.

    A pair counts by its middle, so that it does not matter which of the two is called left.
    Points that are mere guesses move nobody.
    """
    sure = np.minimum(before.keypoint_scores, after.keypoint_scores)
    weights = np.minimum(sure, sure[:, before.skeleton.flip_order])[..., None] ** 4
    return ((after.keypoints - before.keypoints) * weights).sum(1) / (weights.sum(1) + _GUESS**4)


def carried_boxes(expected: Poses, placed: Poses) -> Array:
    """The expected boxes, moved with the people's points and grown to hold the sure ones."""
    corners = expected.boxes.reshape(-1, 2, 2) + displacement(expected, placed)[:, None]
    return grown(corners.reshape(-1, 4), placed)


def grown(boxes: Array, poses: Poses) -> Array:
    """Each box, grown to hold its person's sure points."""
    corners = boxes.reshape(-1, 2, 2)
    sure = np.where(poses.keypoint_scores[..., None] >= 0.5, poses.keypoints, corners[:, :1])
    return geometry.box_around(np.concatenate([corners, sure], 1))
