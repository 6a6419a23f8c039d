import json
from pathlib import Path

import numpy as np
import pytest
from helpers import FIGURE, toy_dataset
from pycocotools.coco import COCO as Truth
from pycocotools.cocoeval import COCOeval

from featherpose import COCO, FeatherposeError, evaluate
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import given, metrics

KEYS = {"AP": 0, "AP50": 1, "AP75": 2, "APm": 3, "APl": 4, "AR": 5}


def reference(truth, results, kind="keypoints"):
    labels = Truth(str(truth))
    labels.dataset.setdefault("info", {})
    scorer = COCOeval(labels, labels.loadRes(str(results)), kind)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats


def noisy_results(truth, path, seed):
    """Near misses, far misses, repeats and tied scores, for people, bare boxes and crowds."""
    rng, records = np.random.default_rng(seed), []
    for label in json.loads(truth.read_text())["annotations"]:
        x, y, width, height = label["bbox"]
        points = np.reshape(label["keypoints"], (17, 3)).astype(float)
        anywhere = rng.random((17, 2)) * (width, height) + (x, y)
        for _ in range(rng.integers(4)):
            noise = rng.normal(0, rng.uniform(0.01, 0.12) * label["area"] ** 0.5, (17, 2))
            guess = np.column_stack(
                [np.where(points[:, 2:], points[:, :2], anywhere) + noise, np.ones(17)]
            )
            record = {
                "image_id": label["image_id"],
                "category_id": 1,
                "score": round(rng.random(), 2),
            }
            records.append(record | {"keypoints": guess.ravel().tolist()})
    path.write_text(json.dumps(records))
    return path


@pytest.fixture
def truth(tmp_path):
    rng, annotations = np.random.default_rng(0), []
    for id in range(1, 250):
        scale, corner, kind = rng.uniform(0.3, 3), rng.uniform(60, 300, 2), rng.random()
        seen = (rng.random(17) < 0.7) * (kind > 0.2)
        points = np.column_stack([FIGURE * scale + corner, np.full(17, 2)]) * seen[:, None]
        box = [corner[0] - 20 * scale, corner[1], 40 * scale, 100 * scale]
        annotations.append(
            {"id": id, "image_id": int(rng.integers(15)), "category_id": 1, "bbox": box}
            | {
                "area": 2000 * scale**2,
                "iscrowd": int(kind < 0.05),
                "num_keypoints": int(seen.sum()),
            }
            | {"keypoints": points.ravel().tolist()}
        )
    images = [
        {"id": i, "file_name": f"x{i}.jpg", "width": 640, "height": 640}
        for i in rng.permutation(17).tolist()
    ]
    content = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "keypoints": COCO.names}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(content))
    return tmp_path / "truth.json"


def assert_agrees(truth, results):
    ours, theirs = evaluate(truth, results=results), reference(truth, results)
    assert 0.05 < ours["AP"] < 0.9
    assert {key: ours[key] for key in KEYS} == pytest.approx(
        {k: theirs[i] for k, i in KEYS.items()}, abs=1e-8
    )


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_pycocotools(truth, tmp_path, seed):
    assert_agrees(truth, noisy_results(truth, tmp_path / "r.json", seed))


def test_agrees_with_pycocotools_on_real_labels(data, tmp_path):
    truth = data / "coco-mini" / "annotations" / "person_keypoints_val2017.json"
    assert_agrees(truth, noisy_results(truth, tmp_path / "r.json", 0))


def test_box_ap_agrees_with_pycocotools(truth, tmp_path):
    rng = np.random.default_rng(0)
    records = [
        label | {"bbox": (label["bbox"] + rng.normal(0, 2, 4)).tolist(), "score": rng.random()}
        for label in json.loads(truth.read_text())["annotations"]
    ]
    (tmp_path / "b.json").write_text(json.dumps(records))
    with open_dataset(truth) as splits:
        labels = splits.parts["train"]
    predictions = [
        metrics.Predictions(None, scores, boxes)
        for boxes, scores in given.read_boxes(tmp_path / "b.json", labels, [])
    ]
    assert metrics.box_ap(labels, predictions) == pytest.approx(
        reference(truth, tmp_path / "b.json", "bbox")[0]
    )


def test_a_bbox_in_the_results_shifts_nothing(truth, tmp_path):
    path = noisy_results(truth, tmp_path / "r.json", 0)
    plain = evaluate(truth, results=path)
    path.write_text(
        json.dumps([r | {"bbox": [0, 0, 50, 50]} for r in json.loads(path.read_text())])
    )
    assert evaluate(truth, results=path) == plain


def test_no_results_score_zero_and_bad_ones_are_named(truth, tmp_path):
    path = tmp_path / "r.json"
    path.write_text("[]")
    assert evaluate(truth, results=path)["AP"] == 0
    for record, words in [
        ({"image_id": 1, "keypoints": [1, 2, 3]}, "51 keypoints"),
        ({"image_id": 99}, "lacks"),
    ]:
        path.write_text(json.dumps([record | {"score": 1}]))
        with pytest.raises(FeatherposeError, match=words):
            evaluate(truth, results=path)


def test_a_model_of_other_points_is_refused(tmp_path):
    with pytest.raises(FeatherposeError, match="Train a model"):
        evaluate(toy_dataset(tmp_path))


@pytest.fixture
def few(data, tmp_path):
    """Twelve of the val pictures."""
    content = json.loads((data / "coco-mini/annotations/person_keypoints_val2017.json").read_text())
    content["images"] = content["images"][100:112]
    ids = {image["id"] for image in content["images"]}
    content["annotations"] = [label for label in content["annotations"] if label["image_id"] in ids]
    (tmp_path / "val2017").symlink_to(data / "coco-mini" / "val2017")
    (tmp_path / "person_keypoints_val2017.json").write_text(json.dumps(content))
    return tmp_path / "person_keypoints_val2017.json"


def test_every_report_names_its_protocol(cli, few, data):
    [detections] = (data / "coco-mini" / "person_detection_results").iterdir()
    for options, boxes in [
        ([], "its own"),
        (["--boxes", "gt", "--flip-test"], "gt"),
        (["--boxes", detections, "--min-score", 0.5], "COCO_val"),
    ]:
        scores = json.loads(cli("eval", "--data", few, "--json", *options).out)
        protocol = scores["protocol"]
        assert scores["AP"] > 0.05
        assert protocol["boxes"].startswith(boxes)
        assert (protocol["images"], protocol["flip_test"]) == (12, "--flip-test" in options)
    assert "0.026 0.025" in cli("eval", "--data", few, "--model", "one-stage").out


def test_predict_then_pycocotools_gives_what_eval_gives(cli, few):
    files = [f"val2017/{image['file_name']}" for image in json.loads(few.read_text())["images"]]
    cli(
        "predict",
        *files,
        "--out",
        "o",
        "--no-draw",
        "--format",
        "coco",
        "--min-score",
        0.02,
        "--max-people",
        20,
    )
    assert evaluate(few)["AP"] == pytest.approx(
        reference(few, Path("o/coco-results.json"))[0], abs=1e-4
    )


def test_pictures_of_one_name_are_told_apart_by_their_folders(tmp_path):
    root = toy_dataset(tmp_path, count=2, splits=("val",))
    for path in list(root.glob("*/val/*")):
        (path.parent / path.stem).mkdir()
        path.rename(path.parent / path.stem / f"frame{path.suffix}")
    with open_dataset(root) as splits:
        records = [
            {"image_id": "frame", "score": 1, "file_name": f"{p.path.parent.name}/frame.png"}
            | {"keypoints": np.pad(p.keypoints[0], ((0, 0), (0, 1))).ravel().tolist()}
            for p in splits.parts["val"].pictures
        ]
    path = tmp_path / "r.json"
    path.write_text(json.dumps(records))
    assert evaluate(root, results=path)["AP"] == 1
    path.write_text(json.dumps([record | {"file_name": None} for record in records]))
    with pytest.raises(FeatherposeError, match="several pictures"):
        evaluate(root, results=path)


def test_results_follow_the_order_of_their_own_split(truth, tmp_path):
    results = noisy_results(truth, tmp_path / "r.json", 0)
    content = json.loads(truth.read_text())
    (tmp_path / "both").mkdir()
    (tmp_path / "both" / "val.json").write_text(json.dumps(content))
    content["categories"][0]["keypoints"].reverse()
    (tmp_path / "both" / "train.json").write_text(json.dumps(content))
    assert (
        evaluate(tmp_path / "both", results=results)["AP"] == evaluate(truth, results=results)["AP"]
    )
