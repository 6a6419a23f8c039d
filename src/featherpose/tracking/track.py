"""What is known of one person in a clip."""

from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD, Poses
from featherpose.tracking import appearance
from featherpose.tracking.smoothing import OneEuro

_VELOCITY_MEMORY = 0.4  # seconds


class Track:
    """`pose` is a `Poses` of one, and `detection_score` the detector's score for it."""

    def __init__(
        self, id: int, pose: Poses, detection_score: float, colours: Array, time: float
    ) -> None:
        self.id, self.pose, self.detection_score, self.colours = id, pose, detection_score, colours
        self.born = self.seen = time
        self.velocity = np.zeros(2)
        self.filter = OneEuro(pose.keypoints[0])

    def expected(self, time: float) -> Poses:
        """The last pose, carried on at its velocity."""
        move = self.velocity * (time - self.seen)
        keypoints, boxes = self.pose.keypoints + move, self.pose.boxes + np.tile(move, 2)
        return replace(self.pose, keypoints=keypoints, boxes=boxes)

    def update(self, pose: Poses, detection_score: float, colours: Array, time: float) -> None:
        seconds = max(time - self.seen, 1e-3)  # a coarse clock may repeat itself
        memory = min(max(self.seen - self.born, 0.03), _VELOCITY_MEMORY)
        measured = displacement(self.pose, pose)[0] / seconds
        self.velocity += seconds / (seconds + memory) * (measured - self.velocity)
        length = max(1.0, float((pose.boxes[0, 2:] - pose.boxes[0, :2]).max()))
        # Where a point was while it was doubtful says nothing of where it is now.
        fresh = (self.pose.keypoint_scores[0] < KEYPOINT_THRESHOLD) & (
            pose.keypoint_scores[0] >= KEYPOINT_THRESHOLD
        )
        self.filter.update(pose.keypoints[0], seconds, length, fresh)
        self.colours = appearance.remember(self.colours, colours, seconds)
        self.pose, self.detection_score, self.seen = pose, detection_score, time


def displacement(before: Poses, after: Poses) -> Array:
    """How far each person moved as a whole, as (N, 2), by the points that are sure in both."""
    weights = (np.minimum(before.keypoint_scores, after.keypoint_scores) ** 4 + 1e-9)[..., None]
    return ((after.keypoints - before.keypoints) * weights).sum(1) / weights.sum(1)


def carried_boxes(expected: Poses, placed: Poses) -> Array:
    """The expected boxes, moved with the people's points and grown to hold the sure ones."""
    corners = expected.boxes.reshape(-1, 2, 2) + displacement(expected, placed)[:, None]
    sure = np.where(placed.keypoint_scores[..., None] >= 0.5, placed.keypoints, corners[:, :1])
    return geometry.box_around(np.concatenate([corners, sure], 1))
