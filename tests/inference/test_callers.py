import io
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import threading
import warnings

import cv2
import numpy as np
import pytest
from helpers import figures
from PIL import Image

import featherpose
from featherpose import SAMPLE, FeatherposeError, Poses, Skeleton, draw
from featherpose.inference import runtime


class Stream:
    """Gives a little at a time, and cannot seek."""

    def __init__(self, content):
        self.file = io.BytesIO(content)

    def read(self, most):
        return self.file.read(min(most, 1000))


def test_bytes_and_files_give_what_the_path_gives(model):
    wanted, content, written = model(SAMPLE).to_dict(), SAMPLE.read_bytes(), io.BytesIO()
    written.write(content)
    with SAMPLE.open("rb") as file:
        for given in (content, bytearray(content), memoryview(content), written, file, file):
            assert model(given).to_dict() == wanted
        assert not file.closed
    assert model(Stream(content)).to_dict() == wanted


def test_deep_colour_is_scaled_alike_from_bytes(tmp_path, photo):
    cv2.imwrite(tmp_path / "deep.png", photo.astype(np.uint16) * 16)
    nobody = Poses.empty(featherpose.COCO)
    from_bytes = draw((tmp_path / "deep.png").read_bytes(), nobody)
    np.testing.assert_array_equal(from_bytes, draw(tmp_path / "deep.png", nobody))


@pytest.mark.parametrize(
    ("given", "message"),
    [(b"", "empty"), (b"hello", "not a picture"), (io.StringIO("text"), "binary mode")],
)
def test_bad_bytes_are_refused(model, given, message):
    with pytest.raises(FeatherposeError, match=message):
        model(given)


def test_opencvs_order_gives_the_same_people_and_comes_back_from_draw(model, photo):
    poses, frame = model(photo), photo[..., ::-1]
    for given in (frame, cv2.cvtColor(photo, cv2.COLOR_RGB2BGRA)):
        assert model(given, bgr=True).to_dict() == poses.to_dict()
    tracked = model.tracker().update(frame, 0, bgr=True)
    assert tracked.to_dict() == model.tracker().update(photo, 0).to_dict()
    np.testing.assert_array_equal(draw(frame, poses, bgr=True)[..., ::-1], draw(photo, poses))


def test_a_batch_is_lazy_in_order_and_safe_from_a_reused_buffer(photo):
    model, taken = featherpose.load(threads=2), []

    def frames():
        buffer = np.empty_like(photo)
        for i in range(1000):
            taken.append(i)
            buffer[:] = np.roll(photo, 10 * i, 1)
            yield buffer

    for i, poses in zip(range(6), model.batch(frames()), strict=False):
        wanted = model(np.roll(photo, 10 * i, 1))
        np.testing.assert_allclose(poses.keypoints, wanted.keypoints, atol=0.01)
    assert 6 <= len(taken) <= 11


@pytest.mark.parametrize("bad", ["missing.jpg", "clip.mp4", 7])
def test_a_bad_picture_in_a_batch_raises_in_its_turn(model, photo, bad):
    found = []
    with pytest.raises(FeatherposeError):
        found.extend(model.batch([photo, SAMPLE, Image.open(SAMPLE), bad, photo]))
    assert [len(poses) for poses in found] == [1, 1, 1]


def test_one_picture_is_no_batch(model, photo):
    for given in (photo, SAMPLE, str(SAMPLE), SAMPLE.read_bytes(), None):
        with pytest.raises(FeatherposeError, match="iterable of pictures"):
            model.batch(given)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_model_goes_to_a_pool(model, method):
    assert len(pickle.dumps(model)) < 1000
    for threads in (2, 3):  # which fills the cache of opened models, so that the child drops one
        assert len(model.opener(threads)()(SAMPLE)) == 1
    with multiprocessing.get_context(method).Pool(1) as pool:
        [poses] = pool.map_async(model, [SAMPLE]).get(60)
    assert poses.to_dict() == model(SAMPLE).to_dict()


def test_cutting_a_crowd_short_is_said(model, walker, cli):
    crowd = np.hstack([walker[:, 100:-100]] * 3)
    with warnings.catch_warnings(action="error"):
        assert len(model(crowd, max_people=3)) == 3
    with pytest.warns(UserWarning, match="max_people"):
        assert len(model(crowd, max_people=2)) == 2
    with pytest.warns(UserWarning, match="max_people"):
        assert len(model.tracker(max_people=2).update(crowd, 0)) == 2
    Image.fromarray(crowd).save("crowd.png")
    assert "2 found, and more beyond" in cli("predict", "crowd.png", "--max-people", 2).out


def test_a_notebook_shows_a_table_and_a_picture(photo):
    skeleton = Skeleton.from_names(["<b>head", "tail"])
    poses = Poses([[[1, 2], [30, 40]]], [[0.5, 0.9]], [[0, 0, 50, 50]], [0.8], skeleton)
    assert "<td>&lt;b&gt;head</td><td>1.0, 2.0 (0.50)</td>" in poses._repr_html_()
    for drawn in (draw(photo, poses), draw(photo[..., ::-1], poses, bgr=True)):
        np.testing.assert_array_equal(
            Image.open(io.BytesIO(drawn._repr_png_())), draw(photo, poses)
        )
    assert (type(drawn.mean()), type(drawn + 1)) == (np.float64, np.ndarray)
    assert drawn[0]._repr_png_() is None


def test_draw_takes_a_style():
    poses, blank = figures((100, 40), ids=[7]), np.zeros((160, 200, 3), np.uint8)

    def inked(**style):
        return draw(blank, poses, **style).any(2).sum()

    assert (
        inked(ids=False) < inked() < min(inked(boxes=True), inked(angles=True), inked(thickness=5))
    )
    drawn = draw(blank, poses, colours={"left": "lime"}, thickness=3)
    assert (drawn[115, 108].tolist(), drawn[115, 92].tolist()) == ([0, 255, 0], [30, 175, 255])
    assert draw(blank, poses, colours=(9, 8, 7), thickness=3)[115, 92].tolist() == [9, 8, 7]
    for bad in (
        {"colours": "blurple"},
        {"colours": {"up": "red"}},
        {"thickness": 0},
        {"ids": "no"},
    ):
        with pytest.raises(FeatherposeError):
            draw(blank, poses, **bad)


@pytest.mark.parametrize("removed", [False, True])
def test_a_lone_person_gets_all_threads_and_the_same_points(tmp_path, photo, monkeypatch, removed):
    for file in featherpose.load().files:
        shutil.copy(file, tmp_path)
    model, opened = featherpose.load(tmp_path / "default.json", threads=2), []
    open_session = runtime.onnxruntime_session
    monkeypatch.setattr(
        runtime, "onnxruntime_session", lambda *a, **k: opened.append(a[2]) or open_session(*a, **k)
    )
    first = model(photo).to_dict()
    assert not opened, "one picture does not pay for opening it again"
    for file in tmp_path.iterdir() if removed else ():
        file.unlink()
    assert [model(photo).to_dict() for _ in range(8)] == [first] * 8
    assert opened == ([] if removed else [2])


@pytest.fixture
def folder_of_frames(tmp_path):
    for i in range(20):
        shutil.copy(SAMPLE, tmp_path / f"{i}.jpg")
    return tmp_path


def test_a_thread_goes_on_after_the_main_one_has_ended(folder_of_frames):
    script = """
import sys, threading, featherpose
model, begun = featherpose.load(threads=2), threading.Event()

def work():
    frames = model.track(sys.argv[1], fps=2)
    first = next(frames)
    begun.set()
    threading.main_thread().join()
    print([frame.index for frame in (first, *frames)] == list(range(20)))
    print(len(list(model.batch([featherpose.SAMPLE] * 3))))

threading.Thread(target=work).start()
begun.wait()
"""
    done = subprocess.run([sys.executable, "-c", script, folder_of_frames], capture_output=True)
    assert done.stdout.split() == [b"True", b"3"], done.stderr


def test_a_file_is_decoded_in_a_thread_that_ends_with_the_loop(folder_of_frames):
    model = featherpose.load(threads=2)
    list(model.track(folder_of_frames, end=0.3))  # which starts any helpers of the model's own
    before = set(threading.enumerate())
    for _ in model.track(folder_of_frames, fps=2):
        [decoder] = set(threading.enumerate()) - before
        break
    assert not decoder.is_alive()
