"""Prepare, run and decode for a top-down network: one crop a person, in batches."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.codecs import CODECS
from featherpose.inference.codecs.codec import Decoder, Prior
from featherpose.inference.codecs.softmax import SoftmaxCodec
from featherpose.inference.cropping import Cropper, batches
from featherpose.inference.detector import finds_people
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.orientation import Orientation
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Session
from featherpose.inference.scoring import mean_point_score
from featherpose.media.glare import without_glare
from featherpose.poses import Poses
from featherpose.skeleton import Skeleton
from featherpose.threads import shared_out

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
        threads: int = 1,
    ) -> None:
        """Another project's network brings its own `codec` and `cropper`. With more `threads`,
        each cuts, runs and decodes people of its own."""
        self.manifest, self.skeleton, self.session = manifest, skeleton, session
        self.codec = codec or (
            SoftmaxCodec(skeleton) if manifest.refine else CODECS[manifest.codec]
        )
        self.orientation = Orientation(skeleton)
        # A learned score already says much of what the box's does.
        self.box_power = 0.5 if manifest.learned_score else 1.0
        self._people = finds_people(skeleton)
        self.cropper = cropper or Cropper(
            manifest.size,
            manifest.padding,
            other_sizes=manifest.other_sizes,
            enough_zoom=manifest.enough_zoom,
        )
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads - 1) if threads > 1 else None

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

        def look(rows: Array, turns: Array) -> Estimates:
            known = None if prior is None else prior[rows]
            return self._look(image, size, boxes[rows], turns.tolist(), flip_test, known)

        turns = np.zeros(len(boxes), int)
        if self.manifest.upright and prior is not None:
            turns = self.orientation.quarter_turns(prior.keypoints, prior.keypoint_scores)
        found = look(np.arange(len(boxes)), turns)
        if self.manifest.upright:
            self._retry_upright(look, turns, found)
        scores = scores**self.box_power * found.pose_scores
        return Poses(found.points, found.point_scores, boxes, scores, self.skeleton)

    def _look(
        self,
        image: Array,
        size: Size,
        boxes: Array,
        turns: list[int],
        flip_test: bool,
        prior: Poses | None,
    ) -> Estimates:
        croppers = list(map(self.cropper.fitted, boxes, turns))

        def work(rows: list[int]) -> Estimates:
            cropper = croppers[rows[0]]
            matrices = [cropper.matrix(boxes[row], turns[row]) for row in rows]
            crops = [cropper.cut(image, size, matrix) for matrix in matrices]
            if prior is not None and self._people:  # somebody whom we follow may go into the light
                crops = list(map(without_glare, crops))
            known = None if prior is None else prior[rows]
            return self.on_crops(np.stack(crops), matrices, flip_test, known)

        # Several batches a thread, so that all end at about the same time.
        most = _MOST_CROPS if self._threads == 1 else len(boxes) // (3 * self._threads) + 1
        parts = batches(croppers, min(most, _MOST_CROPS))
        shape = len(boxes), len(self.skeleton)
        found = Estimates(np.empty((*shape, 2)), np.empty(shape), np.empty(len(boxes)))
        for rows, part in zip(parts, shared_out(work, parts, self._helpers), strict=True):
            found.points[rows], found.point_scores[rows], found.pose_scores[rows] = part
        return found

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
        self, look: Callable[[Array, Array], Estimates], tried: Array, found: Estimates
    ) -> None:
        """A small network can tell which way up a body is, but places joints best upright."""
        turns = self.orientation.quarter_turns(found.points, found.point_scores)
        if len(again := np.flatnonzero(turns != tried)):
            turned = look(again, turns[again])
            surer = turned.point_scores.sum(1) > found.point_scores[again].sum(1)
            for old, new in zip(found, turned, strict=True):
                old[again[surer]] = new[surer]
