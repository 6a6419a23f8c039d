"""The two parts of a model: what finds people, and what places their joints.

A picture comes as an array, perhaps reduced, and its full size. Results are in full-size pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from featherpose.geometry import Array, Size
from featherpose.inference.search import View
from featherpose.poses import Poses


class Detections(NamedTuple):
    boxes: Array  # (N, 4) x1 y1 x2 y2
    scores: Array  # (N,)

    def take(self, rows: Array | slice) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows])


class Detector(Protocol):
    def views(self, size: Size, side: int | None) -> list[View]:
        """A search that suits the picture, or whose finest scale makes it `side` pixels long."""

    def detect(
        self, image: Array, size: Size, views: Sequence[View], min_score: float, most: int
    ) -> Detections:
        """The people's boxes in these views, after NMS, best first."""


class PoseEstimator(Protocol):
    box_power: float
    """A person's score is their pose's, times their box's to this power."""

    def estimate(
        self,
        image: Array,
        size: Size,
        detections: Detections,
        flip_test: bool = False,
        prior: Poses | None = None,
    ) -> Poses:
        """One pose for each box, in the same order.

        `prior` holds a pose for each box too. Where a point has rival places, the one near the
        prior's point may be favoured, as far as that point's score says.
        """
