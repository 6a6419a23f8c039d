from pathlib import Path

import numpy as np
from helpers import figures

from featherpose.datasets.dataset import ABSENT, UNKNOWN, VISIBLE, Picture
from featherpose.training.mending import mended

MARKS = [UNKNOWN] * 3 + [ABSENT] * 2 + [VISIBLE] * 12


def labelled():
    """Somebody without labelled points, and then somebody with them."""
    people, marks = figures((50, 0), (150, 0)), np.int8([[ABSENT] * 17, MARKS])
    labels = people.boxes, people.keypoints.astype(float), marks, np.ones(2), np.zeros(2, bool)
    return Picture(0, Path("a.jpg"), (200, 100), *labels, complete=False)


def test_the_model_fills_in_and_refines_but_overrules_no_label():
    picture, guess = labelled(), figures((155, 0))
    guess.keypoint_scores[0, :6] = 0.9, 0.4, 0.05, 0.9, 0.05, 1
    guess.keypoints[0, 16] += 30
    after = mended(picture, guess)
    assert after.visibility[1].tolist() == [VISIBLE, UNKNOWN, ABSENT, UNKNOWN, *MARKS[4:]]
    moves = (after.keypoints - picture.keypoints)[1, [0, 5, 16]]
    np.testing.assert_allclose(moves, [(5, 0), (3, 0), (0, 0)], atol=1e-5)
    assert not after.posed[0]
    assert picture.visibility[1].tolist() == MARKS


def test_a_body_that_the_model_misreads_keeps_its_labels():
    picture = labelled()
    after = mended(picture, figures((180, 0)))
    np.testing.assert_array_equal(after.keypoints, picture.keypoints)
    np.testing.assert_array_equal(after.visibility, picture.visibility)
