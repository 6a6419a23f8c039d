"""Turning a teacher's predictions into labels: for unlabelled photos, and to complete a dataset.

The teacher never overrules a label.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, HIDDEN, UNKNOWN, VISIBLE, Dataset, Picture
from featherpose.geometry import Array
from featherpose.poses import KEYPOINT_THRESHOLD
from featherpose.training.data.teacher import Answer, Query, Teacher
from featherpose.training.data.unlabelled import Photo

# From each of these scores up, a teacher's point is of unknown presence, hidden, and visible.
_POINT_SCORES = (0.06, 0.15, 0.35)
_SURE_BOX, _DOUBTFUL_BOX = 0.8, 0.4  # of a detector's given boxes
_NEAR = 0.1  # in longer sides of the box
_PULL = 0.6  # how far an extra dataset's label moves towards a near prediction that scores 1


def add_pseudo_labels(
    data: Dataset,
    photos: Sequence[Photo],
    teacher: Teacher,
    completing: bool,
    workers: int,
    shown: bool,
) -> Dataset:
    """Add the photos, and perhaps complete the labelled pictures. Points are matched by name."""
    pipeline = teacher.pipeline
    places = (
        pipeline.manifest.skeleton.shared(data.skeleton)
        if pipeline
        else [None] * len(data.skeleton)
    )
    lacking = {
        p: _lacking(p) for p in data.pictures if completing and pipeline and pipeline.estimator
    }
    lacking = {picture: people for picture, people in lacking.items() if len(people)}
    given = [None if photo.boxes is None else _sift(photo.boxes) for photo in photos]
    queries = [Query(picture.path, picture.boxes[people]) for picture, people in lacking.items()]
    queries += [Query(p.path, boxes and boxes[0]) for p, boxes in zip(photos, given, strict=True)]
    answers = teacher.answer(queries, workers, shown)

    # A point that the teacher lacks takes a last column, of points that it did not look at.
    columns = [-1 if place is None else place for place in places]

    def in_order(answer: Answer) -> Array:
        unseen = np.full((len(answer.boxes), 1, 3), np.nan, np.float32)
        return np.concatenate([answer.points, unseen], 1)[:, columns]

    completed = {
        picture: complete(picture, people, in_order(answer))
        for (picture, people), answer in zip(lacking.items(), answers, strict=False)
        if answer
    }
    pictures = [completed.get(picture, picture) for picture in data.pictures]
    for photo, boxes, answer in zip(photos, given, answers[len(lacking) :], strict=True):
        if answer:
            sure = answer.scores >= (pipeline.manifest.min_score if pipeline else 0)
            doubtful = boxes[1] if boxes else answer.boxes[~sure]
            labels = answer.boxes[sure], in_order(answer)[sure], doubtful
            pictures.append(_labelled(photo, answer.size, *labels))
    return replace(data, pictures=pictures)


def _lacking(picture: Picture) -> Array:
    """The people who have no points, or lack some that their dataset never labels."""
    return np.flatnonzero(
        ~picture.crowd & (~picture.posed | (picture.visibility == UNKNOWN).any(1))
    )


def _sift(rows: Array) -> tuple[Array, Array]:
    """A detector's sure boxes and its doubtful ones, less duplicates."""
    rows = rows[rows[:, 4] >= _DOUBTFUL_BOX]
    if len(rows) > 1:
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        # Two sure boxes may be two people who overlap much.
        overlap = geometry.box_iou(rows[:, :4], rows[:, :4]) + 0.2 * (rows[:, 4] < _SURE_BOX)
        rows = rows[geometry.nms(overlap, 0.7)]
    sure = rows[:, 4] >= _SURE_BOX
    return rows[sure, :4], rows[~sure, :4]


def _visibility(scores: Array) -> Array:
    """A person with hardly a sure point is a box alone."""
    marks = np.array([ABSENT, UNKNOWN, HIDDEN, VISIBLE], np.int8)[
        np.searchsorted(_POINT_SCORES, scores)
    ]
    marks[np.isnan(scores)] = UNKNOWN
    marks[(marks == VISIBLE).sum(1) < min(2, scores.shape[1])] = UNKNOWN
    return marks


def _labelled(
    photo: Photo, size: geometry.Size, sure: Array, points: Array, doubtful: Array
) -> Picture:
    """A doubtful box becomes a region where a detection is neither right nor wrong."""
    boxes = geometry.clip_boxes(np.concatenate([sure, doubtful]), geometry.frame_box(size))
    points = np.concatenate([points, np.full((len(doubtful), *points.shape[1:]), np.nan, "f4")])
    labels = np.where(np.isnan(points[..., :2]), 0, points[..., :2]), _visibility(points[..., 2])
    areas, crowd = (
        geometry.AREA_OF_BOX * geometry.box_area(boxes),
        np.arange(len(boxes)) >= len(sure),
    )
    return Picture(
        str(photo.path), photo.path, size, boxes, *labels, areas, crowd, model_labelled=True
    )


def complete(picture: Picture, people: Array, predicted: Array) -> Picture:
    """Add to some of a picture's people the (N, K, 3) points and scores that a teacher gave."""
    boxes, marks = picture.boxes[people], picture.visibility[people]
    offsets, scores = predicted[..., :2] - picture.keypoints[people], predicted[..., 2]
    reach = _NEAR * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True)
    labelled = marks > ABSENT
    lacking = (marks == UNKNOWN) | ~labelled.any(1, keepdims=True)
    near = labelled & (np.linalg.norm(offsets, axis=-1) < reach)
    # A model that has misread most of a body has nothing to say about the rest of it.
    read = near.sum(1) >= labelled.sum(1) / 2

    pull = np.where(lacking, 1, near * _PULL * scores * (not picture.complete))
    passed_over = (marks == ABSENT) & (scores >= KEYPOINT_THRESHOLD)
    marks = np.where(lacking, _visibility(scores), np.where(passed_over, UNKNOWN, marks))
    points, visibility = picture.keypoints.copy(), picture.visibility.copy()
    points[people[read]] += np.nan_to_num(pull[..., None] * offsets)[read]
    visibility[people[read]] = marks[read]
    return replace(picture, keypoints=points, visibility=visibility)
