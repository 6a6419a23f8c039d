import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, ffmpeg, figures, toy_dataset

import featherpose
from featherpose import COCO, SAMPLE, FeatherposeError, Skeleton
from featherpose.datasets.dataset import ABSENT, UNKNOWN, VISIBLE, Dataset, Picture
from featherpose.inference.top_down import TopDown
from featherpose.media.images import read_image
from featherpose.training import distillation
from featherpose.training.data.pseudo_labels import complete
from featherpose.training.data.unlabelled import list_unlabelled
from featherpose.training.engine.distributed import Ranks

MARKS = [UNKNOWN] * 3 + [ABSENT] * 2 + [VISIBLE] * 12


def labelled():
    """Somebody without labelled points, and then somebody with them."""
    people, marks = figures((50, 0), (150, 0)), np.int8([[ABSENT] * 17, MARKS])
    labels = people.boxes, people.keypoints.astype(float), marks, np.ones(2), np.zeros(2, bool)
    return Picture(0, Path("a.jpg"), (200, 100), *labels, complete=False)


def completed(picture, guess):
    return complete(picture, np.array([1]), np.dstack([guess.keypoints, guess.keypoint_scores]))


def test_the_model_fills_in_and_refines_but_overrules_no_label():
    picture, guess = labelled(), figures((155, 0))
    guess.keypoint_scores[0, :6] = 0.9, 0.1, 0.05, 0.9, 0.05, 1
    guess.keypoints[0, 16] += 30
    after = completed(picture, guess)
    assert after.visibility[1].tolist() == [VISIBLE, UNKNOWN, ABSENT, UNKNOWN, *MARKS[4:]]
    moves = (after.keypoints - picture.keypoints)[1, [0, 5, 16]]
    np.testing.assert_allclose(moves, [(5, 0), (3, 0), (0, 0)], atol=1e-5)
    assert not after.posed[0]
    assert picture.visibility[1].tolist() == MARKS


def test_a_body_that_the_model_misreads_keeps_its_labels():
    picture = labelled()
    after = completed(picture, figures((180, 0)))
    np.testing.assert_array_equal(after.keypoints, picture.keypoints)
    np.testing.assert_array_equal(after.visibility, picture.visibility)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(SAMPLE, tmp_path / "photos" / "signer.jpg")
    return tmp_path / "photos"


def label(source, teacher, skeleton=COCO):
    cache, ranks = source.parent / ".cache", Ranks(torch.device("cpu"))
    photos = list_unlabelled([source], cache)
    return distillation.label(
        Dataset("none", skeleton, []), photos, teacher, cache, ranks, 0
    ).pictures


def test_a_photo_gets_the_teachers_points_by_name_and_a_broken_one_is_named(photos, model, capfd):
    (photos / "broken.jpg").write_bytes(SAMPLE.read_bytes()[:3000])
    [picture] = label(
        photos, model, Skeleton.from_names(["tail", "Right Shoulder", "nose", "L_ankle"])
    )
    assert "broken.jpg" in capfd.readouterr().err
    assert picture.model_labelled
    [marks] = picture.visibility[~picture.crowd]
    assert marks.tolist() == [UNKNOWN, VISIBLE, VISIBLE, ABSENT]
    np.testing.assert_allclose(picture.keypoints[0, 2], model(SAMPLE).point("nose")[0], atol=5)


@pytest.mark.parametrize("completing", [True, False])
def test_a_labelled_picture_is_completed_unless_that_is_switched_off(tmp_path, model, completing):
    her, size = model(SAMPLE), read_image(SAMPLE).shape[1::-1]
    labels = her.boxes, 0 * her.keypoints, np.zeros((1, 17), np.int8), np.ones(1), np.zeros(1, bool)
    data = Dataset("boxes", COCO, [Picture(0, Path(SAMPLE), size, *labels)])
    ranks = Ranks(torch.device("cpu"))
    assert distillation.label(data, [], model, tmp_path, ranks, 0, completing).people == completing


def test_the_cache_goes_by_content(photos, model, monkeypatch):
    [first] = label(photos, model)
    (photos / "signer.jpg").rename(photos / "renamed.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(TopDown, "on_crops", lambda *_: pytest.fail("it labelled again"))
        np.testing.assert_array_equal(label(photos, model)[0].keypoints, first.keypoints)
    other = label(photos, featherpose.load("one-stage"))[0]
    assert not np.array_equal(other.keypoints[0], first.keypoints[0])
    shutil.copy(Path(__file__).parents[1] / "data" / "walker.jpg", photos / "renamed.jpg")
    assert label(photos, model)[0].size != first.size


def test_given_boxes_are_people_if_sure_and_ignored_if_doubtful(photos, model):
    x, y, right, bottom = model(SAMPLE).boxes[0].tolist()
    her, elsewhere = [x, y, right - x, bottom - y], [560, 10, 60, 90]
    boxes = [(her, 0.99), (her, 0.9), (elsewhere, 0.5), ([0, 0, 50, 50], 0.1)]
    records = [{"image_id": "signer.jpg", "bbox": box, "score": score} for box, score in boxes]
    (photos / "boxes.json").write_text(json.dumps(records))
    for teacher in (model, None):
        [picture] = label(photos / "boxes.json", teacher)
        assert picture.crowd.tolist() == [False, True]
        assert picture.posed.tolist() == [teacher is not None, False]
    (photos / "signer.jpg").rename(photos / "other.jpg")
    with pytest.raises(FeatherposeError, match=r"signer\.jpg"):
        label(photos / "boxes.json", model)


def test_a_clip_gives_a_frame_a_second(tmp_path, model):
    ffmpeg("-loop", 1, "-i", SAMPLE, "-t", 2.5, "-r", 10, "-pix_fmt", "yuv420p", tmp_path / "a.mp4")
    assert [picture.posed.sum() for picture in label(tmp_path / "a.mp4", model)] == [1, 1, 1]


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    """A few labelled pictures, many photos, and a teacher that knows the creature well."""
    root = tmp_path_factory.mktemp("school")
    many = toy_dataset(root / "many", 40)
    teacher = featherpose.train(many, root / "teacher", samples=320)
    return toy_dataset(root / "few", 5), {"teacher": teacher, "unlabelled": many / "images"}


@pytest.mark.parametrize("recipe", ["ghostpose-n", "bundled-detector"])
def test_networks_for_whole_pictures_learn_from_unlabelled_photos(school, tmp_path, recipe):
    settings = {"size": [64, 64], "batch": 4, "start": "nothing", "test_side": 64}
    run = featherpose.train(
        school[0], tmp_path / "run", recipe=recipe, settings=settings, samples=8, **school[1]
    )
    [network] = featherpose.load(run).manifest.networks.values()
    assert (network.training["teacher"], network.training["model_labelled_images"]) == (
        "teacher",
        40,
    )
    assert (run / "pseudo-labels" / "labels.sqlite").exists()


def test_one_teacher_pass_serves_two_students(school, tmp_path, monkeypatch):
    forward, passes = distillation.HeatmapTeacher.forward, []
    monkeypatch.setattr(
        distillation.HeatmapTeacher, "forward", lambda *given: passes.append(1) or forward(*given)
    )
    settings = TINY | {
        "batch": 8,
        "distil": "heatmaps",
        "start": "nothing",
        "warmup_steps": 5,
        "ema": 0.5,
    }
    options = {"recipe": "bundled-top-down,bundled-bdenet-n", "settings": settings, "samples": 640}
    run = featherpose.train(school[0], tmp_path / "run", **options, **school[1])
    assert len(passes) == 80
    for name in ("pyramid-mobile", "bdenet-n"):
        student = featherpose.load(run / name)
        assert student.manifest.accuracy["mean_OKS"] > 0.6
        picture = school[1]["unlabelled"] / "train" / "train0.png"
        box = featherpose.load(school[1]["teacher"])(picture).boxes[0]
        creature, nothing = student(picture, boxes=[box, box + 500]).scores
        assert creature > nothing
