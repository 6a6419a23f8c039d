import json
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import toy_dataset
from labelled import read
from PIL import Image

from featherpose import COCO, FeatherposeError
from featherpose.datasets import archive
from featherpose.datasets.dataset import ABSENT, UNKNOWN, VISIBLE
from featherpose.datasets.opening import open_dataset


def labels(splits):
    return sorted(
        np.concatenate([p.boxes, *p.keypoints.T, p.visibility], None).tolist()
        for p in splits.parts["train"].pictures
    )


def rewrite(paths, change):
    for path in paths:
        path.write_bytes(change(path.read_bytes()))


def rename(paths, change):
    for path in list(paths):
        path.rename(path.with_name(change(path.name)))


@pytest.fixture
def toy(tmp_path):
    return toy_dataset(tmp_path / "toy", count=5)


def text_files(root):
    return [*root.rglob("*.txt"), root / "data.yaml"]


def list_file(root):
    lines = [rf"C:\Users\me\toy\images\train\train{i}.png" for i in range(5)]
    (root / "list.txt").write_text("\r\n\r\n".join(lines))
    rewrite([root / "data.yaml"], lambda b: b.replace(b"train: images/train", b"Train: list.txt"))


def accents(root):
    rename(root.rglob("*.png"), lambda name: "é魚" + name)
    rename(root.rglob("*.txt"), lambda name: unicodedata.normalize("NFD", "é魚") + name)


AS_SAVED = {
    "byte-order mark": lambda root: rewrite(text_files(root), lambda b: b"\xef\xbb\xbf" + b),
    "line ends": lambda root: rewrite(text_files(root), lambda b: b.replace(b"\n", b"\r\n")),
    "blank rows": lambda root: rewrite(text_files(root), lambda b: b"\n" + b + b" \n\n"),
    "tabs": lambda root: rewrite(root.rglob("*.txt"), lambda b: b.replace(b" ", b"\t")),
    "commas": lambda root: rewrite(root.rglob("*.txt"), lambda b: b.replace(b" ", b", ")),
    "upper case": lambda root: rename(root.rglob("*.*"), str.upper),
    "backslashes": lambda root: rewrite([root / "data.yaml"], lambda b: b.replace(b"/", b"\\")),
    "another machine": lambda root: rewrite(
        [root / "data.yaml"], lambda b: b"path: /home/me/x\n" + b
    ),
    "list file": list_file,
    "accents": accents,
}


@pytest.mark.parametrize("how", AS_SAVED)
def test_labels_as_people_save_them(toy, how):
    clean = labels(read(toy))
    AS_SAVED[how](toy)
    splits = read(toy)
    assert labels(splits) == clean
    assert {fault.level for fault in splits.faults.found} == {"note"}


def test_every_bad_row_is_named_in_one_run(toy, cli):
    good = "0 .5 .5 .2 .2" + " .5 .5 2" * 3
    bad = [
        good[:13],
        good + " 0",
        good.replace(".2", "x"),
        good.replace(".2", "nan"),
        good.replace(".5", "50"),
        good.replace(".", "0,"),
        good[:-1] + "7",
    ]
    (toy / "labels/train/train1.txt").write_text("\n".join([good, *bad]))
    (toy / "images/train/train2.png").write_bytes(b"junk")
    result = cli("check", toy)
    assert result.code == 1
    assert re.findall(r"error: .*train1\.txt:(\d)", result.out) == list("2345678")
    assert re.search(r"error: .*train2\.png: not a picture", result.out)
    assert Image.open("featherpose-out/toy-labels.jpg").width > 1000
    assert cli("train", "--data", toy, "--out", "run").code == 1
    assert not Path("run").exists()


def test_an_edit_shows_at_once(toy):
    before = labels(read(toy))
    (toy / "labels/train/train0.txt").write_text("")
    assert labels(read(toy)) == [[], *(row for row in before if row in labels(read(toy)))]


def test_labels_are_scaled_by_the_upright_size(toy):
    clean, exif = labels(read(toy)), Image.Exif()
    exif[0x0112] = 6
    for path in toy.rglob("*.png"):
        Image.open(path).rotate(90, expand=True).save(path, exif=exif)
    assert labels(read(toy)) == clean


@pytest.mark.parametrize(
    ("flip", "pairs", "words"),
    [([0, 1, 2], (), "identity"), ([1, 2, 0], (), "in pairs"), ([0, 2, 1], ((1, 2),), "")],
)
def test_flip_idx_is_used_only_when_it_is_sure(toy, flip, pairs, words):
    (toy / "data.yaml").write_text(f"train: images/train\nkpt_shape: [3, 3]\nflip_idx: {flip}")
    splits = read(toy)
    assert splits.skeleton.flip_pairs == pairs
    assert words in splits.said
    assert ("will not flip" in splits.said) == (not pairs)


def test_points_with_no_visibility_column(toy):
    (toy / "data.yaml").write_text("train: images/train\nkpt_shape: [3, 2]")
    rewrite(toy.rglob("*.txt"), lambda _: b"0 .5 .5 .4 .4 .5 .25 0 0 0 .5")
    picture = read(toy).parts["train"].pictures[0]
    assert picture.visibility.tolist() == [[VISIBLE, ABSENT, VISIBLE]]
    assert picture.keypoints[0, 0].tolist() == [63.5, 23.5]


def test_the_held_out_slice_is_seeded_and_apart(toy):
    splits = read(toy)
    learn, held = ([p.path for p in part.pictures] for part in splits.for_training())
    assert (len(learn), len(held), set(learn) & set(held)) == (4, 1, set())
    assert held == [p.path for p in read(toy).for_training()[1].pictures]
    assert "seeded" in splits.said


def write_coco(path, names, points, size=(40, 30), **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 30)).save(path.parent / "a.png")
    record = {"id": 5, "image_id": 0, "category_id": 1, "bbox": [0, 0, 20, 10], "keypoints": points}
    content = {
        "images": [{"id": 0, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "annotations": [record | fields],
        "categories": [{"id": 0, "name": "all"}, {"id": 1, "name": "fish", "keypoints": names}],
    }
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    return path


def test_coco_files_match_points_by_name_and_estimate_areas(tmp_path):
    write_coco(
        tmp_path / "train/_annotations.coco.json", ["head", "tail"], [1, 2, 2, 3, 4, 2], area=0
    )
    write_coco(tmp_path / "valid/_annotations.coco.json", ["Tail", "Head"], [3, 4, 2, 1, 2, 2])
    splits = read(tmp_path)
    for name in ("train", "val"):
        [picture] = splits.parts[name].pictures
        assert (picture.keypoints.tolist(), picture.areas.tolist()) == ([[[1, 2], [3, 4]]], [106])
    assert "0.53" in splits.said


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"points": [1, 2, 2, 3]}, "annotation 5: has 4"),
        ({"image_id": 9}, "no image"),
        ({"size": (30, 40)}, "rotation tag"),
        ({"bbox": [1]}, "bbox"),
    ],
)
def test_coco_faults_are_named(tmp_path, options, words):
    splits = read(write_coco(tmp_path / "a.json", ["head"], **{"points": [1, 2, 2]} | options))
    assert words in str(splits.faults.errors[0])


@pytest.mark.parametrize(
    "name",
    [
        "../outside.txt",
        "/tmp/outside.txt",
        "a\\..\\..\\outside.txt",
        "C:outside.txt",
        "x/D:y.txt",
        "x/.. /y.txt",
    ],
)
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr("fine.txt", "")
        packed.writestr(name, "")
    (tmp_path / "into").mkdir()
    with pytest.raises(FeatherposeError, match="outside"):
        archive.unpack(tmp_path / "a.zip", tmp_path / "into")
    assert {path.name for path in tmp_path.rglob("*")} == {"a.zip", "into"}


def test_a_zip_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("zeros", bytes(2000))
    with pytest.raises(FeatherposeError, match="limit"):
        read(tmp_path / "a.zip")


def counts(splits):
    return [len(part) for part in splits.parts.values()]


def test_roboflow_weightlifting(data):
    splits = read(data / "exports" / "roboflow-yolo-weightlifting")
    assert (counts(splits), len(splits.skeleton), splits.skeleton.flip_pairs) == (
        [24, 8, 4],
        16,
        (),
    )
    assert not splits.faults.errors
    assert all(words in splits.said for words in ("identity", "will not flip", "14 classes"))


def test_roboflow_zip_is_not_taken_for_coco(data):
    splits = read(data / "exports" / "roboflow-yolo-human17.zip")
    assert (counts(splits), splits.faults.errors) == ([36, 18, 6], [])
    assert (splits.skeleton.names[0], splits.skeleton.flip_pairs) == ("point_0", ())


def test_cvat_salmon(data):
    splits = read(data / "exports" / "cvat-yolo-salmon")
    assert (counts(splits), len(splits.skeleton), splits.faults.errors) == ([238, 106], 11, [])
    assert sum(len(p.boxes) for part in splits.parts.values() for p in part.pictures) == 598


def test_handmade_dogs(data):
    splits = read(data / "exports" / "handmade-yolo-dogs")
    assert len({re.sub(r":\d+$", "", fault.place) for fault in splits.faults.errors}) == 6
    assert set(re.findall(r"has (\d+) columns, where 23", splits.said)) == {"5", "17", "26", "28"}
    assert splits.skeleton.flip_pairs == ((1, 2), (4, 3))
    assert {v for p in splits.parts["train"].pictures for v in p.visibility.flat} == {
        ABSENT,
        VISIBLE,
    }


def test_cvat_without_annotations(data, cli):
    result = cli("check", data / "exports" / "cvat-coco-empty")
    assert (result.code, len(result.err.splitlines())) == (1, 1)
    assert "no annotations" in result.err


def test_lsp_face_points_are_unknown(data):
    with open_dataset(data / "lsp") as splits:
        original = splits.parts["train"]
    picture = original.matched_to(COCO).pictures[0]
    assert picture.visibility[0].tolist() == [UNKNOWN] * 5 + [VISIBLE] * 12
    assert picture.keypoints[0, COCO.index("right_ankle")].tolist() == [29.8, 143.4]


def test_a_box_of_zeros_is_a_missing_box(tmp_path):
    splits = read(write_coco(tmp_path / "a.json", ["a", "b"], [1, 2, 2, 9, 8, 2], bbox=[0] * 4))
    assert splits.parts["train"].pictures[0].boxes.tolist() == [[1, 2, 9, 8]]


def test_a_missing_split_does_not_become_another_folder(toy):
    rewrite([toy / "data.yaml"], lambda b: b + b"test: ../test/images\n")
    splits = read(toy)
    assert counts(splits) == [5, 0]
    assert "test/images is not there" in splits.said


def test_neither_a_stray_file_nor_the_datasets_own_name_stops_it(tmp_path):
    root = write_coco(tmp_path / "fish_test" / "labels.json", ["head"], [1, 2, 2]).parent
    (root / "notes.json").touch()
    splits = read(root)
    assert list(splits.parts) == ["train"]
    assert "notes.json" in splits.said


def test_a_zip_from_macos_keeps_its_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr("xx.txt", "")
    rewrite([tmp_path / "a.zip"], lambda b: b.replace(b"xx.txt", "é.txt".encode()))
    archive.unpack(tmp_path / "a.zip", tmp_path)
    assert (tmp_path / "é.txt").exists()
