import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import figures
from labelled import picture

from featherpose import COCO, FeatherposeError, Frame, Skeleton, read_results
from featherpose.formats import angles, coco, deeplabcut, openpose, sleap, table, yolo
from featherpose.formats.results import Results, frame_line


def saved(path, frames):
    results = Results(path, "clip.mp4", (320, 240), frames[0].poses.skeleton, "job")
    path.write_text(json.dumps(results.opening()) + "\n" + "".join(map(frame_line, frames)))
    return read_results(path)


@pytest.fixture
def clip(tmp_path):
    """Frame 1 has nobody and frame 3 was lost. Person 9's left ankle is doubtful."""
    people = {
        0: figures((50, 20), ids=[9]),
        1: figures(ids=[]),
        2: figures((200, 30), (60, 20), ids=[400, 9]),
        4: figures((210, 30), ids=[400]),
    }
    people[0].keypoint_scores[0, 15] = 0.05
    frames = [
        Frame(i, i / 10, None, p, replace(p, keypoints=p.keypoints + 1)) for i, p in people.items()
    ]
    return saved(tmp_path / "clip.jsonl", frames)


def test_results_read_back(clip):
    frames = list(clip)
    assert [(f.index, f.time, f.poses.ids.tolist()) for f in frames] == [
        (0, 0, [9]),
        (1, 0.1, []),
        (2, 0.2, [400, 9]),
        (4, 0.4, [400]),
    ]
    assert frames[2].poses.point("nose").tolist() == [[200, 38], [60, 28]]
    assert frames[2].raw.point("nose").tolist() == [[201, 39], [61, 29]]


def test_a_cut_off_last_line_is_left_out_but_damage_within_is_named(clip):
    content = clip.path.read_bytes()
    clip.path.write_bytes(content[:-50])
    assert len(list(clip)) == 3
    clip.path.write_bytes(content.replace(b'"index": 2', b'"index" 2'))
    with pytest.raises(FeatherposeError, match=r"clip\.jsonl:4"):
        list(clip)
    clip.path.write_bytes(content.replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(FeatherposeError, match="Upgrade"):
        read_results(clip.path)


def test_the_tidy_table_has_a_row_for_every_frame(clip, tmp_path):
    table.write(tmp_path / "t.csv", clip)
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows[1] == ["0", "0.0", "9", "nose", "50.0", "28.0", "51.0", "29.0", "0.9"]
    assert rows[18] == ["1", "0.1", *[""] * 7]


@pytest.mark.parametrize("write", [table.write, deeplabcut.write])
def test_names_stay_text_in_a_spreadsheet(tmp_path, write):
    poses = replace(
        figures((0, 0), ids=[1]), skeleton=Skeleton.from_names(["=1+1", *COCO.names[1:]])
    )
    write(tmp_path / "t.csv", saved(tmp_path / "c.jsonl", [Frame(0, 0, None, poses, poses)]))
    cells = [
        cell for row in csv.reader((tmp_path / "t.csv").read_text().splitlines()) for cell in row
    ]
    assert "'=1+1" in cells
    assert "=1+1" not in cells


def test_movement_opens_our_deeplabcut_csv(clip, tmp_path):
    from movement.io import load_poses

    deeplabcut.write(tmp_path / "dlc.csv", clip)
    position = load_poses.from_dlc_file(tmp_path / "dlc.csv", fps=10).position
    position = position.rename({d: d.rstrip("s") for d in position.dims if d.endswith("s")})
    nose = position.sel(keypoint="nose", individual="id_400", space="x").values
    np.testing.assert_array_equal(nose, [np.nan, np.nan, 200, np.nan, 210])


def test_sleap_io_and_movement_open_our_sleap_file(clip, tmp_path):
    import sleap_io
    from movement.io import load_poses

    sleap.write(tmp_path / "clip.slp", clip)
    labels = sleap_io.load_slp(str(tmp_path / "clip.slp"), open_videos=False)
    assert labels.skeleton.node_names == list(COCO.names)
    assert (len(labels.skeleton.edges), len(labels.skeleton.symmetries)) == (16, 8)
    assert [len(frame.predicted_instances) for frame in labels] == [1, 0, 2, 1]
    assert np.isnan(labels[0][0].numpy()[15]).all()
    position = load_poses.from_sleap_file(tmp_path / "clip.slp", fps=10).position
    position = position.rename({d: d.rstrip("s") for d in position.dims if d.endswith("s")})
    nose = position.sel(keypoint="nose", individual="id_400", space="x").values
    np.testing.assert_array_equal(nose, [np.nan, np.nan, 200, np.nan, 210])


def test_the_sleap_file_of_a_folder_of_frames_opens(clip, tmp_path):
    import sleap_io

    for i in range(5):
        picture(tmp_path / "frames" / f"{i}.png")
    sleap.write(tmp_path / "clip.slp", replace(clip, source=str(tmp_path / "frames")))
    assert sleap_io.load_slp(str(tmp_path / "clip.slp")).video.shape[:3] == (5, 96, 128)


def test_pycocotools_opens_our_results(clip, tmp_path):
    from pycocotools.coco import COCO as Truth

    coco.write(tmp_path / "r.json", clip)
    assert "bbox" not in (tmp_path / "r.json").read_text()
    truth = Truth()
    truth.dataset = {"info": {}, "images": [{"id": i} for i in range(5)], "categories": [{"id": 1}]}
    truth.createIndex()
    records = truth.loadRes(str(tmp_path / "r.json")).imgToAnns[2]
    assert [record["keypoints"][:3] for record in records] == [[200, 38, 0.9], [60, 28, 0.9]]


def test_openpose_order_is_that_of_its_docs(clip, tmp_path):
    # OpenPose's doc/02_output.md, "Keypoint Ordering in C++/Python"
    documented = (
        "Nose Neck RShoulder RElbow RWrist LShoulder LElbow LWrist MidHip RHip RKnee RAnkle LHip "
        "LKnee LAnkle REye LEye REar LEar LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel"
    )
    assert Skeleton.from_names(documented.split()).find(openpose.BODY_25) == list(range(25))
    openpose.write(tmp_path / "clip_json", clip)
    files = sorted((tmp_path / "clip_json").iterdir())
    assert files[3].name == "clip_000000000004_keypoints.json"
    assert json.loads(files[1].read_text())["people"] == []
    body = np.reshape(json.loads(files[0].read_text())["people"][0]["pose_keypoints_2d"], (25, 3))
    assert body[[1, 2, 8]].tolist() == [[50, 40, 0.9], [39, 40, 0.9], [50, 72, 0.9]]
    assert not body[[14, *range(19, 25)]].any()


def test_yolo_labels_mark_doubtful_points_unlabelled(clip, tmp_path):
    yolo.write(tmp_path / "clip.yolo", clip)
    row = np.loadtxt(tmp_path / "clip.yolo" / "clip_000000.txt")
    np.testing.assert_allclose(
        row[:8],
        [0, 50.5 / 320, 70.5 / 240, 40 / 320, 100 / 240, 50.5 / 320, 28.5 / 240, 2],
        atol=1e-6,
    )
    assert row[5:].reshape(17, 3)[15].tolist() == [0, 0, 0]
    assert (tmp_path / "clip.yolo" / "clip_000001.txt").read_text() == ""


def test_angles_are_tabled_and_plotted_for_each_person(clip, tmp_path):
    angles.write(tmp_path / "a.csv", clip)
    first = next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert (first["id"], first["left_knee"], first["right_knee"]) == ("9", "", "177.5")
    angles.write_plots(tmp_path / "plots", clip)
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {
        "person-9.png",
        "person-400.png",
    }


def test_openpose_keeps_each_person_in_one_place_of_the_list(clip, tmp_path):
    def places(folder, **options):
        openpose.write(tmp_path / folder, clip, **options)
        frames = (json.loads(file.read_text()) for file in sorted((tmp_path / folder).iterdir()))
        return [[(*p["person_id"], p["pose_keypoints_2d"][0]) for p in f["people"]] for f in frames]

    assert places("a_json") == [[(9, 50)], [], [(9, 60), (400, 200)], [(9, 0), (400, 210)]]
    assert places("b_json", people=[400]) == [[], [], [(400, 200)], [(400, 210)]]


def test_deeplabcut_holds_the_tracks_seen_longest_or_those_chosen(tmp_path, capfd):
    people = (figures((0, 0), (90, 0), ids=[i, 999]) for i in range(200))
    clip = saved(tmp_path / "c.jsonl", [Frame(i, i, None, p, p) for i, p in enumerate(people)])

    def individuals(**options):
        deeplabcut.write(tmp_path / "dlc.csv", clip, **options)
        return set((tmp_path / "dlc.csv").read_text().splitlines()[1].split(",")[1:])

    assert len(held := individuals()) == 50
    assert "id_999" in held
    assert "--person" in capfd.readouterr().err
    assert individuals(people=[150, 7, 5000]) == {"id_7", "id_150"}
    assert "no id 5000" in capfd.readouterr().err
