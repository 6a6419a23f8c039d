"""What other projects' one-stage networks share."""

import math

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.one_stage import OneStage
from featherpose.inference.runtime import Session
from featherpose.inference.search import View
from featherpose.skeleton import Skeleton


class ExternalOneStage(OneStage):
    """It pads by whole pixels, and its coordinates scale about the picture's corner."""

    def __init__(
        self,
        manifest: NetworkManifest,
        skeleton: Skeleton,
        session: Session,
        *,
        fixed: bool,
        centred: bool,
        nms_iou: float,
    ) -> None:
        super().__init__(manifest, skeleton, session)
        self.fixed, self._centred, self.nms_iou = fixed, centred, nms_iou

    def _letterbox(self, view: View) -> tuple[Array, Size, Array]:
        corner, scale, stride = view.region[:2] + 0.5, view.scale, self.manifest.stride
        sides = np.maximum(np.round((view.region[2:] - view.region[:2]) * scale), 1)
        width, height = (
            self.manifest.size if self.fixed else (stride * math.ceil(x / stride) for x in sides)
        )
        pad = ([width, height] - sides) // 2 * self._centred
        matrix = np.column_stack([scale * np.eye(2), pad + (0.5 - corner) * scale - 0.5])
        return matrix, (width, height), np.column_stack([np.eye(2) / scale, corner - pad / scale])

    def _decode(self, outputs: list[Array], rows: Array, back: Array) -> list[Array]:
        points, point_scores = super()._decode(outputs, rows, back)
        return [points, point_scores.clip(0, 1)]

    def _score(self, box_scores: Array, point_scores: Array) -> Array:
        return box_scores


def as_ours(boxes: Array, scores: Array, points: Array) -> list[Array]:
    """Our graphs' outputs, from (B, N, K, 2 or 3) points. A point with no score gets 1."""
    point_scores = points[..., 2] if points.shape[3] == 3 else np.ones(points.shape[:3], "f4")
    # Graphs with NMS fill their rows up with boxes of no size.
    filler = (boxes[..., 2] <= boxes[..., 0]) | (boxes[..., 3] <= boxes[..., 1])
    return [boxes, np.where(filler, -1, scores.clip(0, 1)), points[..., :2], point_scores]
