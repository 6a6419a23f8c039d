"""DeepLabCut, SLEAP, Label Studio, labelme and MPII, read as they lie on disk."""

import base64
import importlib.util
import json
import pickle
import socket
import zipfile

import cv2
import numpy as np
import pytest
from labelled import BIRD, POINTS, birds, picture, read, said, save

from featherpose import FeatherposeError
from featherpose.datasets.opening import open_dataset
from featherpose.media.images import read_image

TABLE = """scorer,me,me,me,me,me,me
bodyparts,snout,snout,leftear,leftear,rightear,rightear
coords,x,y,x,y,x,y
labeled-data/day/img1.png,34.5,20,10,60,58,60
labeled-data/day/img2.png,40.25,20,,,64,60
labeled-data/day/img3.png,,,,,,
"""
SEVERAL = """scorer,,,me,me,me,me,me,me,me,me,me,me
individuals,,,a,a,a,a,b,b,b,b,single,single
bodyparts,,,2,2,1,1,2,2,1,1,feeder,feeder
coords,,,x,y,x,y,x,y,x,y,x,y
labeled-data,day,img1.png,10,20,30,20,70,50,70,80,5,5
labeled-data,day,img2.png,,,,,72,50,72,80,5,5
"""


def project(root, table=TABLE, config="skeleton: [[snout, leftear]]"):
    for i in (1, 2, 3):
        picture(root / "labeled-data" / "day" / f"img{i}.png")
    (root / "config.yaml").write_text(f"scorer: me\nbodyparts: []\n{config}\n")
    path = root / "labeled-data" / "day" / "CollectedData_me.csv"
    path.write_bytes(table.encode())
    return path


def labels(path):
    pictures = read(path).parts["train"].pictures
    return [(p.path.name, p.keypoints.tolist(), p.visibility.tolist()) for p in pictures]


CLEAN = [
    ("img1.png", [[[34.5, 20], [10, 60], [58, 60]]], [[2, 2, 2]]),
    ("img2.png", [[[40.25, 20], [0, 0], [64, 60]]], [[2, 0, 2]]),
]


def test_a_deeplabcut_project_reads_from_its_folder_its_config_and_its_table(tmp_path):
    table = project(tmp_path)
    for path in (tmp_path, tmp_path / "config.yaml", table, table.parent):
        splits = read(path)
        assert labels(path) == CLEAN
        assert (splits.skeleton.limbs, splits.skeleton.flip_pairs) == (((0, 1),), ((1, 2),))
        assert "1 picture with no labelled point" in said(splits, "note")


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "sep=;\n" + TABLE.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
        "My mice\n\n" + TABLE.replace(",", "\t"),
        TABLE.replace("labeled-data/day/", "C:\\me\\labeled-data\\old name\\"),
        TABLE.replace(",,,64", ",0,0,64").replace(",,,,,,", ",-1" * 6),
        TABLE.replace(",,,64", ",NaN,NaN,64").replace("\n", ",\n"),
    ],
)
def test_a_table_that_was_saved_again_gives_the_same_labels(tmp_path, table):
    project(tmp_path, table)
    assert labels(tmp_path) == CLEAN


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("34.512.345,20", "csv:4: '34.512.345' is not a number"),
        ("34512345,20", "csv:4: 'snout' is at (3.45123e+07, 20), far outside"),
        ("34,5,20", "csv:4: has 8 cells"),
        (",20", "csv:4: 'snout' has only one of x and y"),
    ],
)
def test_numbers_that_a_spreadsheet_spoilt_are_named(tmp_path, cells, cause):
    project(tmp_path, TABLE.replace("34.5,20", cells))
    assert cause in said(read(tmp_path), "error")


def test_a_mark_that_may_separate_thousands_is_not_guessed(tmp_path):
    project(tmp_path, TABLE.replace("34.5", '"1,034"').replace("40.25", "40"))
    with pytest.raises(FeatherposeError, match=r"'1,034' may be a decimal"):
        read(tmp_path)


def test_copies_and_other_formats_in_a_project_are_passed_over(tmp_path):
    project(tmp_path)
    stale = tmp_path / "training-datasets" / "iteration-0" / "Unaugmented" / "CollectedData_me.csv"
    stale.parent.mkdir(parents=True)
    stale.write_text(TABLE.replace("34.5", "30"))
    (tmp_path / "converted.slp").touch()
    assert labels(tmp_path) == CLEAN
    assert "converted.slp: is of another format" in said(read(tmp_path), "note")
    assert not said(read(tmp_path), "error")


def test_several_animals_get_boxes_with_a_width_though_their_points_are_in_line(tmp_path):
    project(tmp_path, SEVERAL, "skeleton: [[1, 2]]")
    splits = read(tmp_path)
    first, second = splits.parts["train"].pictures
    assert (splits.skeleton.names, splits.skeleton.limbs) == (("2", "1"), ((1, 0),))
    assert first.boxes.tolist() == [[7, 17, 33, 23], [65.5, 45.5, 74.5, 84.5]]
    assert second.keypoints.tolist() == [[[72, 50], [72, 80]]]
    assert "feeder" in said(splits, "note")


@pytest.mark.filterwarnings("ignore:.*pickle")
@pytest.mark.parametrize(
    ("table", "form"), [(TABLE, "table"), (TABLE, "fixed"), (SEVERAL, "fixed")]
)
def test_hdf5_gives_what_the_csv_does_and_is_never_unpickled(tmp_path, monkeypatch, table, form):
    import pandas as pd

    path, several = project(tmp_path, table, ""), table == SEVERAL
    expected = labels(tmp_path)
    frame = pd.read_csv(path, header=[*range(3 + several)], index_col=[0, 1, 2] if several else 0)
    frame.to_hdf(path.with_suffix(".h5"), key="df_with_missing", format=form)
    path.unlink()
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert labels(tmp_path) == expected


def test_moved_pictures_are_told_with_the_paths_that_were_tried(tmp_path):
    folder = project(tmp_path).parent
    (folder / "img1.png").unlink()
    assert f"tried: {folder / 'img1.png'}" in said(read(tmp_path), "error")
    (folder / "img2.png").unlink()
    with pytest.raises(FeatherposeError, match=r"none of 2 pictures.*tried: .*img1\.png"):
        read(tmp_path)


def test_the_reaching_project(data):
    root = data / "exports" / "deeplabcut-reaching"
    splits = read(root)
    assert (len(splits.parts["train"]), len(splits.skeleton), len(splits.skeleton.limbs)) == (
        55,
        5,
        2,
    )
    assert not said(splits, "error") + said(splits, "warning")
    assert labels(next(root.rglob("*.h5"))) == labels(root)


def sleap_project(root, embed=False, video_name=None):
    """Frame i of the video is red by 40 i. Frames 1 and 4 have labels, and 2 only a prediction."""
    import sleap_io as sio

    writer = cv2.VideoWriter(str(root / "day.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    for i in range(6):
        writer.write(np.full((96, 128, 3), (200, 0, 40 * i), np.uint8))
    writer.release()
    skeleton, video = sio.Skeleton(list(BIRD), [BIRD[:2]]), sio.load_video(str(root / "day.avi"))
    hidden = np.where([[1], [0], [1]], POINTS, np.nan)
    guess = sio.PredictedInstance.from_numpy(POINTS + 9, skeleton, score=0.9)
    instances = {
        1: [sio.Instance.from_numpy(POINTS, skeleton)],
        2: [guess],
        4: [sio.Instance.from_numpy(hidden, skeleton)],
    }
    if video_name:
        video = sio.Video(video_name, open_backend=False)
    frames = [sio.LabeledFrame(video, i, each) for i, each in instances.items()]
    sio.save_slp(sio.Labels(frames), str(root / "labels.slp"), embed=embed, verbose=False)
    return root / "labels.slp"


@pytest.mark.parametrize(
    ("embed", "video_name"), [(True, None), (False, None), (False, "D:\\lab\\Day.avi")]
)
def test_sleap_labels_lie_on_their_own_frames(tmp_path, embed, video_name):
    sleap_project(tmp_path, embed, video_name)
    if embed:
        (tmp_path / "day.avi").unlink()
    with open_dataset(tmp_path) as splits:
        first, second = splits.parts["train"].pictures
        colours = [read_image(each.path)[40, 60] for each in (first, second)]
    np.testing.assert_allclose(colours, [(40, 0, 200), (160, 0, 200)], atol=6)
    assert first.keypoints.tolist() == [POINTS.tolist()]
    assert second.visibility.tolist() == [[2, 0, 2]]
    assert splits.skeleton.limbs == ((0, 1),)
    assert "1 predicted instance" in said(splits, "note")
    assert not first.path.exists()


def test_a_sleap_video_that_is_named_by_a_url_is_sought_only_on_the_disk(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/gone.mp4"
        with pytest.raises(FeatherposeError, match=r"gone\.mp4 is not there.*tried"):
            read(sleap_project(tmp_path, video_name=url))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_missing_extra_gets_the_install_line(tmp_path, monkeypatch):
    (tmp_path / "a.slp").touch()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(FeatherposeError, match=r'pip install "\.\[labels\]"'):
        read(tmp_path)


def region(kind, name, x, y, **more):
    value = {"x": (x + 0.5) / 1.28, "y": (y + 0.5) / 0.96, f"{kind}labels": [name]}
    value |= {"width": 50, "height": 75}
    about = {"type": f"{kind}labels", "original_width": 128, "original_height": 96}
    return about | {"value": value} | more


def task(regions, image="/data/upload/3/0a1b2c3d-my%20bird.png", **more):
    return {"data": {"image": image}, "annotations": [{"result": regions} | more]}


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("tie", ["parent", "relation", "position"])
def test_label_studio_keeps_animals_apart_and_points_by_name(tmp_path, tie):
    picture(tmp_path / "images" / "my bird.png")
    regions = []
    for box, shift, order in (("a", 0, (0, 1, 2)), ("b", 64, (2, 0, 1))):
        regions.append(region("rectangle", "bird", shift, 10, id=box))
        for k in order:
            parent = {"parentID": box} if tie == "parent" else {}
            x, y = POINTS[k]
            regions.append(region("keypoint", BIRD[k], x + shift, y, id=f"{box}{k}", **parent))
            if tie == "relation":
                regions.append({"type": "relation", "from_id": box, "to_id": f"{box}{k}"})
    guessed = {"data": {"image": "b.png"}, "annotations": [], "predictions": [{"result": regions}]}
    saved(tmp_path / "export.json", [task(regions), task([], "c.png", was_cancelled=True), guessed])
    splits = read(tmp_path)
    [found] = splits.parts["train"].pictures
    np.testing.assert_allclose(found.keypoints, [POINTS, POINTS + np.array([64, 0])])
    np.testing.assert_allclose(found.boxes, [(0, 10, 64, 82), (64, 10, 128, 82)], atol=1e-9)
    assert "2 tasks that nobody has annotated" in said(splits, "note")


def test_an_upload_is_found_though_its_name_lost_its_spaces_and_marks(tmp_path):
    picture(tmp_path / "images" / "day 1 (2).png")
    tasks = [task([region("keypoint", "beak", 9, 9)], "/data/upload/3/0a1b2c3d-day_1_2.png")]
    [found] = read(saved(tmp_path / "export.json", tasks)).parts["train"].pictures
    assert found.path.name == "day 1 (2).png"


def test_cvats_name_for_one_round_hides_no_other(tmp_path):
    save(tmp_path / "first" / "renamed.json", birds(["a.png"]))
    save(tmp_path / "second" / "person_keypoints_default.json", birds(["b.png"]))
    assert len(read(tmp_path).parts["train"]) == 2


def test_points_of_two_animals_with_nothing_to_tell_them_apart_are_refused(tmp_path):
    regions = [region("keypoint", "beak", x, 20) for x in (10, 90)]
    with pytest.raises(FeatherposeError, match="not clear whose 'beak'"):
        read(saved(tmp_path / "export.json", [task(regions)]))


def test_rounds_of_labelling_make_one_dataset(tmp_path):
    for name, points in (("first", ["beak"]), ("second", ["tail", "Beak"])):
        picture(tmp_path / name / "images" / "a.png")
        regions = [region("keypoint", point, 30, 20 + 30 * i) for i, point in enumerate(points)]
        saved(tmp_path / name / "export.json", [task(regions, "/data/local-files/?d=images/a.png")])
    splits = read(tmp_path)
    pictures = splits.parts["train"].pictures
    assert splits.skeleton.names == ("beak", "tail")
    assert [p.visibility.tolist() for p in pictures] == [[[2, 0]], [[2, 2]]]
    assert [p.id for p in pictures] == ["first/images/a.png", "second/images/a.png"]


def test_labelme_groups_its_points_and_may_hold_its_picture(tmp_path):
    shapes = [
        {"label": name, "points": [[x + 60 * id, y]], "group_id": id, "shape_type": "point"}
        for id in (0, 1)
        for name, (x, y) in zip(BIRD, POINTS.tolist(), strict=True)
    ]
    box = {"label": "bird", "points": [[62, 70], [5, 15]], "group_id": 0, "shape_type": "rectangle"}
    picture(tmp_path / "test 1.png")
    copy = base64.b64encode((tmp_path / "test 1.png").read_bytes()).decode()
    saved(tmp_path / "test 1.json", {"shapes": [*shapes, box], "imagePath": "..\\test 1.png"})
    saved(tmp_path / "test 2.json", {"shapes": [], "imagePath": "gone.png", "imageData": copy})
    splits = read(tmp_path)
    birds, empty = splits.parts["train"].pictures
    np.testing.assert_array_equal(birds.keypoints, [POINTS, POINTS + np.array([60, 0])])
    assert birds.boxes[0].tolist() == [5, 15, 62, 70]
    assert (len(empty.boxes), empty.size, said(splits, "error")) == (0, (128, 96), "")


def test_labelme_files_keep_their_pictures_through_renumbering_and_take_ungrouped_boxes(tmp_path):
    shapes = [
        {"label": name, "points": [point], "group_id": 4, "shape_type": "point"}
        for name, point in zip(BIRD, POINTS.tolist(), strict=True)
    ]
    shapes += [{"label": "bird", "points": [[5, 15], [62, 70]], "shape_type": "rectangle"}]
    for number in (1, 2):
        picture(tmp_path / f"{number}.png")
    saved(tmp_path / "2.json", {"shapes": shapes, "imagePath": "1.png"})
    splits = read(tmp_path)
    [found] = splits.parts["train"].pictures
    assert (found.path.name, found.boxes.tolist()) == ("2.png", [[5, 15, 62, 70]])
    assert "names 1.png" in said(splits, "warning")


def test_mpii_counts_from_one_and_names_its_joints(tmp_path):
    def person(image, x):
        joints = [[-1, -1]] + [[x + k, 11 + 4 * k] for k in range(1, 16)]
        return {"image": image, "joints": joints, "joints_vis": [0] + [1] * 15}

    train, val = [person("a.jpg", 11), person("a.jpg", 61)], [person("b.jpg", 11)]
    for name, records in (("train", train), ("valid", val), ("trainval", train + val)):
        saved(tmp_path / "annot" / f"{name}.json", records)
    for name in "ab":
        picture(tmp_path / "images" / f"{name}.jpg")
    splits = read(tmp_path)
    [two] = splits.parts["train"].pictures
    assert two.keypoints[:, splits.skeleton.index("head_top")].tolist() == [[19, 46], [69, 46]]
    assert two.visibility[:, splits.skeleton.index("right_ankle")].tolist() == [0, 0]
    assert (len(splits.parts["val"]), len(splits.skeleton.flip_pairs)) == (1, 6)


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("annotations.xml", "<annotations/>", "CVAT.*COCO Keypoints"),
        ("mpii.mat", "", "MATLAB.*JSON"),
        ("min.json", '[{"image": "a.png", "annotation_id": 1}]', "JSON-MIN.*Export as JSON"),
        ("config.yaml", "scorer: me\nbodyparts: [a]", "DeepLabCut project has no labels yet"),
        ("labels.slp", "no HDF5", "not a SLEAP file"),
        ("CollectedData_me.h5", "no HDF5", "not a DeepLabCut table"),
    ],
)
def test_what_we_do_not_read_is_named(tmp_path, name, content, advice):
    (tmp_path / name).write_text(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(FeatherposeError, match=advice):
            read(path)


def test_deeplabcuts_predictions_are_not_labels(tmp_path):
    (tmp_path / "out.csv").write_text(
        "scorer,a,a,a\nbodyparts,b,b,b\ncoords,x,y,likelihood\n0,1,2,1"
    )
    with pytest.raises(FeatherposeError, match="predictions"):
        read(tmp_path / "out.csv")


def test_a_zipped_project_reads(tmp_path):
    project(tmp_path / "mice")
    with zipfile.ZipFile(tmp_path / "mice.zip", "w") as archive:
        for file in (tmp_path / "mice").rglob("*"):
            archive.write(file, file.relative_to(tmp_path))
    assert labels(tmp_path / "mice.zip") == CLEAN
