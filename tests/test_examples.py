import json
import runpy
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import cv2
import numpy as np

import featherpose

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_camera_loop_shows_each_frame_drawn(monkeypatch, tmp_path, photo):
    writer = cv2.VideoWriter(tmp_path / "clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 480))
    for _ in range(3):
        writer.write(photo[..., ::-1])
    writer.release()
    shown = []
    monkeypatch.setattr(cv2, "imshow", lambda _, image: shown.append(image))
    monkeypatch.setattr(cv2, "waitKey", lambda _: -1)
    poses = run(monkeypatch, "camera_loop.py", tmp_path / "clip.avi")["poses"]
    x, y = poses.point("left_shoulder")[0].round().astype(int)
    assert (len(shown), poses.ids.tolist()) == (3, [1])
    assert shown[-1][y, x].tolist() == [20, 150, 255]


def test_the_service_answers_a_photo_and_refuses_anything_else(model):
    command = [sys.executable, EXAMPLES / "http_service.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, answers = server.stdout.readline().strip().removeprefix("http://"), []
            for body in (featherpose.SAMPLE.read_bytes(), b"hello"):
                connection = HTTPConnection(address, timeout=60)
                connection.request("POST", "/", body)
                response = connection.getresponse()
                answers.append((response.status, json.load(response)))
        finally:
            server.kill()
    assert [status for status, _ in answers] == [200, 400]
    found = featherpose.Poses.from_dict(answers[0][1])
    np.testing.assert_allclose(found.keypoints, model(featherpose.SAMPLE).keypoints, atol=0.05)
    assert "not a picture" in answers[1][1]["error"]


def test_supervision_draws_the_limbs_where_they_are(monkeypatch, tmp_path, photo):
    poses = run(monkeypatch, "to_supervision.py", featherpose.SAMPLE, tmp_path / "out.png")["poses"]
    changed = np.abs(cv2.imread(tmp_path / "out.png")[..., ::-1].astype(int) - photo).sum(2) > 30
    x, y = ((poses.point("left_shoulder") + poses.point("right_shoulder"))[0] / 2).round()
    assert changed[int(y), int(x)]
    assert changed.mean() < 0.05


def test_pandas_gets_a_row_a_point(monkeypatch, tmp_path):
    for name in "ab":
        shutil.copy(featherpose.SAMPLE, tmp_path / f"{name}.jpg")
    table = run(monkeypatch, "to_pandas.py", tmp_path)["table"]
    assert table.groupby("photo").size().to_dict() == {"a.jpg": 17, "b.jpg": 17}
