"""Looking harder for somebody whom a search of the whole picture has missed."""

import cv2
import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.inference.orientation import Orientation
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.media.warp import warp
from featherpose.poses import Poses

_SIZE = 320, 320
_PADDING = 2.0  # body lengths that the close-up spans
_SOMEBODY_ELSE = 0.6  # the IoU from which a box is taken for one of the others


def detect_near(
    pipeline: Pipeline,
    image: Array,
    expected: Poses,
    length: float,
    min_score: float,
    others: Array,
) -> Detections:
    """The box that best fits one person of this `length`, if there is any but the `others`.

    The view of them is enlarged, turned upright, and given contrast against the light.
    """
    centre = expected.boxes.reshape(2, 2).mean(0)
    square = np.concatenate([centre - length / 2, centre + length / 2])
    orientation = Orientation(expected.skeleton)
    turns = int(orientation.quarter_turns(expected.keypoints, expected.keypoint_scores)[0])
    matrix = geometry.crop(square, _SIZE, _PADDING, -90 * turns)
    view = cv2.cvtColor(warp(image, matrix, _SIZE), cv2.COLOR_RGB2YCrCb)
    view[..., 0] = cv2.createCLAHE(4, (3, 3)).apply(view[..., 0])
    found = pipeline.detect(cv2.cvtColor(view, cv2.COLOR_YCrCb2RGB), _SIZE, min_score, 5)
    corners = geometry.transform(geometry.invert(matrix), found.boxes.reshape(-1, 2, 2))
    frame = geometry.frame_box((image.shape[1], image.shape[0]))
    boxes = geometry.clip_boxes(geometry.box_around(corners), frame)
    fit = geometry.box_iou(boxes, square[None])[:, 0]
    fit *= geometry.best_iou(boxes, others) < _SOMEBODY_ELSE
    rows = np.argsort(-fit * found.scores)[:1]
    return Detections(boxes, found.scores).take(rows[fit[rows] > 0.1])
