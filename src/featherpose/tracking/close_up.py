"""Looking harder for somebody whom a search of the whole picture has missed."""

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.inference.orientation import Orientation
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.media.warp import warp
from featherpose.poses import Poses

_SIZE = 320, 320
_PADDING = 2.5  # body lengths that the close-up spans


def detect_near(pipeline: Pipeline, image: Array, expected: Poses, min_score: float) -> Detections:
    """The box that best fits one person, if any, in a view of them enlarged and turned upright."""
    orientation = Orientation(expected.skeleton)
    turns = int(orientation.quarter_turns(expected.keypoints, expected.keypoint_scores)[0])
    matrix = geometry.crop(expected.boxes[0], _SIZE, _PADDING, -90 * turns)
    found = pipeline.detect(warp(image, matrix, _SIZE), _SIZE, min_score, 5)
    corners = geometry.transform(geometry.invert(matrix), found.boxes.reshape(-1, 2, 2))
    frame = geometry.frame_box((image.shape[1], image.shape[0]))
    boxes = geometry.clip_boxes(geometry.box_around(corners), frame)
    fit = geometry.box_iou(boxes, expected.boxes)[:, 0]
    rows = np.argsort(-fit * found.scores)[:1]
    return Detections(boxes, found.scores).take(rows[fit[rows] > 0.1])
