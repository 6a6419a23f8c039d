"""Decoding for a one-stage network: everybody's box and points in one pass."""

from collections.abc import Sequence

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference import snapping
from featherpose.inference.detector import BoxDetector
from featherpose.inference.scoring import mean_point_score
from featherpose.inference.search import View
from featherpose.poses import Poses

_VOTING_IOU, _VOTING_SCORE = 0.6, 0.02


class OneStage(BoxDetector):
    """After boxes and scores, the graph gives points, their scores, and perhaps heatmaps."""

    easy_height = 0  # in a clip, each view that owns somebody must run on every frame

    def fits(self, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) > 3 and shapes[2][2:] == (len(self.skeleton), 2)

    def __call__(
        self, image: Array, size: Size, views: Sequence[View], min_score: float, most: int
    ) -> Poses:
        found = self._search(image, size, views, min_score, most, self._decode)
        boxes, scores, points, point_scores = found
        return Poses(points, point_scores, boxes, self._score(scores, point_scores), self.skeleton)

    def _decode(self, outputs: list[Array], rows: Array, back: Array) -> list[Array]:
        boxes, _, points, point_scores = (x[rows] for x in outputs[:4])
        if self.manifest.voting:
            points, point_scores = _voted(outputs, rows)
        if len(outputs) > 4:
            reach, refine = self.manifest.snap_reach, self.manifest.refine
            points, certainty = snapping.snap(outputs[4], points, boxes, reach, refine)
            point_scores = point_scores * certainty
        return [geometry.transform(back, points), point_scores]

    def _score(self, box_scores: Array, point_scores: Array) -> Array:
        return box_scores * mean_point_score(point_scores)


def _voted(outputs: list[Array], rows: Array) -> tuple[Array, Array]:
    """Each chosen candidate's points and their scores, as the mean of all that share its box."""
    voters = np.union1d(rows, np.flatnonzero(outputs[1] > _VOTING_SCORE))
    boxes, scores, points, point_scores = (x[voters] for x in outputs[:4])
    overlap = geometry.box_iou(outputs[0][rows], boxes)
    weights = (overlap > _VOTING_IOU) * overlap**2 * scores + 1e-9 * (rows[:, None] == voters)
    weights /= weights.sum(1, keepdims=True)
    return np.tensordot(weights, points, 1), weights @ point_scores
