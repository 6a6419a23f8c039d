"""Running a model over a dataset, from whole pictures or from given boxes."""

from collections.abc import Sequence

import numpy as np

from featherpose import geometry
from featherpose.datasets.checks import size_mismatch
from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.evaluation.metrics import MOST_PEOPLE, Predictions
from featherpose.geometry import Array
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.inference.scoring import OKS_NMS
from featherpose.model import read_for_prediction
from featherpose.poses import Poses
from featherpose.progress import progress_bar
from featherpose.threads import in_order

MIN_SCORE = 0.02
"""AP rewards recall, so evaluation keeps people whom prediction would leave out."""

Boxes = Sequence[tuple[Array, Array]]
"""For each picture, boxes and their scores."""


def ground_truth_boxes(data: Dataset) -> Boxes:
    return [(p.boxes[p.posed], np.ones(p.posed.sum())) for p in data.pictures]


def predict_all(
    pipeline: Pipeline,
    data: Dataset,
    boxes: Boxes | None = None,
    flip_test: bool = False,
    min_score: float = MIN_SCORE,
    oks_nms: float = OKS_NMS,
    shown: bool = True,
    threads: int = 1,
) -> list[Poses]:
    """More `threads` each take pictures of their own, which suits a model's `streams`."""

    def predict(index: int) -> Poses:
        picture = data.pictures[index]
        image, size = read_for_prediction(picture.path)
        if problem := size_mismatch(picture, size):
            raise FeatherposeError(f"{picture.path}: {problem}")
        if boxes is None:
            return pipeline(image, size, min_score, MOST_PEOPLE, flip_test)
        given = Detections(*boxes[index])
        poses = pipeline.estimate(image, size, given.take(given.scores >= min_score), flip_test)
        poses = poses.best_first()
        return poses[geometry.nms(_plain_oks(poses), oks_nms)]

    found, indices = list[Poses](), range(len(data))
    each = (
        in_order(predict, indices, threads, 8 * threads) if threads > 1 else map(predict, indices)
    )
    with progress_bar("evaluating", len(data), shown) as show:
        for poses in each:
            found.append(poses)
            show(len(found), f"{len(found):,} pictures")
    return found


def detect_all(pipeline: Pipeline, data: Dataset) -> list[Predictions]:
    """Boxes alone, as predictions with no points."""
    found = (
        pipeline.detect(*read_for_prediction(picture.path), MIN_SCORE, MOST_PEOPLE)
        for picture in data.pictures
    )
    return [Predictions(np.empty((len(boxes), 0, 2)), scores, boxes) for boxes, scores in found]


def as_predictions(
    found: Sequence[Poses], order: Sequence[int] | slice = slice(None)
) -> list[Predictions]:
    return [Predictions(poses.keypoints[:, order], poses.scores, poses.boxes) for poses in found]


def _plain_oks(poses: Poses) -> Array:
    """The literature's OKS between predictions: every point counts, and the area is the box's."""
    areas, points = geometry.box_area(poses.boxes), poses.keypoints
    every = np.ones(len(poses.skeleton))
    return geometry.oks(
        points[:, None], points, (areas[:, None] + areas) / 2, poses.skeleton.sigmas, every
    )
