"""From a picture to poses: a detector and then a pose estimator, or one network for both."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from featherpose import geometry
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array, Size
from featherpose.inference.detector import BoxDetector, finds_people
from featherpose.inference.manifest import Manifest
from featherpose.inference.one_stage import OneStage
from featherpose.inference.protocols import Detections, Detector, PoseEstimator
from featherpose.inference.runtime import Runtime, Session
from featherpose.inference.scoring import oks_nms
from featherpose.inference.search import View
from featherpose.inference.top_down import TopDown
from featherpose.poses import Poses

Builder = Callable[[Session], Any]
"""Puts a stage around its network."""

_WEAK_BOX, _HOPELESS_BOX = 0.35, 0.05
_FREE_OVERLAP, _OVERLAP_COST = 0.35, 2.2  # an IoU, and by how much each unit more raises the bar
_STRONG_BOX = 0.45
_LEAST_CANDIDATES = 30  # so that asking for fewer people does not change who comes first


class Pipeline:
    """Any part may be missing. Beside an estimator, a one-stage network serves as the detector."""

    def __init__(
        self,
        manifest: Manifest,
        sessions: Mapping[str, Session],
        builders: Mapping[str, Builder] | None = None,
        crop_threads: int = 1,
    ) -> None:
        """`builders` are for networks that are not our own."""
        self.manifest, self.sessions = manifest, sessions
        stages: dict[str, Any] = {
            "detector": BoxDetector,
            "one-stage": BoxDetector if "top-down" in sessions else OneStage,
            "top-down": partial(TopDown, threads=crop_threads),
        }
        self._builders: Mapping[str, Builder] = builders or {
            kind: partial(stages[kind], manifest.networks[kind], manifest.skeleton)
            for kind in sessions
        }
        self.stages: dict[str, Any] = {
            kind: self._builders[kind](session) for kind, session in sessions.items()
        }
        self.detector: Detector | None = self.stages.get("detector", self.stages.get("one-stage"))
        self.estimator: PoseEstimator | None = self.stages.get("top-down")
        self.one_stage: OneStage | None = None if self.estimator else self.stages.get("one-stage")
        self._side: int | None = None

    @classmethod
    def open(cls, manifest: Manifest, folder: Path, runtime: Runtime) -> "Pipeline":
        """Open a model's networks, and check on a blank picture that they fit its manifest."""
        sessions = runtime.open_networks(folder, manifest.networks)
        top_down = manifest.networks.get("top-down")
        pipeline = cls(manifest, sessions, None, runtime.crop_threads(top_down) if top_down else 1)
        for kind, stage in pipeline.stages.items():
            blank = np.zeros((1, *[2 * stage.manifest.stride] * 2, 3), np.uint8)
            try:
                shapes = [x.shape for x in stage.session(blank)]
            except Exception:  # the runtimes' errors share no base class
                shapes = []
            if not stage.fits(shapes):
                path = folder / runtime.file(stage.manifest)
                raise FeatherposeError(
                    f"{path}: not the {kind} network that its manifest describes"
                )
        return pipeline

    def wrapped(self, wrap: Callable[[str, Session], Session]) -> "Pipeline":
        """The same networks, each called through what `wrap` makes of its kind and its session."""
        sessions = {kind: wrap(kind, session) for kind, session in self.sessions.items()}
        return Pipeline(self.manifest, sessions, self._builders)

    def searching_at(self, side: int | None) -> "Pipeline":
        """The same, but its finest search scales a picture's long side to `side` pixels."""
        other = copy(self)
        other._side = side
        return other

    def views(self, size: Size, least_side: int = 0) -> list[View]:
        """What a search of a picture looks at. The first view shows all of it."""
        views = self._searcher.views(size, self._side)
        coarse = views[-1].scale * max(size) < least_side - 0.5
        if coarse and not self._side and finds_people(self.manifest.skeleton):
            return self._searcher.views(size, least_side)
        return views

    def detect(
        self,
        image: Array,
        size: Size,
        min_score: float,
        most: int,
        views: Sequence[View] | None = None,
    ) -> Detections:
        return self._searcher.detect(image, size, views or self.views(size), min_score, most)

    @property
    def _searcher(self) -> Detector:
        if self.detector is None:
            raise FeatherposeError("This model has only a top-down network, so it needs boxes.")
        return self.detector

    def estimate(
        self,
        image: Array,
        size: Size,
        detections: Detections,
        flip_test: bool = False,
        prior: Poses | None = None,
    ) -> Poses:
        if self.estimator is None:
            raise FeatherposeError(
                "Given boxes and the flip test need a top-down network, and this model has none."
                if self.one_stage
                else "This model has only a detector, so it gives no poses."
            )
        return self.estimator.estimate(image, size, detections, flip_test, prior)

    @property
    def box_power(self) -> float:
        return self.estimator.box_power if self.estimator else 1.0

    def least_box_score(self, min_score: float) -> float:
        """What a box must score for its points to be worth placing.

        The pose in a weak box nearly always scores under 0.7, or under 0.8 by a learned score.
        """
        best = 0.7 if self.box_power == 1 else 0.8
        sure, likely = (x ** (1 / self.box_power) for x in (min_score, min_score / best))
        return max(sure, min(likely, _WEAK_BOX), min(min_score, _HOPELESS_BOX))

    def worth_cropping(self, found: Detections, min_score: float) -> Array:
        """Which boxes, sorted best first, are. A weak one that lies on a better one needs more.

        It is nearly always the same person again, or somebody too hidden to score well.
        """
        (boxes, scores), least = found, self.least_box_score(min_score)
        worth = scores >= least
        for i in np.flatnonzero(worth & (scores < _STRONG_BOX)):
            better = boxes[:i][worth[:i]]
            overlap = geometry.box_iou(boxes[i, None], better).max(initial=_FREE_OVERLAP)
            worth[i] = scores[i] >= least * (1 + _OVERLAP_COST * (overlap - _FREE_OVERLAP))
        return worth

    def __call__(
        self,
        image: Array,
        size: Size,
        min_score: float,
        most: int,
        flip_test: bool = False,
        views: Sequence[View] | None = None,
    ) -> Poses:
        views, candidates = views or self.views(size), max(most + most // 4, _LEAST_CANDIDATES)
        if self.one_stage and not flip_test:
            poses = self.one_stage(image, size, views, min_score, candidates)
        else:
            found = self.detect(image, size, self.least_box_score(min_score), candidates, views)
            found = found.take(self.worth_cropping(found, min_score))
            poses = self.estimate(image, size, found, flip_test)
        return poses[oks_nms(poses, min_score)[:most]]


def crowd_note(most: int) -> str:
    return f"More people were found than max_people keeps, which is {most}."
