"""The one-stage network finds people, and the top-down network places their joints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featherpose import geometry
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array, Size
from featherpose.inference.one_stage import OneStage
from featherpose.inference.record import Record
from featherpose.inference.runtime import Run, open_network
from featherpose.inference.top_down import TopDown, weighed
from featherpose.poses import Poses

SAME_PERSON = 0.5
"""Two poses more alike than this, by OKS over the points that both are sure of, are one person."""

_WEAK_BOX = 0.35
_LEAST_CANDIDATES = 30  # so that asking for fewer people does not change who comes first


@dataclass(frozen=True)
class Cascade:
    """Either network may be missing. Pictures come as an array, perhaps reduced, and a size."""

    one_stage: OneStage | None
    top_down: TopDown | None

    @classmethod
    def of(cls, record: Record, runs: dict[str, Run]) -> "Cascade":
        parts = {kind: (record.networks[kind], record.skeleton, run) for kind, run in runs.items()}
        return cls(
            OneStage(*parts["one-stage"]) if "one-stage" in parts else None,
            TopDown(*parts["top-down"]) if "top-down" in parts else None,
        )

    def wrapped(self, wrap: Callable[[str, Run], Run]) -> "Cascade":
        """The same networks, each called through what `wrap` makes of its kind and its run."""
        first, second = self.one_stage, self.top_down
        return Cascade(
            first and OneStage(first.record, first.skeleton, wrap("one-stage", first.run)),
            second and TopDown(second.record, second.skeleton, wrap("top-down", second.run)),
        )

    def find(self, image: Array, size: Size, min_score: float, most: int) -> Poses:
        """What the one-stage network sees. Its points are refined only if they are final."""
        if self.one_stage is None:
            raise FeatherposeError("This model has only a top-down network, so it needs boxes.")
        return self.one_stage(image, size, min_score, most, snap=self.top_down is None)

    def place(
        self,
        image: Array,
        size: Size,
        boxes: Array,
        scores: Array,
        flip_test: bool = False,
        hints: Poses | None = None,
    ) -> Poses:
        if self.top_down is None:
            raise FeatherposeError(
                "Given boxes and the flip test need a top-down network, and this model has none."
            )
        return self.top_down(image, size, boxes, scores, flip_test, hints)

    def __call__(
        self, image: Array, size: Size, min_score: float, most: int, flip_test: bool = False
    ) -> Poses:
        poses = self.find(image, size, least_box_score(min_score), max(most, _LEAST_CANDIDATES))
        if self.top_down or flip_test:
            poses = self.place(image, size, poses.boxes, poses.scores, flip_test)
        else:
            poses = weighed(poses)
        poses = poses[poses.scores >= min_score].best_first()
        return poses[distinct(poses)[:most]]


def least_box_score(min_score: float) -> float:
    """What a box must score for its points to be worth placing.

    A weak box holds weak points, which nearly always leave it under 0.7 of its score.
    """
    return max(min_score, min(min_score / 0.7, _WEAK_BOX))


def open_runs(record: Record, folder: Path, backend: str, threads: int) -> dict[str, Run]:
    """Open a model's networks, and check on a blank picture that they fit its record."""
    runs = {}
    for kind, network in record.networks.items():
        path = folder / network.file
        runs[kind] = open_network(path, backend, threads)
        shapes = [x.shape for x in runs[kind](np.zeros((1, *[2 * network.stride] * 2, 3), "u1"))]
        counts = [s[2] for s in shapes[2:3]] if kind == "one-stage" else [s[1] for s in shapes]
        if counts != [len(record.skeleton)]:
            raise FeatherposeError(f"{path}: not the {kind} network that its record describes")
    return runs


def likeness(a: Poses, b: Poses) -> Array:
    """The (N, M) OKS between poses, with each point weighted by both of its scores."""
    areas = (geometry.box_area(a.boxes)[:, None] + geometry.box_area(b.boxes)) / 2
    weights = a.keypoint_scores[:, None] * b.keypoint_scores
    return geometry.oks(
        a.keypoints[:, None], b.keypoints, geometry.AREA_OF_BOX * areas, a.skeleton.sigmas, weights
    )


def distinct(poses: Poses) -> list[int]:
    """Which of the poses, sorted best first, are not a second copy of a better one."""
    if len(poses) < 2:
        return list(range(len(poses)))
    return geometry.suppress(likeness(poses, poses), SAME_PERSON)
