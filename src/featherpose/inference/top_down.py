"""Prepare, run and decode for a top-down network: one crop a person, all in one batch."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.compass import Compass
from featherpose.inference.heatmaps import CODECS, SoftmaxCodec
from featherpose.inference.record import NetworkRecord
from featherpose.inference.runtime import Run
from featherpose.media.warp import warp
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton

_MOST_CROPS = 64  # in one batch, which bounds memory


class TopDown:
    def __init__(self, record: NetworkRecord, skeleton: Skeleton, run: Run) -> None:
        self.record, self.skeleton, self.run = record, skeleton, run
        self.codec, self.compass = CODECS[record.codec], Compass(skeleton)

    def __call__(
        self,
        image: Array,
        size: Size,
        boxes: Array,
        scores: Array,
        flip_test: bool = False,
        hints: Poses | None = None,
    ) -> Poses:
        """One pose for each box, in the same order.

        `hints` holds a pose for each box too. Where a softmax map has rival peaks, the one near the
        hinted point is favoured, as far as that point's score says.
        """
        points = np.empty((len(boxes), len(self.skeleton), 2))
        point_scores = np.empty(points.shape[:2])

        def look(rows: Array, turns: Array) -> tuple[Array, Array]:
            matrices = list(map(self._crop, boxes[rows], turns.tolist()))
            crops = np.stack([warp(image, matrix, self.record.size, size) for matrix in matrices])
            heatmaps = self._heatmaps(crops, flip_test)
            return self._decode(heatmaps, matrices, None if hints is None else hints[rows])

        for start in range(0, len(boxes), _MOST_CROPS):
            rows = np.arange(len(boxes))[start : start + _MOST_CROPS]
            points[rows], point_scores[rows] = self._surest(look, rows)
        return weighed(Poses(points, point_scores, boxes, scores, self.skeleton))

    def _surest(
        self, look: Callable[[Array, Array], tuple[Array, Array]], rows: Array
    ) -> tuple[Array, Array]:
        """A small network can tell which way up a body is, but places joints well only upright."""
        points, scores = look(rows, np.zeros_like(rows))
        if not self.record.upright:
            return points, scores
        turns = self.compass.quarter_turns(points, scores)
        if len(again := np.flatnonzero(turns)):
            turned, new_scores = look(rows[again], turns[again])
            surer = new_scores.sum(1) > scores[again].sum(1)
            points[again[surer]], scores[again[surer]] = turned[surer], new_scores[surer]
        return points, scores

    def _crop(self, box: Array, turns: int) -> Array:
        if turns % 2:
            centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2])[::-1] / 2
            box = np.concatenate([centre - half, centre + half])
        return geometry.crop(box, self.record.size, self.record.padding, -90 * turns)

    def _heatmaps(self, crops: Array, flip_test: bool) -> Array:
        [heatmaps] = self.run(crops)
        if not flip_test:
            return heatmaps
        [mirrored] = self.run(np.ascontiguousarray(crops[:, :, ::-1]))
        return (heatmaps + self.codec.unflip(mirrored[:, self.skeleton.flip_order])) / 2

    def _decode(
        self, heatmaps: Array, matrices: list[Array], hints: Poses | None
    ) -> tuple[Array, Array]:
        if hints is not None and isinstance(self.codec, SoftmaxCodec):
            hinted = np.stack(list(map(geometry.transform, matrices, hints.keypoints)))
            odds = self.codec.odds(hinted, hints.keypoint_scores, self.record.size)
            points, scores = self.codec.decode(heatmaps, odds)
        else:
            points, scores = self.codec.decode(heatmaps)
        for person, matrix in zip(points, matrices, strict=True):
            person[:] = geometry.transform(geometry.invert(matrix), person)
        return points, scores


def weighed(poses: Poses) -> Poses:
    """Multiply each person's score by the mean of their point scores above 0.2.

    One or two points out of many may be a chair's "knee", so the mean is over at least a few.
    """
    few = min(3, math.ceil(len(poses.skeleton) / 6))
    counted = poses.keypoint_scores > 0.2
    mean = (poses.keypoint_scores * counted).sum(1) / np.maximum(counted.sum(1), few)
    return replace(poses, scores=poses.scores * mean)
