"""Prepare, run and decode for a network that finds people's boxes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference import search
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Session
from featherpose.inference.search import View
from featherpose.media.warp import warp
from featherpose.skeleton import COCO, Skeleton

Decode = Callable[[list[Array], Array, Array], list[Array]]
"""Takes the graph's outputs, the chosen rows, and the way back to the picture."""

_MOST_CANDIDATES = 3000  # in one view
_TILE = 1024, 1024  # the largest input, which bounds memory
_LOOSER = 0.2  # by how much less two views' boxes of one person may overlap


def finds_people(skeleton: Skeleton) -> bool:
    """A model of anything else has learnt its subjects at the scale of its own pictures."""
    return None not in skeleton.find(COCO.names[5:])


class BoxDetector:
    """The graph's first two outputs are boxes and scores."""

    nms_iou = 0.65
    fixed = False
    """Whether the network takes only the size in its manifest."""
    easy_height = 192
    """Pixels of its input, up to which a person is found better the larger they are shown."""

    def __init__(self, manifest: NetworkManifest, skeleton: Skeleton, session: Session) -> None:
        self.manifest, self.skeleton, self.session = manifest, skeleton, session
        self._finds_people = finds_people(skeleton)

    def fits(self, shapes: list[tuple[int, ...]]) -> bool:
        """Whether outputs of these shapes are what the manifest describes."""
        return len(shapes) >= 2 and shapes[0] == (*shapes[1], 4)

    def views(self, size: Size, side: int | None) -> list[View]:
        own = self.manifest.size
        whole = min(own[0] / size[0], own[1] / size[1]) if self.fixed else max(own) / max(size)
        needed = self._finds_people * search.LEAST_HEIGHT / search.smallest_person(size)
        finest = side / max(size) if side else max(whole, needed)
        tile = own if self.fixed else _TILE
        return search.plan(size, whole, finest, tile, self.fixed, self.easy_height)

    def detect(
        self, image: Array, size: Size, views: Sequence[View], min_score: float, most: int
    ) -> Detections:
        return Detections(*self._search(image, size, views, min_score, most, lambda *_: []))

    def _search(
        self,
        image: Array,
        size: Size,
        views: Sequence[View],
        min_score: float,
        most: int,
        decode: Decode,
    ) -> list[Array]:
        """The boxes, the scores and whatever else `decode` gives, for everybody once."""
        looks = [self._look(image, size, view, min_score, most, decode) for view in views]
        if len(looks) == 1:
            return looks[0]
        found = [np.concatenate(parts) for parts in zip(*looks, strict=True)]
        order = np.argsort(-found[1], kind="stable")
        seen_in = np.repeat(np.arange(len(looks)), [len(look[0]) for look in looks])[order]
        kept = geometry.box_nms(found[0][order], self.nms_iou - _LOOSER, most, seen_in)
        return [values[order[kept]] for values in found]

    def _look(
        self, image: Array, size: Size, view: View, min_score: float, most: int, decode: Decode
    ) -> list[Array]:
        matrix, canvas, back = self._letterbox(view)
        outputs = [x[0] for x in self.session(warp(image, matrix, canvas, size)[None])]
        scores = outputs[1]
        rows = np.flatnonzero(scores >= min_score)
        rows = rows[np.argsort(-scores[rows], kind="stable")][:_MOST_CANDIDATES]
        boxes = geometry.transform(back, outputs[0][rows].reshape(-1, 2, 2)).reshape(-1, 4)
        if view.least or view.most < math.inf:
            own = view.keeps(boxes, size)
            rows, boxes = rows[own], boxes[own]
        kept = geometry.box_nms(boxes, self.nms_iou, most)
        boxes = geometry.clip_boxes(boxes[kept], geometry.frame_box(size))
        return [boxes, scores[rows[kept]], *decode(outputs, rows[kept], back)]

    def _letterbox(self, view: View) -> tuple[Array, Size, Array]:
        """The way onto the canvas, its size, and the way back."""
        matrix, canvas = geometry.letterbox(view.region, view.scale, self.manifest.stride)
        return matrix, canvas, geometry.invert(matrix)
