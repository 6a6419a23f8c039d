"""Prepare, run and decode for a network that finds people's boxes."""

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Session
from featherpose.media.warp import warp
from featherpose.skeleton import Skeleton

_NMS_IOU = 0.65
_MOST_CANDIDATES = 1000


class BoxDetector:
    """The graph's first two outputs are boxes and scores."""

    def __init__(self, manifest: NetworkManifest, skeleton: Skeleton, session: Session) -> None:
        self.manifest, self.skeleton, self.session = manifest, skeleton, session

    def fits(self, shapes: list[tuple[int, ...]]) -> bool:
        """Whether outputs of these shapes are what the manifest describes."""
        return len(shapes) == 2 and shapes[0] == (*shapes[1], 4)

    def detect(self, image: Array, size: Size, min_score: float, most: int) -> Detections:
        return self._search(image, size, min_score, most)[0]

    def _search(
        self, image: Array, size: Size, min_score: float, most: int
    ) -> tuple[Detections, Array, list[Array], Array]:
        """The detections, their rows in the outputs, the outputs, and the way back from those."""
        matrix, canvas = geometry.letterbox(size, max(self.manifest.size), self.manifest.stride)
        outputs = [x[0] for x in self.session(warp(image, matrix, canvas, size)[None])]
        boxes, scores = outputs[:2]
        order = np.flatnonzero(scores >= min_score)
        order = order[np.argsort(-scores[order], kind="stable")][:_MOST_CANDIDATES]
        kept = order[geometry.nms(geometry.box_iou(boxes[order], boxes[order]), _NMS_IOU)[:most]]
        back = geometry.invert(matrix)
        boxes = geometry.transform(back, boxes[kept].reshape(-1, 2, 2)).reshape(-1, 4)
        boxes = geometry.clip_boxes(boxes, geometry.frame_box(size))
        return Detections(boxes, scores[kept]), kept, outputs, back
