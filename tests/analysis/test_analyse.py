"""The command, its files and its page."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import program
from motion import FEET, figure, pulses, squats, store, walk

import featherpose
from featherpose import FeatherposeError, Skeleton
from featherpose.analysis import tracks
from featherpose.formats import angles
from featherpose.media.video_writer import VideoWriter

TIMES = np.arange(240) / 30
SQUATS = squats(TIMES, [0.5, 3, 5.5])
NOBODY = SQUATS * np.nan


def write_clip(path, images):
    video = VideoWriter(path, images[0].shape[1::-1], 30)
    for index, image in enumerate(images):
        video.write(image, index / 30)
    video.close()


@pytest.fixture
def two(tmp_path):
    """Somebody who stands in the background, and the subject."""
    return store(tmp_path / "two.jsonl", TIMES, figure(TIMES) * 0.7, SQUATS)


def test_the_main_subject_comes_first_and_others_can_be_named(cli, two):
    summary = json.loads(cli("analyse", two, "--json", "--height", 1.8).out)
    assert [(p["id"], p["repetitions"], p["unit"]) for p in summary["people"]] == [
        (2, 3, "m"),
        (1, 0, "px"),
    ]
    assert summary == json.loads((two.parent / "featherpose-out/two.analysis.json").read_text())
    assert summary["people"] == featherpose.analyse(two, height=1.8)["people"]
    assert [p["id"] for p in featherpose.analyse(two, person=1)["people"]] == [1]
    table = pd.read_csv("featherpose-out/two.analysis.csv").set_index(["id", "frame"])
    assert table.nose_y_px[1, 0] == pytest.approx(0.7 * SQUATS[0, 0, 1], abs=0.1)
    assert table.nose_y_px[2, 0] == pytest.approx(SQUATS[0, 0, 1], abs=0.1)
    assert table.nose_y_m[2, 0] == pytest.approx(SQUATS[0, 0, 1] * 1.8 / 400, rel=0.01)
    assert table.nose_y_m[1].isna().all()
    assert len(pd.read_csv("featherpose-out/two.repetitions.csv")) == 3


def test_a_part_keeps_the_whole_clips_times(two):
    summary = featherpose.analyse(two, start=2.9, end=7.9)
    assert (summary["start"], summary["frames"]) == (2.9, 150)
    times = [each["time"] for each in summary["people"][0]["repetition_list"]]
    assert times == pytest.approx([4.5, 7], abs=0.05)


def test_a_second_run_overwrites_nothing(cli, two):
    cli("analyse", two, "--out", "out")
    first = {path: path.read_bytes() for path in (two.parent / "out").iterdir()}
    assert "two-2.report.html" in cli("analyse", two, "--out", "out", "--person", 1).err
    assert {path: path.read_bytes() for path in first} == first


def test_tracks_that_went_to_disk_give_the_same(two, monkeypatch):
    whole = featherpose.analyse(two)
    monkeypatch.setattr(tracks, "_MOST_BUFFERED", 70)
    assert featherpose.analyse(two) == whole


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"person": 7}, "Unknown person 7. Choose from: 1, 2"),
        ({"person": "2"}, "person must be"),
        ({"height": 180}, "in metres"),
        ({"height": 0}, "in metres"),
        ({"height": "tall"}, "height must be"),
        ({"start": 50}, "ends at 7.97 s"),
        ({"start": 3, "end": 2}, "after start"),
        ({"fps": 60}, "already timed"),
        ({"out": 3}, "out must be a path"),
    ],
)
def test_bad_options_are_named(two, options, message):
    with pytest.raises(FeatherposeError, match=message):
        featherpose.analyse(two, **options)


def test_what_is_not_a_clip_is_refused(cli):
    cli("predict", "--sample")
    assert "one picture" in cli("analyse", "featherpose-out/sample.json").err
    assert "Give a clip" in cli("analyse", featherpose.SAMPLE).err
    assert "No such file" in cli("analyse", "missing.mp4").err


def test_damaged_results_are_analysed_as_far_as_they_go(cli, two):
    lines = two.read_text().splitlines()
    two.write_text("\n".join([*lines[:170], "{", *lines[170:]]))
    run = cli("analyse", two)
    assert (run.code, "two.jsonl:171" in run.err) == (1, True)
    assert len(pd.read_csv("featherpose-out/two.repetitions.csv")) == 2


def test_the_markers_and_the_angles_have_opensims_layout(tmp_path):
    points = SQUATS.copy()
    points[100:130] = np.nan
    results = store(tmp_path / "a.jsonl", TIMES, points, skeleton=FEET)
    featherpose.analyse(results, tmp_path, height=2.0)
    trc, mot = (tmp_path / f"a.person-1.{suffix}" for suffix in ("trc", "mot"))
    kind, keys, values, names, axes, gap = (x.split("\t") for x in trc.read_text().split("\n")[:6])
    about = dict(zip(keys, values, strict=True))
    assert (kind[:3], axes[:5]) == (["PathFileType", "4", "(X/Y/Z)"], ["", "", "X1", "Y1", "Z1"])
    assert (about["NumFrames"], about["NumMarkers"], about["Units"], gap) == (
        "240",
        "21",
        "m",
        [""],
    )
    table = np.loadtxt(trc, skiprows=6)
    markers = {name: table[:, i : i + 3] for i, name in enumerate(names)}
    assert table.shape == (240, 2 + 3 * 21)
    np.testing.assert_allclose(
        (markers["left_hip"] - markers["left_ankle"])[0], [0, 0.982, 0], atol=0.01
    )
    assert np.isnan(markers["left_big_toe"][110, 0])
    angles = pd.read_csv(mot, sep="\t", skiprows=6)
    header = ["version=1", "nRows=240", f"nColumns={angles.shape[1]}", "inDegrees=yes", "endheader"]
    assert mot.read_text().splitlines()[1:6] == header
    truth = np.where(np.isnan(points[:, 0, 0]), np.nan, 110 * pulses(TIMES, [0.5, 3, 5.5]))
    np.testing.assert_allclose(angles["knee_angle_l"], truth, atol=2)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    path = program("chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def report(browser):
    """Opens a summary's page. It must raise no error, and ask for no file but its own."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda x: x.url.startswith(("blob:", "file:")) or problems.append(x.url))

    def open_page(summary):
        page.goto(f"file://{summary['files'][0]}")
        return page

    yield open_page
    page.close()
    assert not problems


def test_the_page_plays_the_clip_and_its_plots_follow(report, tmp_path):
    write_clip(tmp_path / "grey.mp4", [np.full((600, 800, 3), 2 * i, np.uint8) for i in range(120)])
    results = store(
        tmp_path / "a.jsonl", TIMES[:120], walk(TIMES, x=0), source=str(tmp_path / "grey.mp4")
    )
    page = report(featherpose.analyse(results, tmp_path, start=1))
    assert "steps a minute" in page.inner_text("#figures")
    assert page.locator("#cycles canvas").count() == 5
    canvases = "[$('overlay'), plots[0].canvas].map(canvas => canvas.toDataURL())"
    before = page.evaluate(canvases)
    page.click("#plots canvas >> nth=0")
    time = float(page.inner_text("#time").split()[0])
    assert time == pytest.approx(2.45, abs=0.2)
    assert all(map(str.__ne__, before, page.evaluate(canvases)))
    page.wait_for_function("() => hasClip && !video.seeking && video.readyState > 1")
    grey = page.evaluate("""() => {
        const pen = element('canvas').getContext('2d');
        pen.drawImage(video, 0, 0);
        return pen.getImageData(9, 9, 1, 1).data[0];
    }""")
    assert grey == pytest.approx(60 * time, abs=6)
    page.click("#play")
    page.wait_for_function(f"() => +$('seek').value > {time + 0.2}")


def test_names_stay_text(report, tmp_path):
    names = ["</script><b id=x>", "=cmd()\t@@"]
    results = store(
        tmp_path / "<i>魚.jsonl", TIMES, walk(TIMES), skeleton=Skeleton.from_names(names)
    )
    page = report(featherpose.analyse(results, tmp_path))
    assert page.inner_text("h1") == "<i>魚.jsonl"
    assert names[0] in page.inner_text("#points")
    assert page.locator("#x, i").count() == 0
    assert "skeleton alone" in page.inner_text("#notes")
    assert not any(x.startswith("=") for x in pd.read_csv(tmp_path / "<i>魚.analysis.csv").columns)


def test_nobody_is_said(report, tmp_path):
    summary = featherpose.analyse(store(tmp_path / "a.jsonl", TIMES, NOBODY), tmp_path)
    assert summary["people"] == []
    assert "Nobody was found" in report(summary).inner_text("#notes")


def test_a_clip_goes_to_a_report(cli, walker, tmp_path):
    write_clip(tmp_path / "a.mp4", [np.roll(walker, i, 1) for i in range(30)])
    run = cli("analyse", "a.mp4", "--start", 0.2, "--json")
    [person] = json.loads(run.out)["people"]
    assert (person["start"], person["repetitions"], person["gait"]) == (0.2, 0, None)
    assert "skeleton alone" not in run.err


def test_results_that_were_retimed_find_their_clip(cli, walker, tmp_path):
    write_clip(tmp_path / "a.mp4", [walker] * 8)
    cli("predict", "a.mp4", "--fps", 3, "--no-draw")
    summary = featherpose.analyse("featherpose-out/a.jsonl", "out", start=0.5)
    assert (summary["clock"], summary["frames"], summary["notes"]) == ("fps", 6, [])


def test_real_push_ups_are_counted_with_a_bent_elbow_at_the_bottom(data):
    [person] = featherpose.analyse(data / "videos/push-ups.mp4")["people"]
    assert person["repetitions"] == 4
    for repetition in person["repetition_list"]:
        elbows = (repetition["angles"][f"{side}_elbow_flexion"] for side in ("left", "right"))
        bent = [degrees for degrees in elbows if degrees is not None]
        assert 80 < min(bent) <= max(bent) < 140


def test_real_squats_are_counted_across_two_fades(data):
    summary = featherpose.analyse(data / "videos/squats.mp4")
    assert (summary["ids"], summary["people"][0]["repetitions"]) == ([1], 13)


@pytest.mark.filterwarnings("error")
def test_angle_plots_take_a_name_in_any_script(tmp_path):
    results = store(tmp_path / "a.jsonl", TIMES[:5], SQUATS, source="深蹲.mp4")
    angles.write_plots(tmp_path / "plots", featherpose.read_results(results))
    assert (tmp_path / "plots/person-1.png").exists()


def test_a_report_shows_no_other_clip_of_the_same_name(cli, photo):
    write_clip(Path("a.mp4"), [photo] * 3)
    cli("predict", "a.mp4", "--no-draw", "--out", "out")
    assert "skeleton alone" not in cli("analyse", "out/a.jsonl").err
    write_clip(Path("a.mp4"), [photo // 2] * 3)
    assert "skeleton alone" in cli("analyse", "out/a.jsonl").err
    assert "already found" in cli("analyse", "out/a.jsonl", "--model", "accurate").err
