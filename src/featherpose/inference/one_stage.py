"""Prepare, run and decode for a one-stage network: everybody in one pass."""

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference import snapping
from featherpose.inference.record import NetworkRecord
from featherpose.inference.runtime import Run
from featherpose.media.warp import warp
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton

OUTPUTS = ("boxes", "scores", "keypoints", "keypoint_scores", "heatmaps")
"""The graph's outputs. A network may lack the last."""

_BOX_OVERLAP = 0.65
_MOST_CANDIDATES = 1000


class OneStage:
    def __init__(self, record: NetworkRecord, skeleton: Skeleton, run: Run) -> None:
        self.record, self.skeleton, self.run = record, skeleton, run

    def __call__(
        self, image: Array, size: Size, min_score: float, most: int, snap: bool = True
    ) -> Poses:
        """Find people in `image`, which shows a picture of `size`, perhaps reduced."""
        matrix, canvas = geometry.letterbox(size, max(self.record.size), self.record.stride)
        outputs = self.run(warp(image, matrix, canvas, size)[None])
        boxes, scores, points, point_scores, *heatmaps = (output[0] for output in outputs)

        order = np.flatnonzero(scores >= min_score)
        order = order[np.argsort(-scores[order], kind="stable")][:_MOST_CANDIDATES]
        overlap = geometry.box_iou(boxes[order], boxes[order])
        kept = order[geometry.suppress(overlap, _BOX_OVERLAP)[:most]]
        boxes, points, point_scores = boxes[kept], points[kept], point_scores[kept]
        if snap and heatmaps:
            points, certainty = snapping.snap(heatmaps[0], points, boxes, self.record.snap_reach)
            point_scores = point_scores * certainty

        back = geometry.invert(matrix)
        boxes = geometry.transform(back, boxes.reshape(-1, 2, 2)).reshape(-1, 4)
        boxes = geometry.clip_boxes(boxes, geometry.frame_box(size))
        points = geometry.transform(back, points)
        return Poses(points, point_scores, boxes, scores[kept], self.skeleton)
