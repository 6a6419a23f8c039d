"""Results are matched by what identifies them, and a mismatch is an error, not a low AP."""

import json
from dataclasses import replace

import numpy as np
import pytest
from labelled import BIRD, POINTS, birds, picture, save, triples, yolo
from test_evaluation import KEYS, reference

import featherpose
from featherpose import FeatherposeError, Frame, Poses, Skeleton, evaluate
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation.evaluate import _labels
from featherpose.evaluation.given import read_boxes
from featherpose.formats import coco
from featherpose.formats.results import Results, frame_line

SKELETON = Skeleton.from_names(BIRD)


def perfect(content, **more):
    keys = ("image_id", "category_id", "keypoints")
    return [{k: label[k] for k in keys} | {"score": 0.9} | more for label in content["annotations"]]


def bird(frame, skeleton=SKELETON):
    points = (POINTS + np.array([6 * frame, 0]))[SKELETON.find(skeleton.names)]
    return Poses(points[None], np.ones((1, 3)), np.array([[0, 0, 9, 9]]), np.ones(1), skeleton, [1])


@pytest.fixture
def score(tmp_path):
    def run(content, records, name="r.json", **options):
        labels = save(tmp_path / "set" / "labels.json", content, pictures=None)
        results = save(tmp_path / name, records) if isinstance(records, list) else records
        return evaluate(labels, results=results, **options)

    return run


def clip_results(tmp_path, source="clip.mp4", frames=range(6)):
    clip = Results(tmp_path / "clip.jsonl", str(source), (128, 96), SKELETON, "job")
    lines = (frame_line(Frame(i, i / 30, None, bird(i), bird(i))) for i in frames)
    clip.path.write_text(json.dumps(clip.opening()) + "\n" + "".join(lines))
    coco.write(tmp_path / "r.json", clip)
    return tmp_path / "r.json"


CVAT = [f"frame_{i:06}.png" for i in range(6)]
FFMPEG = [f"{i:04}.png" for i in range(1, 7)]


@pytest.mark.parametrize(
    ("names", "first_id"), [(CVAT, 1), (CVAT, 0), (CVAT, 500), (FFMPEG, 0), (None, 0)]
)
def test_a_clips_frames_find_their_labels(score, tmp_path, names, first_id):
    assert score(birds(names, first_id), clip_results(tmp_path))["AP"] == 1


def test_only_some_frames_are_labelled(score, tmp_path):
    content = birds(CVAT)
    content |= {key: content[key][1::2] for key in ("images", "annotations")}
    assert score(content, clip_results(tmp_path))["AP"] == 1


def test_a_clips_results_from_the_first_release(score):
    records = [r | {"image_id": i, "track_id": 1} for i, r in enumerate(perfect(birds()))]
    assert score(birds(CVAT), records)["AP"] == 1
    assert score(birds(CVAT), records[1:], "clip.coco.json")["AP"] > 0.8


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (FFMPEG, "frame 0 or frame 1"),
        (None, "number of their own"),
        ([f"{clip}/{i}.png" for clip in "ab" for i in range(3)], "one clip"),
    ],
)
def test_frames_that_cannot_be_told_are_refused(score, tmp_path, names, words):
    with pytest.raises(FeatherposeError, match=words):
        score(birds(names), clip_results(tmp_path))


def test_frames_from_a_folder_go_by_their_names(score, tmp_path):
    for name in FFMPEG:
        picture(tmp_path / "frames" / name)
    assert score(birds(FFMPEG), clip_results(tmp_path, tmp_path / "frames"))["AP"] == 1


def test_numbers_that_are_one_off_are_refused(score, tmp_path):
    content = birds(FFMPEG)
    with pytest.raises(FeatherposeError, match="such as 0, and none for 1"):
        score(birds(), [r | {"image_id": r["image_id"] - 1} for r in perfect(content)])
    content |= {key: content[key][1:] for key in ("images", "annotations")}
    with pytest.raises(FeatherposeError, match="one off"):
        score(content, clip_results(tmp_path))


def test_results_for_a_larger_set_are_fine(score):
    content = birds()
    records = perfect(content)
    assert (
        score(content | {k: content[k][:2] for k in ("images", "annotations")}, records)["AP"] == 1
    )


def test_a_number_in_a_name_is_not_taken_for_an_id(score):
    content = birds([f"{i}.png" for i in range(10, 16)])
    named = [r | {"file_name": f"{r['image_id'] + 9}.png"} for r in perfect(content)]
    stranger = named[5] | {"image_id": 1, "file_name": "1.png", "score": 1}
    assert score(content, [stranger, *named])["AP"] == 1
    by_name = [r | {"image_id": r["image_id"] - 1} for r in perfect(content)]
    assert score(birds([f"{i}.png" for i in range(6)]), by_name)["AP"] == 1


def test_a_training_pictures_results_do_not_go_to_its_namesake(score):
    content = birds(["val/0.png"])
    [right] = perfect(content, file_name="set/val/0.png")
    wrong = right | {"file_name": "set/train/0.png", "score": 1, "keypoints": triples(POINTS + 30)}
    assert score(content, [wrong, right])["AP"] == 1


def test_another_category_is_left_out(score):
    content = birds()
    cats = perfect(content, category_id=17, score=1, keypoints=triples(POINTS + 30))
    assert score(content, cats + perfect(content))["AP"] == 1
    with pytest.raises(FeatherposeError, match="category_id 17, but the labels' is 1"):
        score(content, cats)


def test_categories_are_scored_apart_as_pycocotools_does(score, tmp_path):
    rng, content = np.random.default_rng(0), birds()
    content["categories"] = [{"id": id, "keypoints": featherpose.COCO.names} for id in (3, 8)]
    for i, label in enumerate(content["annotations"]):
        points = rng.uniform(0, 50, (17, 2)) + label["bbox"][:2]
        label |= {"category_id": 8 if i % 3 else 3, "keypoints": triples(points)}
    records = [
        r | {"score": rng.random(), "keypoints": (r["keypoints"] + rng.normal(0, 2, 51)).tolist()}
        for r in perfect(content) + perfect(content, category_id=3)
    ]
    ours = score(content, records)
    theirs = reference(tmp_path / "set" / "labels.json", tmp_path / "r.json")
    for key in ("AP", "AP75", "APm", "AR"):
        assert ours[key] == pytest.approx(theirs[KEYS[key]], abs=1e-8)


def test_results_repeat_the_category_of_the_labels_that_trained_the_model(tmp_path, model):
    content = birds()
    for record in content["annotations"]:
        record["category_id"] = content["categories"][0]["id"] = 0
    with open_dataset(save(tmp_path / "a.json", content)) as splits:
        replace(model.manifest, skeleton=splits.skeleton).write(tmp_path / "model.json")
    stored = json.loads((tmp_path / "model.json").read_text())["skeleton"]
    skeleton = Skeleton.from_dict(Skeleton.from_dict(stored).to_dict())
    assert [record["category_id"] for record in coco.records(bird(0, skeleton), 1)] == [0]


def test_our_own_results_are_matched_by_the_points_names(score):
    other = Skeleton.from_names(["RightWing", "Beak", "L wing"])
    records = [record for i in range(6) for record in coco.records(bird(i, other), i + 1)]
    scores = score(birds(), records)
    assert scores["AP"] == 1
    assert "points by name" in scores["protocol"]["matched"]
    fish = birds() | {"categories": [{"id": 1, "keypoints": ["nose", "fin", "tail"]}]}
    with pytest.raises(FeatherposeError, match="are not those of"):
        score(fish, records)


@pytest.mark.parametrize("order", [[1, 2, 0], [0, 2, 1]])
def test_unnamed_points_in_another_order_are_refused(score, order):
    rng, records = np.random.default_rng(0), perfect(birds())
    for record in records:
        points = np.reshape(record["keypoints"], (3, 3))[order] + rng.normal(0, 2, (3, 3))
        record["keypoints"] = points.ravel().tolist()
    with pytest.raises(FeatherposeError, match=r"another order.*lies on 'left_wing'"):
        score(birds(), records)


def test_points_as_fractions_are_refused(score):
    with pytest.raises(FeatherposeError, match="not fractions"):
        score(birds(), perfect(birds(), keypoints=triples(POINTS / 128)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"score": None}, "its score is None"),
        ({"score": float("nan")}, "its score is nan"),
        ({"keypoints": [1, 2, 3] * 2 + [float("inf"), 2, 3]}, "point 2 is not a finite"),
        ({"keypoints": ["x"] * 9}, "its keypoints"),
        ({"keypoints": [1, 2]}, "has 2 values"),
    ],
)
def test_a_bad_value_names_its_record(score, change, words):
    records = perfect(birds())
    records[3] |= change
    with pytest.raises(FeatherposeError, match=f"record 4, of image 4: {words}"):
        score(birds(), records)


def test_results_with_numbers_as_text(score):
    records = json.loads(json.dumps(perfect(birds())), parse_int=str, parse_float=str)
    assert score(birds(), records)["AP"] == 1


@pytest.mark.parametrize(
    "label", [{"bbox": [30, 48, 70, 0], "area": 0}, {"bbox": None, "area": None}, {"area": 1}]
)
def test_a_flat_box_or_a_token_area_still_gives_a_scale(score, label):
    content, rod = birds(), np.array([(30.0, 48), (65, 48), (100, 48)])
    for record in content["annotations"]:
        record |= {"keypoints": triples(rod), "bbox": [30, 30, 70, 40]} | label
    scores = score(content, perfect(content, keypoints=triples(rod + 0.1)))
    assert (scores["AP"], scores["protocol"]["area"]) == (1, "0.53 x the box")
    assert any(note.startswith("warning") and "annotation 100" in note for note in scores["notes"])


def test_the_protocol_names_the_area(score, tmp_path):
    content = birds()
    assert score(content, perfect(content))["protocol"]["area"] == "the labels' own"
    del content["annotations"][0]["area"]
    assert "own, or else 0.53" in score(content, perfect(content))["protocol"]["area"]
    labels = yolo(tmp_path / "yolo", "val: images\nkpt_shape: [2, 3]")
    scores = evaluate(labels, results=save(tmp_path / "none.json", []))
    assert scores["protocol"]["area"] == "0.53 x the box"


def test_people_read_ap_out_of_a_hundred(score, cli):
    content = birds()
    assert score(content, perfect(content)[:3])["AP"] == pytest.approx(0.505, abs=1e-3)
    arguments = ("eval", "--data", "set/labels.json", "--results", "r.json")
    shown = cli(*arguments).out
    assert shown.splitlines()[1].split()[0] == "50.5"
    assert "people" not in shown
    assert json.loads(cli(*arguments, "--json").out)["AP"] < 1


def test_a_model_is_scored_on_the_slice_that_it_did_not_train_on(tmp_path, model, monkeypatch):
    content = birds([f"frame_{i}.png" for i in range(20)])
    with open_dataset(save(tmp_path / "a.json", content, pictures=None)) as splits:
        earlier, now = (splits.for_training(by_clip)[1] for by_clip in (False, True))
    assert earlier.pictures != now.pictures
    for held in (earlier, now):
        accuracy = {"protocol": {"data": held.name}}
        monkeypatch.setattr(model, "manifest", replace(model.manifest, accuracy=accuracy))
        assert _labels(splits, "holdout", model).pictures == held.pictures


@pytest.mark.parametrize(
    "wrong",
    [
        {"data": None},
        {"model": 3},
        {"results": [{}]},
        {"boxes": np.zeros((2, 4))},
        {"split": ["a"]},
        {"flip_test": "no"},
        {"min_score": "0.5"},
        {"oks_nms": "1"},
        {"oks_nms": 90},
        {"threads": "2"},
        {"backend": 1},
    ],
    ids=str,
)
def test_evaluate_checks_its_arguments(tmp_path, wrong):
    with pytest.raises(FeatherposeError, match=f"{next(iter(wrong))} must be"):
        evaluate(**{"data": save(tmp_path / "a.json", birds())} | wrong)


def test_a_train_pictures_results_do_not_go_to_its_empty_namesake_in_val(tmp_path):
    train, val = birds(["a.png", "b.png"]), birds(["a.png", "b.png"])
    val["annotations"].pop()
    records = []
    for split, content, confidence in (("train", train, 0.9), ("val", val, 0.5)):
        save(tmp_path / "set" / split / "labels.json", content)
        for record, letter in zip(perfect(content, score=confidence), "ab", strict=False):
            records.append(record | {"file_name": f"set/{split}/{letter}.png"})
    results = save(tmp_path / "r.json", records)
    assert evaluate(tmp_path / "set", results=results)["AP"] == pytest.approx(1)


def test_two_files_of_one_split_keep_ids_that_do_not_clash(tmp_path):
    parts = birds(["4.png", "3.png"]), birds(["1.png", "2.png"], first_id=3)
    for name, content in zip("ab", parts, strict=True):
        save(tmp_path / "set" / name / "val.json", content)
    results = save(tmp_path / "r.json", perfect(parts[0]) + perfect(parts[1]))
    assert evaluate(tmp_path / "set", results=results)["AP"] == pytest.approx(1)


def test_a_detectors_people_may_be_class_0_and_its_boxes_must_be_pixels(tmp_path):
    with open_dataset(save(tmp_path / "labels.json", birds(["a.png"]))) as splits:
        data = splits.named("train").matched_to(featherpose.COCO)
    record = {"image_id": 1, "score": 0.9}
    records = [record | {"category_id": k, "bbox": [k, 0, 50, 50]} for k in (0, 1)]
    [(boxes, _)] = read_boxes(save(tmp_path / "r.json", records), data, [])
    assert boxes.tolist() == [[0, 0, 50, 50]]
    with pytest.raises(FeatherposeError, match="not fractions"):
        read_boxes(save(tmp_path / "r.json", [record | {"bbox": [0.1, 0.1, 0.5, 0.5]}]), data, [])
