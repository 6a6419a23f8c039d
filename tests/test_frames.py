import json
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import figures
from labelled import read, said
from PIL import Image

from featherpose import COCO, FeatherposeError
from featherpose.datasets.clips import find_clips
from featherpose.jobs.frames import choose_frames
from featherpose.media.images import read_image


def clip(path, places):
    """A stack in which a square lies at each place. The first pixel holds the frame's index."""
    frames = np.zeros((len(places), 120, 160), np.uint8)
    for i, x in enumerate(places):
        frames[i, 40:70, x : x + 30], frames[i, 0, 0], frames[i, -5:, -5:] = 255, i, 2 * i
    path.parent.mkdir(exist_ok=True)
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest)
    return path


def chosen(out):
    return {path.name: read_image(path)[..., 0] for path in sorted(Path(out).glob("images/*"))}


class Unsure:
    """A model that is least sure of frames 2 and 9."""

    path, skeleton = Path("run/model.json"), COCO

    def __call__(self, image):
        poses = figures((40, 10), (110, 10), score=0.4 if image[0, 0, 0] in (2, 9) else 0.9)
        poses.keypoint_scores[:, 3] = 0.1
        return poses


def test_rare_views_are_chosen_beside_the_common_one(tmp_path, cli):
    source = clip(tmp_path / "day.tif", [10] * 40 + [60] * 2 + [10] * 40 + [120])
    assert cli("frames", source, "--count", 3, "--out", "out").code == 0
    frames = chosen("out")
    assert sorted(frame[50].argmax() for frame in frames.values()) == [10, 60, 120]
    assert all(name == f"day_frame{frame[0, 0]:06}.png" for name, frame in frames.items())
    again = cli("frames", source, "--out", "out")
    assert (again.code, chosen("out").keys()) == (1, frames.keys())


def test_clips_of_one_name_share_the_count_and_a_bad_one_spoils_no_other(tmp_path, cli):
    long, short = clip(tmp_path / "a/v.tif", range(0, 120, 6)), clip(tmp_path / "b/v.tif", [0, 90])
    (tmp_path / "bad.mp4").write_text("no video")
    result = cli("frames", long, "bad.mp4", short, "--count", 9, "--out", "out")
    assert (result.code, result.err.count("bad.mp4")) == (1, 1)
    assert sorted(name.split("_")[0] for name in chosen("out")) == ["v"] * 7 + ["v-2"] * 2
    assert "only 2 frames" in cli("frames", short, "--count", 9, "--out", "few").err


@pytest.fixture
def guessed(tmp_path):
    choose_frames(
        [clip(tmp_path / "day 1.tif", [10] * 6 + [90] * 6)], 2, tmp_path / "out", Unsure()
    )
    return tmp_path / "out"


def test_a_model_prefers_the_frames_that_it_is_least_sure_of(guessed):
    assert list(chosen(guessed)) == ["day 1_frame000002.png", "day 1_frame000009.png"]


def test_rounds_of_one_clips_frames_are_one_clip_for_validation():
    paths = [Path(f"round{i % 2}/images/day_frame{i:06}.png") for i in range(20)]
    assert find_clips(paths) == [list(range(20))]


def test_guesses_are_not_labels(guessed):
    for path in (guessed, *guessed.glob("*model-labelled*")):
        with pytest.raises(FeatherposeError, match="are not labels"):
            read(path)


def test_guesses_that_somebody_has_accepted_read_back_from_both_tools(guessed, tmp_path):
    tasks = json.loads((guessed / "label-studio-model-labelled.json").read_text())
    controls = ElementTree.parse(guessed / "label-studio.xml").getroot()
    known = {(each.get("name"), label.get("value")) for each in controls for label in each}
    for region in tasks[0]["predictions"][0]["result"]:
        assert (region["from_name"], *region["value"][region["type"]]) in known
    (guessed / "export.json").write_text(
        json.dumps([task | {"annotations": task["predictions"]} for task in tasks])
    )
    with zipfile.ZipFile(guessed / "cvat-model-labelled.zip") as archive:
        archive.extractall(tmp_path / "cvat")
    [path] = (tmp_path / "cvat").glob("annotations/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"info": {}}))
    poses = figures((40, 10), (110, 10))
    for splits in (read(guessed), read(tmp_path / "cvat")):
        assert not said(splits, "error")
        picture, _ = splits.parts["train"].matched_to(COCO).pictures
        seen = picture.visibility > 0
        assert np.flatnonzero(~seen[0]).tolist() == [3]
        np.testing.assert_allclose(picture.keypoints[seen], poses.keypoints[seen], atol=0.01)
        np.testing.assert_allclose(picture.boxes, poses.boxes, atol=0.01)


def test_a_second_round_passes_over_the_frames_that_are_labelled(tmp_path):
    source, rounds = clip(tmp_path / "day [1].tif", range(0, 120, 10)), tmp_path / "labels"
    for name in ("first", "again"):
        choose_frames([source], 6, rounds / name, None)
    assert chosen(rounds / "first").keys() == chosen(rounds / "again").keys()
    (rounds / "first" / "export.json").write_text("[]")
    choose_frames([source], 6, rounds / "second", None)
    assert len(chosen(rounds / "first") | chosen(rounds / "second")) == 12
