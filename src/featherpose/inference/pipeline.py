"""From a picture to poses: a detector and then a pose estimator, or one network for both."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array, Size
from featherpose.inference.detector import BoxDetector
from featherpose.inference.manifest import Manifest
from featherpose.inference.one_stage import OneStage
from featherpose.inference.protocols import Detections, Detector, PoseEstimator
from featherpose.inference.runtime import Session, open_session
from featherpose.inference.scoring import oks_nms
from featherpose.inference.top_down import TopDown
from featherpose.poses import Poses

_STAGES: dict[str, Any] = {"detector": BoxDetector, "one-stage": OneStage, "top-down": TopDown}
_WEAK_BOX = 0.35
_LEAST_CANDIDATES = 30  # so that asking for fewer people does not change who comes first


class Pipeline:
    """Any part may be missing. Beside an estimator, a one-stage network serves as the detector."""

    def __init__(self, manifest: Manifest, sessions: Mapping[str, Session]) -> None:
        self.manifest, self.sessions = manifest, sessions
        self.stages = {
            kind: _STAGES[kind](manifest.networks[kind], manifest.skeleton, session)
            for kind, session in sessions.items()
        }
        self.one_stage: OneStage | None = self.stages.get("one-stage")
        self.detector: Detector | None = self.stages.get("detector", self.one_stage)
        self.estimator: PoseEstimator | None = self.stages.get("top-down")

    @classmethod
    def open(cls, manifest: Manifest, folder: Path, backend: str, threads: int) -> "Pipeline":
        """Open a model's networks, and check on a blank picture that they fit its manifest."""
        paths = {kind: folder / network.file for kind, network in manifest.networks.items()}
        pipeline = cls(manifest, {k: open_session(p, backend, threads) for k, p in paths.items()})
        for kind, stage in pipeline.stages.items():
            blank = np.zeros((1, *[2 * stage.manifest.stride] * 2, 3), np.uint8)
            if not stage.fits([x.shape for x in stage.session(blank)]):
                raise FeatherposeError(
                    f"{paths[kind]}: not the {kind} network that its manifest describes"
                )
        return pipeline

    def wrapped(self, wrap: Callable[[str, Session], Session]) -> "Pipeline":
        """The same networks, each called through what `wrap` makes of its kind and its session."""
        return Pipeline(self.manifest, {k: wrap(k, s) for k, s in self.sessions.items()})

    def detect(self, image: Array, size: Size, min_score: float, most: int) -> Detections:
        if self.detector is None:
            raise FeatherposeError("This model has only a top-down network, so it needs boxes.")
        return self.detector.detect(image, size, min_score, most)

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

    def __call__(
        self, image: Array, size: Size, min_score: float, most: int, flip_test: bool = False
    ) -> Poses:
        search = image, size, least_box_score(min_score), max(most, _LEAST_CANDIDATES)
        if self.one_stage and not (self.estimator or flip_test):
            poses = self.one_stage(*search)
        else:
            poses = self.estimate(image, size, self.detect(*search), flip_test)
        poses = poses[poses.scores >= min_score].best_first()
        return poses[oks_nms(poses)[:most]]


def least_box_score(min_score: float) -> float:
    """What a box must score for its points to be worth placing.

    A weak box holds weak points, which nearly always leave it under 0.7 of its score.
    """
    return max(min_score, min(min_score / 0.7, _WEAK_BOX))
