"""Decoding for a one-stage network: everybody's box and points in one pass."""

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference import snapping
from featherpose.inference.detector import BoxDetector
from featherpose.inference.scoring import rescore
from featherpose.poses import Poses


class OneStage(BoxDetector):
    """After boxes and scores, the graph gives points, their scores, and perhaps heatmaps."""

    def fits(self, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) > 3 and shapes[2][2:] == (len(self.skeleton), 2)

    def __call__(self, image: Array, size: Size, min_score: float, most: int) -> Poses:
        found, kept, outputs, back = self._search(image, size, min_score, most)
        boxes, _, points, point_scores = (x[kept] for x in outputs[:4])
        if len(outputs) > 4:
            points, certainty = snapping.snap(outputs[4], points, boxes, self.manifest.snap_reach)
            point_scores = point_scores * certainty
        points = geometry.transform(back, points)
        return rescore(Poses(points, point_scores, found.boxes, found.scores, self.skeleton))
