import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import assert_same_people
from PIL import Image

import featherpose
from featherpose import COCO, SAMPLE, FeatherposeError, Poses, geometry
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import metrics, protocols
from featherpose.inference.manifest import BUNDLED, bundled_names
from featherpose.inference.protocols import Detections
from featherpose.inference.scoring import mean_point_score, oks_nms
from featherpose.inference.top_down import TopDown


@pytest.mark.parametrize("name", bundled_names())
def test_joints_land_on_the_person_and_left_is_her_own(name):
    poses = featherpose.load(name)(SAMPLE)
    assert len(poses) == 1
    assert (poses.keypoints.dtype, poses.ids, poses.skeleton) == (np.float32, None, COCO)
    # Model-labelled by looking at the photo.
    for joint, place in {
        "nose": (297, 141),
        "left_shoulder": (385, 220),
        "right_shoulder": (240, 230),
    }.items():
        assert np.linalg.norm(poses.point(joint)[0] - place) < 30, joint
    assert poses.keypoint_scores[0, 15:].max() < 0.3, "her ankles are out of the frame"


def test_every_route_gives_the_same_result(model, photo):
    expected = model(photo).keypoints
    for image in (SAMPLE, str(SAMPLE), Image.open(SAMPLE), np.asfortranarray(photo)):
        np.testing.assert_array_equal(model(image).keypoints, expected)


def test_the_manifest_states_colour_order_data_and_terms():
    for name in bundled_names():
        manifest = json.loads((BUNDLED / f"{name}.json").read_text())
        assert manifest["input"]["colour_order"] == "RGB"
        assert "COCO" in manifest["terms"]
        assert all(network["training"]["data"] for network in manifest["networks"].values())
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) < 75e6


@pytest.mark.parametrize("shape", [(480, 640), (1, 1), (3, 2000), (2000, 3)])
@pytest.mark.parametrize("value", [0, 128, 255])
def test_a_blank_picture_has_nobody(model, shape, value):
    assert model(np.full((*shape, 3), value, np.uint8)).keypoints.shape == (0, 17, 2)


def test_a_large_jpeg_gives_points_in_its_own_pixels(model, photo, tmp_path):
    Image.fromarray(cv2.resize(photo, None, fx=7, fy=7)).save(tmp_path / "large.jpg")
    large = model(tmp_path / "large.jpg")
    assert_same_people(model(photo), replace(large, keypoints=(large.keypoints - 3) / 7), pixels=3)


def test_a_mirror_image_swaps_sides(model, photo):
    seen = model(photo[:, ::-1])
    back = replace(seen, keypoints=seen.keypoints[:, COCO.flip_order] * (-1, 1) + (639, 0))
    assert_same_people(model(photo), back, pixels=10)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_person_lying_or_upside_down_gets_the_same_joints(model, walker, quarters):
    square = cv2.copyMakeBorder(walker[:, 330:570], 0, 0, 96, 96, cv2.BORDER_REPLICATE)
    turned = model(np.rot90(square, quarters))
    back = geometry.similarity([215.5] * 2, [215.5] * 2, 1, 90 * quarters)
    turned = replace(turned, keypoints=geometry.transform(back, turned.keypoints))
    assert_same_people(model(square), turned, pixels=10)


def test_each_box_gets_the_crop_that_shows_it_largest(model, walker):
    network = replace(
        model.manifest.networks["top-down"], size=(160, 192), other_sizes=((128, 256), (96, 256))
    )
    run, shapes = model.pipeline.sessions["top-down"], []

    def watched(crops):
        shapes.append(crops.shape[:3])
        return run(crops)

    boxes = np.array([[0, 0, 90, 100], [0, 0, 45, 100], [0, 0, 30, 100], [9, 0, 39, 100.0]]) * 3
    estimator = TopDown(replace(network, upright=False), COCO, watched)
    together = estimator.estimate(walker, (768, 432), Detections(boxes, np.ones(4)))
    assert sorted(shapes) == [(1, 192, 160), (1, 256, 128), (2, 256, 96)]
    for box, pose in zip(boxes, together, strict=True):
        alone = estimator.estimate(walker, (768, 432), Detections(box[None], np.ones(1)))
        np.testing.assert_allclose(alone.keypoints, pose.keypoints, atol=1e-3)
    frugal = estimator.cropper._replace(other_sizes=((64, 128), (128, 256)), enough_zoom=3)
    assert [frugal.fitted(np.array([0, 0, 1, 2.0]) * x).size for x in (20, 30, 60)] == [
        (64, 128),
        (160, 192),
        (128, 256),
    ]
    lying = np.array([0, 0, 300, 90.0])
    assert [estimator.cropper.fitted(lying, turns).size for turns in (0, 1)] == [
        (160, 192),
        (96, 256),
    ]


def test_people_come_best_first_from_one_batch(walker):
    model, batches = featherpose.load(threads=1), []
    run = model.pipeline.estimator.session
    model.pipeline.estimator.session = lambda crops: batches.append(len(crops)) or run(crops)
    group = np.hstack([walker[:, 330:570]] * 3)
    poses = model(group)
    assert len(poses) == 3
    assert len(batches) == 1
    assert sorted(poses.keypoints[:, 5, 0] // 240) == [0, 1, 2]
    assert (np.diff(poses.scores) <= 0).all()
    with pytest.warns(UserWarning, match="max_people"):
        np.testing.assert_array_equal(model(group, max_people=1).keypoints, poses[0].keypoints)
    assert len(model(group, min_score=1)) == 0


def test_passing_over_weak_boxes_saves_crops_and_loses_hardly_anybody(data):
    model, crops = featherpose.load(), []
    run = model.pipeline.estimator.session
    model.pipeline.estimator.session = lambda batch: crops.append(len(batch)) or run(batch)
    paths = sorted((data / "coco-mini" / "val2017").iterdir())[:20]
    found, spent = sum(len(model(path)) for path in paths), sum(crops)
    every = [model(path, min_score=0.7 * model.manifest.min_score) for path in paths]
    possible = sum((poses.scores >= model.manifest.min_score).sum() for poses in every)
    assert possible >= found >= 0.97 * possible > 10
    assert spent < sum(crops) - spent


def test_a_weak_box_on_a_better_one_is_cropped_only_at_a_low_threshold(model):
    boxes = np.array([[0, 0, 100, 100], [30, 0, 130, 100], [0, 25, 100, 125], [70, 0, 170, 100.0]])
    found = Detections(boxes, np.array([0.9, 0.6, 0.35, 0.35]))
    assert model.pipeline.worth_cropping(found, 0.4).tolist() == [True, True, False, True]
    assert model.pipeline.worth_cropping(found, 0.02).all()


def test_a_second_look_that_names_the_sides_otherwise_is_a_duplicate(model, photo):
    pose = model(photo)
    other = replace(pose, keypoints=pose.keypoints[:, COCO.flip_order], scores=pose.scores / 2)
    assert oks_nms(Poses.join([other, pose]), 0).tolist() == [1]


def test_given_boxes_keep_their_order_and_points_are_not_clamped(model, photo):
    boxes = [[-900, -900, -700, -500], model(photo).boxes[0].tolist()]
    poses = model(photo, boxes=boxes)
    np.testing.assert_allclose(poses.boxes, boxes)
    assert poses.keypoints[0].max() < -400
    assert poses.scores[0] < 0.3
    assert_same_people(model(photo), poses[1], pixels=0.1)
    assert len(model(photo, boxes=[])) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"min_score": 30},
        {"max_people": 0},
        {"boxes": [1, 2]},
        {"boxes": [[5, 5, 1, 9]]},
        {"boxes": "a"},
    ],
)
def test_bad_options_are_refused(model, photo, options):
    with pytest.raises(FeatherposeError, match=next(iter(options))):
        model(photo, **options)


def test_threads_may_share_a_model(model, photo, walker):
    images = [photo, walker] * 4
    with ThreadPoolExecutor(4) as pool:
        for image, poses in zip(images, pool.map(model, images), strict=True):
            np.testing.assert_array_equal(poses.keypoints, model(image).keypoints)


def test_prediction_uses_no_torch_no_av_and_no_network(tmp_path):
    script = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(3))
from featherpose.cli import app
app(["predict", "--sample"], standalone_mode=False)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not {"torch", "av", "matplotlib", "onnx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "featherpose-out" / "sample.jpg").exists()


def edit_manifest(folder, change):
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "pyramid-mobile.int8.onnx").write_bytes(b"nonsense"), "damaged"),
        (lambda f: (f / "pyramid-mobile.int8.onnx").unlink(), "missing"),
        (
            lambda f: shutil.copy(f / "ghostpose-mobile.onnx", f / "pyramid-mobile.int8.onnx"),
            "not the top-down",
        ),
        (lambda f: (f / "model.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "model.json").write_text("[]"), "not a featherpose model"),
        (lambda f: (f / "model.json").unlink(), "not a model.*default"),
        (lambda f: edit_manifest(f, lambda r: r.update(version=99)), "Upgrade"),
        (lambda f: edit_manifest(f, lambda r: r.pop("skeleton")), "damaged"),
        (
            lambda f: edit_manifest(f, lambda r: r["networks"]["top-down"].update(file="../x")),
            "beside",
        ),
    ],
)
def test_a_bad_model_gets_one_line(tmp_path, damage, message):
    folder = shutil.copytree(BUNDLED, tmp_path / "model")
    shutil.copy(folder / "default.json", folder / "model.json")
    damage(folder)
    with pytest.raises(FeatherposeError, match=message) as caught:
        featherpose.load(folder)
    assert "\n" not in str(caught.value)


def test_a_run_named_as_a_bundled_model_is_never_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(BUNDLED, tmp_path / "one-stage")
    shutil.copy(folder / "default.json", folder / "model.json")
    with pytest.raises(FeatherposeError, match=r"\./one-stage"):
        featherpose.load("one-stage")
    assert "top-down" in featherpose.load("./one-stage").manifest.networks


def test_a_missing_backend_is_an_error(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.setitem(sys.modules, "openvino", None)
    for backend, message in {
        "cuda": "onnxruntime-gpu",
        "openvino": "extra",
        "tpu": "onnxruntime-float, cuda",
    }.items():
        with pytest.raises(FeatherposeError, match=message):
            featherpose.load(backend=backend)


@pytest.mark.parametrize(
    ("name", "ap"),
    [("default", 51.5), ("one-stage", 31.1), ("ghostpose-n", 20.8)],
)
def test_each_bundled_model_keeps_its_accuracy(data, name, ap):
    scores = featherpose.evaluate(data / "coco-mini", name)
    recorded = json.loads((BUNDLED / f"{name}.json").read_text())["accuracy"]
    assert scores["AP"] == pytest.approx(recorded["AP"], abs=0.002)
    assert 100 * scores["AP"] == pytest.approx(ap, abs=1)


@pytest.mark.parametrize(("points", "seen", "score"), [(17, 1, 0.1), (17, 3, 0.3), (2, 1, 0.3)])
def test_one_point_out_of_many_makes_no_person(points, seen, score):
    point_scores = 0.6 * (np.arange(points) < seen)[None]
    assert 0.5 * mean_point_score(point_scores) == pytest.approx([score])


@pytest.mark.parametrize(("name", "count", "ap"), [("accurate", 25, 58.5), ("bdenet-n", 100, 34.6)])
def test_the_slow_models_keep_their_accuracy_on_the_first_pictures(data, name, count, ap):
    with open_dataset(data / "coco-mini/annotations/person_keypoints_val2017.json") as splits:
        val = splits.named("val")
    val = replace(val, pictures=val.pictures[:count])
    found = protocols.predict_all(featherpose.load(name).pipeline, val, min_score=0.25)
    scores = metrics.brief(val, protocols.as_predictions(found))
    assert 100 * scores["AP"] == pytest.approx(ap, abs=0.5)
