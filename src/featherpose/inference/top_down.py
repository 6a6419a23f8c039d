"""Prepare, run and decode for a top-down network: one crop a person, all in one batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.codecs import CODECS
from featherpose.inference.codecs.codec import Decoder, Prior
from featherpose.inference.cropping import Cropper
from featherpose.inference.detector import finds_people
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.orientation import Orientation
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Session
from featherpose.inference.scoring import mean_point_score
from featherpose.media.glare import without_glare
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton

_MOST_CROPS = 64  # in one batch, which bounds memory


class Estimates(NamedTuple):
    points: Array  # (N, K, 2)
    point_scores: Array  # (N, K)
    pose_scores: Array  # (N,)


class TopDown:
    """The graph gives heatmaps, and then a learned score of each pose if it has one."""

    def __init__(
        self,
        manifest: NetworkManifest,
        skeleton: Skeleton,
        session: Session,
        codec: Decoder | None = None,
        cropper: Cropper | None = None,
    ) -> None:
        """Another project's network brings its own `codec` and `cropper`."""
        self.manifest, self.skeleton, self.session = manifest, skeleton, session
        self.codec, self.orientation = codec or CODECS[manifest.codec], Orientation(skeleton)
        # A learned score already says much of what the box's does.
        self.box_power = 0.5 if manifest.learned_score else 1.0
        self._people = finds_people(skeleton)
        self.cropper = cropper or Cropper(manifest.size, manifest.padding)

    def fits(self, shapes: list[tuple[int, ...]]) -> bool:
        """Whether outputs of these shapes are what the manifest describes."""
        return len(shapes) == 1 + self.manifest.learned_score and shapes[0][1] == len(self.skeleton)

    def estimate(
        self,
        image: Array,
        size: Size,
        detections: Detections,
        flip_test: bool = False,
        prior: Poses | None = None,
    ) -> Poses:
        boxes, scores = detections
        points = np.empty((len(boxes), len(self.skeleton), 2))
        point_scores, pose_scores = np.empty(points.shape[:2]), np.empty(len(boxes))

        def look(rows: Array, turns: Array) -> Estimates:
            matrices = list(map(self.cropper.matrix, boxes[rows], turns.tolist()))
            crops = [self.cropper.cut(image, size, matrix) for matrix in matrices]
            if prior is not None and self._people:  # somebody whom we follow may go into the light
                crops = list(map(without_glare, crops))
            known = None if prior is None else prior[rows]
            return self.on_crops(np.stack(crops), matrices, flip_test, known)

        turns = np.zeros(len(boxes), int)
        if self.manifest.upright and prior is not None:
            turns = self.orientation.quarter_turns(prior.keypoints, prior.keypoint_scores)
        for start in range(0, len(boxes), _MOST_CROPS):
            rows = np.arange(len(boxes))[start : start + _MOST_CROPS]
            found = look(rows, turns[rows])
            if self.manifest.upright:
                self._retry_upright(look, rows, turns[rows], found)
            points[rows], point_scores[rows], pose_scores[rows] = found
        return Poses(
            points, point_scores, boxes, scores**self.box_power * pose_scores, self.skeleton
        )

    def on_crops(
        self, crops: Array, matrices: Sequence[Array], flip_test: bool, prior: Poses | None = None
    ) -> Estimates:
        """Run and decode crops, which `matrices` cut from one picture or from many."""
        heatmaps, *learned = self.session(crops)
        if flip_test:
            mirrored, *again = self.session(np.stack([cv2.flip(crop, 1) for crop in crops]))
            heatmaps = (heatmaps + self.codec.unflip(mirrored[:, self.skeleton.flip_order])) / 2
            learned += again
        expected = None
        if prior is not None:
            places = np.stack(list(map(geometry.transform, matrices, prior.keypoints)))
            expected = Prior(places, prior.keypoint_scores, self.skeleton.flip_order)
        points, scores = self.codec.decode(heatmaps, expected)
        for person, matrix in zip(points, matrices, strict=True):
            person[:] = geometry.transform(geometry.invert(matrix), person)
        return Estimates(
            points, scores, np.mean(learned, 0) if learned else mean_point_score(scores)
        )

    def _retry_upright(
        self, look: Callable[[Array, Array], Estimates], rows: Array, tried: Array, found: Estimates
    ) -> None:
        """A small network can tell which way up a body is, but places joints best upright."""
        turns = self.orientation.quarter_turns(found.points, found.point_scores)
        if len(again := np.flatnonzero(turns != tried)):
            turned = look(rows[again], turns[again])
            surer = turned.point_scores.sum(1) > found.point_scores[again].sum(1)
            for old, new in zip(found, turned, strict=True):
                old[again[surer]] = new[surer]
