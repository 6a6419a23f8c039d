"""Validation never sees a training picture, or its neighbours, by a guess of ours."""

import hashlib
from itertools import pairwise

import numpy as np
import pytest
from labelled import birds, read, said, save, yolo

from featherpose.datasets.opening import open_dataset

SHAPE = "kpt_shape: [2, 3]\n"


def names_of(splits, split, root):
    return [p.path.resolve().relative_to(root).as_posix() for p in splits.parts[split].pictures]


@pytest.mark.parametrize("val", ["/mnt/other_recording/images", r"D:\other\images", "../images"])
def test_a_missing_val_folder_does_not_become_the_training_folder(tmp_path, val):
    splits = read(yolo(tmp_path / "set", f"{SHAPE}val: {val}\ntrain: images"))
    assert (len(splits.parts["train"]), len(splits.parts["val"])) == (1, 0)
    assert f"val: {val} is not there" in said(splits, "warning")


def test_a_path_as_written_beats_a_shortened_one(tmp_path):
    names = ["images/a", "more/images/near", "../more/images/far"]
    (tmp_path / "set").mkdir()
    splits = read(yolo(tmp_path / "set", f"{SHAPE}train: images\nval: ../more/images", names=names))
    assert names_of(splits, "val", tmp_path) == ["more/images/far.png"]
    assert "as written" in said(splits, "warning")


def test_a_list_file_does_not_borrow_a_training_picture(tmp_path):
    (tmp_path / "val.txt").write_text("/mnt/other_recording/images/a.png")
    splits = read(yolo(tmp_path, f"{SHAPE}train: images\nval: val.txt"))
    assert len(splits.parts["val"]) == 0
    assert "/mnt/other_recording/images/a.png is not there" in said(splits, "error")


def test_splits_that_are_written_alike_share_with_a_warning(tmp_path):
    splits = read(yolo(tmp_path, f"{SHAPE}train: /gone/images\nval: /gone/images"))
    assert (len(splits.parts["val"]), splits.faults.errors) == (1, [])
    assert "flatter" in said(splits, "warning")


def test_coco_val_does_not_borrow_its_namesakes_in_train(tmp_path):
    save(tmp_path / "train.json", birds(["0.png", "1.png"]), pictures="images")
    save(tmp_path / "val.json", birds(["1.png", "0.png"]), pictures=None)
    assert "different labels" in said(read(tmp_path), "error")


def test_a_given_split_that_interleaves_frames_is_warned_of(tmp_path):
    for split, frames in (("train", (1, 3)), ("valid", (2, 4))):
        names = [f"walk_mp4-{n:04}_jpg.rf.{n}f.png" for n in frames]
        save(tmp_path / split / "_annotations.coco.json", birds(names))
    assert "1 frame from between training frames" in said(read(tmp_path), "warning")


def held_out(tmp_path, names, labelled=None, **options):
    content = birds(names)
    content["annotations"] = [
        content["annotations"][0] | {"image_id": id + 1} for id in range(labelled or len(names))
    ]
    content["images"].reverse()
    with open_dataset(save(tmp_path / "a.json", content, pictures=None)) as splits:
        train, val = splits.for_training(**options)
    assert sorted(p.id for p in train.pictures + val.pictures) == list(range(1, len(names) + 1))
    assert train.people > val.people > 0
    return sorted(p.id - 1 for p in val.pictures)


@pytest.mark.parametrize(
    "pattern",
    [
        "frame_{:06}.png",
        "{}.jpg",
        "{:012}.png",
        "2024_08_09_frame_{:04}_cam1.png",
        "{:03}/rgb.png",
        "walk_mp4-{0:04}_jpg.rf.{0:x}ab.jpg",
        "Color_16702240{0:03}-4{0}.jpg",
    ],
)
def test_one_clip_gives_a_run_of_frames(tmp_path, pattern):
    held = held_out(tmp_path, [pattern.format(5 * i) for i in range(100)])
    assert held == list(range(80, 100))


@pytest.mark.parametrize("pattern", ["clip{}/img{:03}.png", "take_{}_frame_{}.png"])
@pytest.mark.parametrize("clips", [3, 5, 12])
def test_several_clips_are_held_out_whole(tmp_path, pattern, clips):
    held = held_out(tmp_path, [pattern.format(c, i) for c in range(clips) for i in range(20)])
    assert len(held) == 20 * len({i // 20 for i in held}) <= 20 * clips / 3


def test_two_clips_each_give_a_run(tmp_path):
    held = held_out(tmp_path, [f"{clip}/{i}.png" for clip in "ab" for i in range(50)])
    assert (len(held), sum(b - a > 1 for a, b in pairwise(held))) == (20, 1)


def test_the_run_ends_where_the_labelling_does(tmp_path):
    assert held_out(tmp_path, [f"{i}.png" for i in range(100)], labelled=40) == list(range(30, 40))


def by_hash(names):
    order = sorted(range(len(names)), key=lambda i: hashlib.sha256(names[i].encode()).digest())
    return sorted(order[: len(names) // 5])


def test_cocos_photos_are_no_clip(tmp_path):
    names = [f"{n:012}.jpg" for n in np.random.default_rng(0).geometric(0.2, 100).cumsum()]
    assert held_out(tmp_path, names) == by_hash(names)


def test_the_split_of_the_first_release_can_still_be_had(tmp_path):
    names = [f"frame_{i:06}.png" for i in range(100)]
    assert held_out(tmp_path, names, by_clip=False) == by_hash(names)


def test_the_slice_that_the_bundled_models_never_saw(data):
    with open_dataset(data / "coco-mini/annotations/person_keypoints_train2017.json") as splits:
        names = " ".join(p.path.name for p in splits.named("holdout").pictures)
    assert hashlib.sha256(names.encode()).hexdigest()[:16] == "b063c57aa88243a7"


def test_a_guessed_folder_is_announced(tmp_path):
    splits = read(yolo(tmp_path, f"{SHAPE}train: /content/set/images"))
    assert f"/content/set/images is not there, so {tmp_path / 'images'} is read" in splits.said


def test_exports_that_are_unzipped_into_train_and_val_are_those_splits(tmp_path):
    for split in ("train", "val"):
        path = tmp_path / split / "annotations" / "person_keypoints_default.json"
        save(path, birds([f"{split}.png"]), pictures="../images")
    assert names_of(read(tmp_path), "val", tmp_path) == ["val/images/val.png"]


def test_pictures_are_found_in_the_folder_of_the_split_that_a_file_speaks_of(tmp_path):
    save(tmp_path / "annotations" / "train_keypoints.json", birds(["a.png"]), "../images/train")
    assert names_of(read(tmp_path), "train", tmp_path) == ["images/train/a.png"]


def test_a_copy_that_still_points_at_its_original_is_warned_of(tmp_path):
    for name in ("original", "copy"):
        config = yolo(tmp_path / name, f"{SHAPE}path: {tmp_path / 'original'}\ntrain: images")
    assert "copy/images is there too" in said(read(config), "warning")
