import csv
import datetime
import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from disk import file_size_limit
from helpers import COMMAND
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import featherpose
from featherpose import SAMPLE, FeatherposeError, read_results
from featherpose.files import owning, require_empty
from featherpose.jobs import workers
from featherpose.jobs.outputs import Item


def put(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE, name)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_picture_gives_a_drawing_and_versioned_json(cli, model, photo):
    put("fotó 写真.JPG")
    assert cli("predict", "fotó 写真.JPG", "--out", "out").code == 0
    assert json.loads(Path("out/fotó 写真.json").read_text())["version"] == 1
    [frame] = read_results("out/fotó 写真.json")
    np.testing.assert_allclose(frame.poses.keypoints, model(photo).keypoints, atol=0.01)
    assert np.abs(np.asarray(Image.open("out/fotó 写真.jpg"), int) - photo).max() > 100


def test_every_input_has_its_own_output(cli):
    put("in/a/1.jpg", "in/b/1.jpg", "in/a/1.png", "c/1.jpg", "d/1.jpg", "d/1_keypoints.jpg")
    singles = ["c/1.jpg", "d/1.jpg", "d/1_keypoints.jpg"]
    assert cli("predict", "in", *singles, "--out", "out", "--format", "openpose").code == 0
    assert len(contents("out")) == 6 * 3


def test_bad_files_are_named_and_the_rest_is_done(cli):
    put("in/1.jpg", "in/3.jpg")
    Path("in/2.jpg").write_bytes(SAMPLE.read_bytes()[:5000])
    Path("in/[bold].png").touch()
    Path("in/._1.jpg").write_bytes(b"a resource fork")
    result = cli("predict", "in", "gone.jpg", "--out", "out", "--no-draw")
    assert result.code == 1
    assert [line.split(":")[0] for line in result.err.splitlines()] == [
        "gone.jpg",
        "in/2.jpg",
        "in/[bold].png",
    ]
    assert sorted(contents("out")) == ["in/1.json", "in/3.json"]


def test_inputs_and_earlier_runs_are_never_overwritten(cli):
    put("in/a.jpg")
    Path("in/a-2.json").write_text("mine")
    assert cli("predict", "in/a.jpg", "--out", "in").code == 0
    before = contents("in")
    assert (before["a.jpg"], before["a-2.json"]) == (SAMPLE.read_bytes(), b"mine")
    assert cli("predict", "in/a.jpg", "--out", "in", "--model", "one-stage").code == 0
    assert before.items() < contents("in").items()
    assert cli("predict", "in", "--out", "in").code == 1


def test_a_rerun_skips_finished_work_and_redoes_the_rest(cli):
    put("a.jpg", "b.jpg", "c.jpg")
    cli("predict", ".")
    whole = contents("featherpose-out")
    Path("featherpose-out/b.unfinished").write_text(read_results("featherpose-out/b.json").job)
    Path("featherpose-out/b.jpg").write_bytes(b"half")
    result = cli("predict", ".")
    assert "Skipping 2" in result.err
    assert contents("featherpose-out") == whole
    Image.open(SAMPLE).rotate(5).save("c.jpg")
    assert "c-2.json" in cli("predict", ".").out


def test_a_failed_write_never_counts_as_finished(cli, monkeypatch):
    put("a.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "save", lambda *a, **k: open("/no/such/folder", "w"))  # noqa: SIM115
        assert cli("predict", "a.jpg").code == 1
    assert "Skipping" not in cli("predict", "a.jpg").err
    assert sorted(contents("featherpose-out")) == ["a.jpg", "a.json"]


def test_other_formats_for_pictures(cli):
    put("000042.jpg")
    assert (
        cli("predict", "000042.jpg", "--out", "o", "--format", "coco,yolo", "--format", "csv").code
        == 0
    )
    [record] = json.loads(Path("o/coco-results.json").read_text())
    assert (record["image_id"], "bbox" in record) == (42, False)
    assert len(Path("o/000042.txt").read_text().split()) == 56
    assert len(list(csv.DictReader(Path("o/000042.csv").read_text().splitlines()))) == 17


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a picture"),
        (["--sample", "--format", "xml"], "openpose"),
        (["--sample", "--format", "dlc"], "--track"),
        (["--sample", "--model", "best"], "one-stage"),
        (["--sample", "--min-score", "50"], "0 to 1"),
        (["--sample", "--out", SAMPLE], "is a file"),
        (["."], "no pictures"),
    ],
)
def test_mistakes_get_one_line(cli, arguments, message):
    result = cli("predict", *arguments)
    assert (result.code, result.out, len(result.err.splitlines())) == (1, "", 1)
    assert message in result.err


def test_only_the_picture_that_kills_a_worker_is_lost():
    items = [Item(str(i), "", False, "", "") for i in range(9)]

    def work(item):
        if item.source == "4":
            raise BrokenExecutor
        return int(item.source)

    outcomes = [x for _, x in workers._run(ThreadPoolExecutor, work, items, 3, (BrokenExecutor,))]
    assert isinstance(outcomes.pop(4), FeatherposeError)
    assert outcomes == [0, 1, 2, 3, 5, 6, 7, 8]


@pytest.fixture
def many(cli, walker):
    """A folder of pictures, and what one process makes of it."""
    Path("in").mkdir()
    for i in range(40):
        Image.fromarray(walker[:, 3 * i :]).save(f"in/{i}.jpg")
    assert cli("predict", "in", "--out", "one", "--threads", 1).code == 0
    return contents("one")


def run_and_kill(arguments, victim):
    with subprocess.Popen(
        [*COMMAND, "predict", "in", "--out", "out", *arguments], stdout=subprocess.PIPE
    ) as job:
        for _ in range(3):
            job.stdout.readline()
        victim(job).kill()
        job.communicate(timeout=200)
    assert job.returncode == 0
    return {name: data for name, data in contents("out").items() if not name.startswith(".")}


def test_workers_give_the_same_results_though_one_is_killed(many):
    def worker(job):
        return next(
            p for p in psutil.Process(job.pid).children() if "spawn_main" in " ".join(p.cmdline())
        )

    assert run_and_kill(["--workers", "2", "--threads", "1"], worker) == many


def test_dask_gives_the_same_results_though_a_worker_is_killed(many):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 0, "processes": True}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        command = [COMMAND[0], "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        processes = [subprocess.Popen(command, cwd=os.sep) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            assert run_and_kill(["--scheduler", address], lambda _: processes[0]) == many
            assert len(client.nthreads()) == 1
        finally:
            for worker in processes:
                worker.kill()
                worker.wait()


def test_a_job_killed_as_it_reserved_a_name_does_not_hold_it(cli):
    put("a.jpg")
    Path("out").mkdir()
    Path("out/a.unfinished").touch()
    assert cli("predict", "a.jpg", "--out", "out").code == 0
    assert set(contents("out")) == {"a.jpg", "a.json"}


def test_two_commands_at_once_do_not_overwrite_each_other(cli, monkeypatch):
    put("a.jpg")
    writing = Item.writing

    def overtaken(item, settings):
        put("out/a.jpg")
        return writing(item, settings)

    monkeypatch.setattr(Item, "writing", overtaken)
    assert "another command" in cli("predict", "a.jpg", "--out", "out").err
    assert contents("out") == {"a.jpg": SAMPLE.read_bytes()}


def test_a_name_has_one_writer_and_other_names_stay_free(cli):
    put("a.jpg", "b.jpg")
    with owning(Path("out"), "A"):
        result = cli("predict", "a.jpg", "b.jpg", "--out", "out")
    assert (result.code, "another command is writing" in result.err) == (1, True)
    assert set(contents("out")) == {"b.jpg", "b.json"}


def test_an_owned_folder_counts_as_empty_and_goes_if_it_stays_so(tmp_path):
    with owning(tmp_path / "run"):
        require_empty(tmp_path / "run")
        with pytest.raises(FeatherposeError, match="another command"), owning(tmp_path / "run"):
            pass
    assert not list(tmp_path.iterdir())


@pytest.fixture
def small_job(cli, walker):
    """A command with every format, for a picture and a clip. It has been run into `whole`."""
    small = Image.fromarray(walker).reduce(2)
    small.save("still.png")
    small.save("clip.gif", save_all=True, append_images=[small.rotate(2)], duration=100)
    formats = "csv,coco,openpose,dlc,yolo"

    def run(out):
        return cli("predict", "still.png", "clip.gif", "--format", formats, "--out", out)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("featherpose.formats.angles.MOST_PLOTS", 0)  # they take most of the time
        assert run("whole").code == 0
        yield run


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_failure_at_any_write_leaves_nothing_wrong_marked_as_finished(small_job, data):
    run, whole = small_job, contents("whole")
    out = tempfile.mkdtemp(dir=".")
    if data.draw(st.booleans(), label="the disk fills"):
        size = len(whole[data.draw(st.sampled_from(sorted(whole)), label="in the file")])
        with file_size_limit(max(600, size - data.draw(st.integers(1, size), label="bytes short"))):
            result = run(out)
    else:
        countdown, replace = iter(range(data.draw(st.integers(0, len(whole))), -99, -1)), os.replace

        def failing(*paths):
            if not next(countdown):
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(*paths)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "replace", failing)
            result = run(out)
    left = contents(out)
    assert (result.code == 0) == (left == whole)
    assert "unexpectedly" not in result.err
    for name in ("still", "clip"):
        if f"{name}.unfinished" not in left:
            assert all(left[file] == whole[file] for file in whole if file.startswith(name))
    assert run(out).code == 0
    assert contents(out) == whole


def test_a_drawing_that_the_disk_cuts_short_is_done_again(cli):
    put("a.jpg")
    cli("predict", "a.jpg", "--out", "whole")
    with file_size_limit(Path("whole/a.jpg").stat().st_size - 1):
        assert cli("predict", "a.jpg", "--out", "out").code == 1
    assert cli("predict", "a.jpg", "--out", "out").code == 0
    assert contents("out") == contents("whole")


def test_a_rerun_spares_corrected_labels_whose_drawing_was_deleted(cli):
    put("a.jpg")
    cli("predict", "a.jpg", "--out", "out", "--format", "yolo")
    Path("out/a.jpg").unlink()
    Path("out/a.txt").write_text("corrected")
    assert "a-2.txt" in cli("predict", "a.jpg", "--out", "out", "--format", "yolo").out
    assert Path("out/a.txt").read_text() == "corrected"


def test_our_drawings_are_not_inputs_but_a_photo_beside_its_results_is(cli):
    put("s/a.jpg")
    frames = [Image.open(SAMPLE).reduce(3).rotate(turn) for turn in (0, 2)]
    frames[0].save("s/b.gif", save_all=True, append_images=frames[1:])
    assert cli("predict", "s", "--out", "s/out").code == 0
    assert cli("predict", "s/a.jpg", "--out", "s", "--no-draw").code == 0
    lines = cli("predict", "s", "--out", "s/out2", "--no-draw").out.splitlines()
    assert [Path(line.split(":")[0]).name for line in lines] == ["a.jpg", "b.gif"]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
@pytest.mark.parametrize("command", [("predict", "--sample"), ("export",)])
def test_a_loop_of_links_as_out_gets_one_line(cli, command):
    Path("loop").symlink_to("loop")
    result = cli(*command, "--out", "loop")
    assert (result.code, result.err.count("\n"), "symbolic links" in result.err) == (1, 1, True)


def test_workers_end_with_their_command(cli):
    put(*(f"in/{i}.jpg" for i in range(200)))
    command = [*COMMAND, "predict", "in", "--workers", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        job.stdout.readline()
        children = psutil.Process(job.pid).children()
        job.kill()
        try:
            job.communicate(timeout=60)  # the pipe closes when the last of them has gone
        except subprocess.TimeoutExpired:
            for child in children:
                child.kill()
            raise
    assert len(children) >= 2


def test_a_dask_scheduler_without_featherpose_gets_one_line(cli, monkeypatch):
    from distributed import Client, LocalCluster

    def where_it_is_missing(client, question):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "featherpose", None)
            return question()

    monkeypatch.setattr(Client, "run_on_scheduler", where_it_is_missing)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        result = cli("predict", "--sample", "--scheduler", cluster.scheduler_address)
    assert (result.code, "not installed on the scheduler" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m(x, min_score="0.5"), "min_score must be a number from 0 to 1"),
        (lambda m, x: m(x, min_score=float("nan")), "min_score"),
        (lambda m, x: m(x, max_people=2.5), "max_people"),
        (lambda m, x: m(x, boxes={"a": 1}), "boxes"),
        (lambda m, x: m("walk.mp4"), "model.track"),
        (lambda m, x: m("a\0.jpg"), "must be a path"),
        (lambda m, x: m(Image.new("RGB", (0, 0))), "0x0"),
        (lambda m, x: m.tracker(smooth="no"), "smooth"),
        (lambda m, x: m.track(x), "one picture"),
        (lambda m, x: m.track(x[..., 0]), "one picture"),
        (lambda m, x: m.track(Image.fromarray(x)), "one picture"),
        (lambda m, x: m.track(0), "camera:0"),
        (lambda m, x: m.track([x], fps="30"), "fps"),
        (lambda m, x: m.track([x], start="1"), "start"),
        (lambda m, x: m.track([x], start=2, end=1), "after start"),
        (lambda m, x: list(m.track([(x, datetime.datetime(2020, 1, 1))])), "in seconds"),
        (lambda m, x: list(m.track([(x, 1, 2)])), "picture, seconds"),
        (lambda m, x: featherpose.load(None), "model must be a path"),
        (lambda m, x: featherpose.load("x" * 5000), "x"),
        (lambda m, x: featherpose.load(threads="2"), "threads"),
        (lambda m, x: featherpose.load(backend=["cuda"]), "backend"),
        (lambda m, x: featherpose.draw(x, None), "Poses"),
        (lambda m, x: featherpose.draw(x, m(x), min_score=None), "min_score"),
        (lambda m, x: read_results(None), "path"),
    ],
)
def test_a_wrong_argument_is_named(model, photo, call, message):
    with pytest.raises(FeatherposeError, match=message):
        call(model, photo)


@pytest.mark.parametrize("command", ["predict", "export", "benchmark", "models"])
def test_help_shows_no_python_types(cli, command):
    assert "<" not in cli(command, "--help").out
