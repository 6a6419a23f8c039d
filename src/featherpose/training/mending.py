"""A trained model's additions to noisy or partial labels, which become model-labelled in part.

It never overrules a label. Where the two disagree on sides, the model is mostly the one at fault.
"""

from dataclasses import replace

import numpy as np

from featherpose.datasets.dataset import ABSENT, UNKNOWN, VISIBLE, Dataset, Picture
from featherpose.inference.cascade import Cascade
from featherpose.model import read_for_prediction
from featherpose.poses import SURE, Poses
from featherpose.progress import progress_bar

_NEAR = 0.1  # in longer sides of the box
_CERTAIN = 0.65  # the score from which the model adds a point
_UNSEEN = 0.1  # the score under which it says that a point is not there
_PULL = 0.6  # how far a label moves towards a near guess that scores 1


def mend_extra(data: Dataset, teacher: Cascade, shown: bool) -> Dataset:
    """Mend the pictures of the `--extra` datasets. The teacher must have the data's points."""
    pictures = list(data.pictures)
    extra = [index for index, picture in enumerate(pictures) if not picture.complete]
    with progress_bar("mending labels", len(extra), shown) as show:
        for done, index in enumerate(extra):
            show(done, f"{done:,} pictures")
            picture = pictures[index]
            image, size = read_for_prediction(picture.path)
            boxes = picture.boxes[picture.posed]
            mirrors = bool(data.skeleton.flip_pairs)
            guesses = teacher.place(image, size, boxes, np.ones(len(boxes)), flip_test=mirrors)
            pictures[index] = mended(picture, guesses)
    return replace(data, pictures=pictures)


def mended(picture: Picture, guesses: Poses) -> Picture:
    """`guesses` holds one pose for each of the picture's people who has labelled points."""
    people = np.flatnonzero(picture.posed)
    boxes, marks = picture.boxes[people], picture.visibility[people]
    offsets, scores = guesses.keypoints - picture.keypoints[people], guesses.keypoint_scores
    reach = _NEAR * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True)
    labelled, lacking = marks > ABSENT, marks == UNKNOWN
    near = labelled & (np.linalg.norm(offsets, axis=-1) < reach)
    # A model that has misread most of a body has nothing to say about the rest of it.
    read = near.sum(1) >= labelled.sum(1) / 2

    pull = np.where(lacking, 1, near * _PULL * scores)
    passed_over = (marks == ABSENT) & (scores >= SURE)
    marks = np.select(
        [lacking & (scores >= _CERTAIN), lacking & (scores < _UNSEEN), passed_over],
        [VISIBLE, ABSENT, UNKNOWN],
        marks,
    )
    points, visibility = picture.keypoints.copy(), picture.visibility.copy()
    points[people[read]] += (pull[..., None] * offsets)[read]
    visibility[people[read]] = marks[read]
    return replace(picture, keypoints=points, visibility=visibility)
