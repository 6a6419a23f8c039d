"""A reader never guesses in silence, and what only decorates never blocks a dataset."""

import json
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import POINTS, ROW, birds, picture, read, said, save, triples, yolo

from featherpose import FeatherposeError, Skeleton
from featherpose.datasets.opening import open_dataset

TWO = "train: images\nkpt_shape: [2, 3]\n"


def contents(splits):
    return splits.skeleton, [
        (
            p.id,
            p.path.name,
            p.size,
            *(a.tolist() for a in (p.boxes, p.keypoints, p.visibility)),
            p.areas.tolist(),
            p.crowd.tolist(),
        )
        for p in splits.parts["train"].pictures
    ]


def as_text(value):
    if isinstance(value, dict):
        return {key: as_text(each) for key, each in value.items()}
    return [as_text(each) for each in value] if isinstance(value, list) else str(value)


def each(key, change):
    return lambda content: content | {key: [change(record) for record in content[key]]}


def without(*keys):
    return lambda record: {key: value for key, value in record.items() if key not in keys}


AS_SAVED = {
    "numbers as text": as_text,
    "numbers as floats": lambda content: json.loads(json.dumps(content), parse_int=float),
    "some ids as text": each("annotations", lambda r: r | {"image_id": str(r["image_id"])}),
    "nested points": each(
        "annotations", lambda r: r | {"keypoints": np.reshape(r["keypoints"], (3, 3)).tolist()}
    ),
    "no category_id": each("annotations", without("category_id")),
    "no sizes": each("images", without("width", "height")),
    "sizes of zero": each("images", lambda r: r | {"width": 0, "height": 0}),
    "a repeated record": lambda c: c | {"annotations": c["annotations"] + c["annotations"][:1]},
    "limbs by name": each(
        "categories", lambda r: r | {"skeleton": [["Beak", "left wing"], ["beak", "right_wing"]]}
    ),
}


@pytest.mark.parametrize("how", AS_SAVED)
def test_coco_as_tools_save_it(tmp_path, how):
    content = birds()
    content["categories"][0]["skeleton"] = [[1, 2], [1, 3]]
    clean = contents(read(save(tmp_path / "a.json", content)))
    splits = read(save(tmp_path / "a.json", AS_SAVED[how](content)))
    assert (contents(splits), splits.faults.errors) == (clean, [])


def test_yaml_numbers_as_text(tmp_path):
    config = 'train: images\nkpt_shape: ["2", "3"]\nflip_idx: ["1", "0"]\nskeleton: [["0", "1"]]'
    skeleton = read(yolo(tmp_path, config)).skeleton
    assert (skeleton.flip_pairs, skeleton.limbs) == (((0, 1),), ((0, 1),))


def test_fiftyone_keeps_its_pictures_in_data(tmp_path):
    save(tmp_path / "labels.json", birds(), pictures="data")
    assert read(tmp_path).faults.errors == []


@pytest.mark.parametrize("category", [{"keypoints": [], "skeleton": []}, {}])
def test_points_with_no_names_are_numbered(tmp_path, category):
    save(tmp_path / "a.json", birds() | {"categories": [{"id": 1, "name": "bird"} | category]})
    splits = read(tmp_path)
    assert (splits.skeleton.names, splits.faults.errors) == (("point_0", "point_1", "point_2"), [])
    assert "names no points" in splits.said


@pytest.mark.parametrize("limb", [[8, 9], [1, 2, 3], [2], ["beak", "tail"], None, [-1, 2], "1-2"])
def test_a_bad_limb_is_quoted_and_left_out(tmp_path, limb):
    content = birds()
    content["categories"][0]["skeleton"] = [[1, 2], limb, [1, 3]]
    splits = read(save(tmp_path / "a.json", content))
    assert (splits.skeleton.limbs, splits.faults.errors) == (((0, 1), (0, 2)), [])
    assert repr(limb) in said(splits, "warning")


def test_sleaps_yaml(tmp_path):
    config = (
        "train: images\nkpt_shape: [4, 3]\nflip_idx: [0, 1, 2, 3]\n"
        "node_names: [nose, left_ear, right_ear, tail]\nskeleton: [[1, 2], [2, 3]]"
    )
    splits = read(yolo(tmp_path, config, ROW + " .4 .6 2 .6 .4 2"))
    assert splits.skeleton.names == ("nose", "left_ear", "right_ear", "tail")
    assert (splits.skeleton.flip_pairs, splits.skeleton.limbs) == (((1, 2),), ((1, 2), (2, 3)))
    assert not said(splits, "warning")


@pytest.mark.parametrize(
    "names",
    [
        "thumb_joint, thumb_tip",
        "index_base, middle_base",
        "left_eye, left_ear",
        "hip, lip",
        "left_paw_1, right_paw_2",
        "left_paw_1, left_paw_2",
        "left_eye, right_ear",
    ],
)
def test_no_mirroring_by_pairs_that_the_names_contradict(tmp_path, names):
    splits = read(yolo(tmp_path, f"{TWO}kpt_names: [{names}]\nflip_idx: [1, 0]"))
    assert splits.skeleton.flip_pairs == ()
    assert all(repr(name) in said(splits, "warning") for name in names.split(", "))


@pytest.mark.parametrize(
    "names",
    [
        "paw1, paw2",
        "LF_paw, RF_paw",
        "lwrist, rwrist",
        "leftear, rightear",
        "eye_a, eye_b",
        "oreille_gauche, oreille_droite",
        "linkes_Ohr, rechtes_Ohr",
        "左耳, 右耳",
    ],
)
def test_flip_idx_pairs_one_part_on_two_sides(tmp_path, names):
    path = yolo(tmp_path, "")
    path.write_text(f"{TWO}kpt_names: [{names}]\nflip_idx: [1, 0]", encoding="utf-8")
    assert read(path).skeleton.flip_pairs == ((0, 1),)


def test_visibility_as_a_confidence(tmp_path):
    splits = read(yolo(tmp_path, TWO, "0 .5 .5 .5 .5 .4 .4 0.93 .6 .6 0.08"))
    assert splits.parts["train"].pictures[0].visibility.tolist() == [[2, 0]]
    assert "confidence" in splits.said


@pytest.mark.parametrize(
    "missing", [[None, None, 0], [float("nan")] * 2 + [0], [-1] * 3, [0, 0, 2]]
)
def test_the_ways_to_write_an_unlabelled_point(tmp_path, missing):
    content = birds()
    content["annotations"][5]["keypoints"][:3] = missing
    found = read(save(tmp_path / "a.json", content)).parts["train"].pictures[5]
    assert found.visibility.tolist() == [[0, 2, 2]]
    assert np.isfinite(found.keypoints).all()


def test_a_padded_skeleton_is_named_with_the_other(tmp_path):
    rows = f"{ROW}\n1 .5 .5 .2 .2 .45 .45 2 0.0 0.0 0"
    splits = read(yolo(tmp_path, TWO + "names: {0: fish, 1: crab}", rows))
    assert re.search("'crab'.*'fish'", said(splits, "warning"))
    alike = read(yolo(tmp_path, TWO + "names: [fish, crab]", f"{rows}\n1{ROW[1:]}"))
    assert not said(alike, "warning")


@pytest.mark.parametrize("points", [[], [0] * 9])
def test_a_record_of_nothing_is_no_instance(tmp_path, points):
    content = birds()
    empty = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [0] * 4, "area": 0}
    content["annotations"].append(empty | {"keypoints": points})
    splits = read(save(tmp_path / "a.json", content))
    assert [len(p.boxes) for p in splits.parts["train"].pictures] == [1] * 6
    assert "annotation 7" in said(splits, "warning")
    assert "0.53" not in splits.said


def test_a_flat_yolo_box_is_widened(tmp_path):
    splits = read(yolo(tmp_path, TWO, "0 .5 .5 .5 0 .25 .5 2 .75 .5 2"))
    assert splits.parts["train"].pictures[0].boxes.tolist() == [[31.5, 39.5, 95.5, 55.5]]
    assert "a.txt:1: its box of 64x0" in said(splits, "warning")


@pytest.mark.parametrize("area", [float("inf"), float("nan"), "big"])
def test_an_area_must_be_a_finite_number(tmp_path, area):
    content = birds()
    content["annotations"][2]["area"] = area
    assert "annotation 102: its area" in said(read(save(tmp_path / "a.json", content)), "error")


def test_label_studios_coco_export_is_refused(tmp_path, cli):
    content = birds()
    content["categories"][0] |= {"name": "default", "supercategory": "default", "skeleton": []}
    result = cli("check", save(tmp_path / "result.json", content))
    assert result.code == 1
    assert re.search("error: .*Label Studio.*merges.*order.*Export as JSON", result.out)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda r: {"keypoints": triples(POINTS / 128)}, "not fractions"),
        (lambda r: {"bbox": [0.1, 0.2, 0.5, 0.5]}, "outside their boxes"),
        (
            lambda r: {
                "bbox": [60, 40, 120, 90],
                "keypoints": triples(POINTS + np.array([55, 25])),
            },
            "a width and a height",
        ),
    ],
)
def test_another_formats_coordinates_stop_training(tmp_path, change, words):
    content = each("annotations", lambda record: record | change(record))(birds())
    assert words in said(read(save(tmp_path / "a.json", content)), "error")


def test_two_names_never_lead_to_one_picture(tmp_path):
    picture(tmp_path / "0.png")
    path = save(tmp_path / "a.json", birds(["monday/0.png", "tuesday/0.png"]), pictures=None)
    assert "monday/0.png and tuesday/0.png" in said(read(path), "error")


@pytest.mark.parametrize(
    "call",
    [
        lambda: Skeleton.from_names([1, 2]),
        lambda: Skeleton.from_names(None),
        lambda: Skeleton.from_names("ab", sigmas=["0.1", "0.1"]),
        lambda: Skeleton.from_names("ab", sigmas=[0.1, float("inf")]),
        lambda: Skeleton.from_names("ab").index(0),
    ],
)
def test_a_skeleton_checks_its_arguments(call):
    with pytest.raises(FeatherposeError):
        call()


JUNK = st.recursive(
    st.sampled_from(
        [None, True, -1, 0, 2.5, 1e308, 10**400, float("nan"), "", "x", "\0", "y" * 999]
    ),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("id"), inner),
    max_leaves=5,
)


@given(st.data())
def test_any_value_anywhere_is_read_or_refused_clearly(tmp_path_factory, data):
    root, content = tmp_path_factory.mktemp("junk"), birds()
    content["categories"][0] |= {"skeleton": [[1, 2]], "sigmas": [0.1] * 3}
    config = {"train": "images", "val": "images", "kpt_shape": [2, 3], "path": ".", "names": ["a"]}
    config |= {"kpt_names": ["a", "b"], "flip_idx": [1, 0], "skeleton": [], "sigmas": [0.1] * 2}
    for record in data.draw(st.permutations([config, *(rows[0] for rows in content.values())]))[:2]:
        record[data.draw(st.sampled_from(sorted(record)))] = data.draw(JUNK)
    for path in (save(root / "a.json", content, pictures=None), yolo(root, json.dumps(config))):
        with suppress(FeatherposeError), open_dataset(path) as splits:
            for part in splits.parts.values():
                assert all(np.isfinite(p.keypoints).all() for p in part.pictures)
                assert all((p.areas[p.posed] > 0).all() for p in part.pictures)
