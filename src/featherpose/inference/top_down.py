"""Prepare, run and decode for a top-down network: one crop a person, all in one batch."""

from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.heatmaps import CODECS
from featherpose.inference.record import NetworkRecord
from featherpose.inference.runtime import Run
from featherpose.media.warp import warp
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton

_MOST_CROPS = 64  # in one batch, which bounds memory


class TopDown:
    def __init__(self, record: NetworkRecord, skeleton: Skeleton, run: Run) -> None:
        self.record, self.skeleton, self.run = record, skeleton, run
        self.codec = CODECS[record.codec]

    def __call__(
        self, image: Array, size: Size, boxes: Array, scores: Array, flip_test: bool = False
    ) -> Poses:
        """One pose for each box, in the same order."""
        points = np.empty((len(boxes), len(self.skeleton), 2))
        point_scores = np.empty(points.shape[:2])
        for start in range(0, len(boxes), _MOST_CROPS):
            part = slice(start, start + _MOST_CROPS)
            points[part], point_scores[part] = self._batch(image, size, boxes[part], flip_test)
        return weighed(Poses(points, point_scores, boxes, scores, self.skeleton))

    def _batch(
        self, image: Array, size: Size, boxes: Array, flip_test: bool
    ) -> tuple[Array, Array]:
        matrices = [geometry.crop(box, self.record.size, self.record.padding) for box in boxes]
        crops = np.stack([warp(image, matrix, self.record.size, size) for matrix in matrices])
        [heatmaps] = self.run(crops)
        if flip_test:
            [mirrored] = self.run(np.ascontiguousarray(crops[:, :, ::-1]))
            heatmaps = (heatmaps + self.codec.unflip(mirrored[:, self.skeleton.flip_order])) / 2
        points, scores = self.codec.decode(heatmaps)
        for person, matrix in zip(points, matrices, strict=True):
            person[:] = geometry.transform(geometry.invert(matrix), person)
        return points, scores


def weighed(poses: Poses) -> Poses:
    """Multiply each person's score by the mean of their point scores above 0.2, or else by 0."""
    counted = poses.keypoint_scores > 0.2
    mean = (poses.keypoint_scores * counted).sum(1) / np.maximum(counted.sum(1), 1)
    return replace(poses, scores=poses.scores * mean)
