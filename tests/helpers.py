import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from featherpose import COCO, Poses

COMMAND = [sys.executable, "-m", "featherpose"]

TINY = {"size": [64, 64], "batch": 4, "width": 8, "stem": 8, "modules": [1, 1, 1], "blocks": 1}
"""Settings that make `bdenet-n` train in moments."""

# A person who faces the camera, 100 pixels tall, with the top of the head at the origin.
FIGURE = np.column_stack(
    [
        [0.0, 2, -2, 5, -5, 11, -11, 15, -15, 16, -16, 7, -7, 8, -8, 8, -8],
        [8.0, 6, 6, 7, 7, 20, 20, 36, 36, 50, 50, 52, 52, 75, 75, 97, 97],
    ]
)


def figures(*places, ids=None, score=0.9):
    points = np.array([FIGURE + place for place in places]).reshape(-1, 17, 2)
    boxes = np.array([(x - 20, y, x + 20, y + 100) for x, y in places])
    count = len(places)
    return Poses(points, np.full((count, 17), 0.9), boxes, np.full(count, score), COCO, ids)


def assert_same_people(a, b, pixels):
    assert len(a) == len(b) > 0
    sure = a.keypoint_scores > 0.5
    assert np.median(np.linalg.norm(a.keypoints - b.keypoints, axis=2)[sure]) < pixels


def toy_dataset(root, count=12, splits=("train",), names=("head", "left_fin", "right_fin")):
    """YOLO labels of a creature that is three coloured discs."""
    rng = np.random.default_rng(0)
    for split in splits:
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for i in range(count):
            image = rng.integers(90, 130, (96, 128, 3), dtype=np.uint8)
            centre = rng.uniform((40, 35), (88, 61))
            points = centre + np.array([(0, -18), (20, 14), (-20, 14)])
            for point, colour in zip(points, np.eye(3) * 255, strict=True):
                cv2.circle(image, point.round().astype(int).tolist(), 7, colour.tolist(), -1)
            Image.fromarray(image).save(root / "images" / split / f"{split}{i}.png")
            box = np.array([*(centre + 0.5), 60, 54]) / (128, 96, 128, 96)
            cells = [f"{x:.5f} {y:.5f} 2" for x, y in (points + 0.5) / (128, 96)]
            row = " ".join(["0", *(f"{value:.5f}" for value in box), *cells])
            (root / "labels" / split / f"{split}{i}.txt").write_text(row + "\n")
    lines = [f"{split}: images/{split}" for split in splits]
    lines += ["kpt_shape: [3, 3]", f"kpt_names: {json.dumps(list(names))}"]
    (root / "data.yaml").write_text("\n".join(lines) + "\n")
    return root


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def ffmpeg(*arguments):
    subprocess.run([program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)], check=True)


def probe(path, *arguments):
    command = [program("ffprobe"), "-v", "error", "-of", "json", *arguments, str(path)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
