from pathlib import Path

import numpy as np
import pytest
from helpers import figures

from featherpose import COCO
from featherpose.datasets.dataset import Dataset, Picture
from featherpose.training.outputs.verdict import Errors, judge


def errors(offsets, extra=0):
    """Of people 100 pixels tall, each guessed so many pixels to the right, or for None missed."""
    true, flags = figures((50, 10)), (np.full((1, 17), 2), np.array([2000.0]), np.array([False]))
    pictures = [
        Picture(i, Path(), (400, 200), true.boxes, true.keypoints, *flags)
        for i in range(len(offsets))
    ]
    found = [
        figures() if x is None else figures((50 + x, 10), *[(300, 10)] * extra) for x in offsets
    ]
    return Errors.of(Dataset("people", COCO, pictures), found)


@pytest.mark.parametrize(
    ("val", "train", "samples", "title", "advice"),
    [
        ([2] * 20, 1, 9000, "Good enough", "predict CLIP --model run"),
        ([2] * 4, 1, 9000, "Short of labels", "too few to tell"),
        ([8] * 20, 8, 136, "Still improving", "too short: it saw 136 samples"),
        ([8] * 20, 8, 9000, "Still improving", "--minutes"),
        ([2, 8] * 10, 1, 9000, "Short of labels", "frames CLIP --model run"),
        ([2, None] * 10, 1, 9000, "Short of labels", "frames CLIP --model run"),
    ],
)
def test_the_verdict_tells_a_lack_of_time_from_a_lack_of_labels(val, train, samples, title, advice):
    verdict = judge(errors(val), errors([train] * 20), samples, "run")
    assert verdict.title == title
    assert advice in verdict.advice


def test_the_error_is_in_pixels_and_false_poses_count_against_a_model():
    verdict = judge(errors([3] * 20, extra=1), errors([1] * 20, extra=1), 9000, "run")
    assert "median error is 3.0 pixels" in verdict.evidence
    assert "20 extra poses" in verdict.evidence
    assert verdict.title == "Still improving"
