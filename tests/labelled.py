"""Small label files, as the tests of reading and of scoring build them."""

import json

import numpy as np
from PIL import Image

from featherpose.datasets import checks
from featherpose.datasets.opening import open_dataset

BIRD = ["beak", "left_wing", "right_wing"]
POINTS = np.array([(34.0, 20), (10, 60), (58, 60)])
ROW = "0 .5 .5 .5 .5 .4 .4 2 .6 .6 2"


def read(path):
    with open_dataset(path) as splits:
        checks.check(splits)
    splits.said = "\n".join(map(splits.describe, splits.faults.found))
    return splits


def said(splits, level):
    return "\n".join(str(fault) for fault in splits.faults.found if fault.level == level)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (128, 96)).save(path)


def triples(points):
    return np.pad(points, ((0, 0), (0, 1)), constant_values=2).ravel().tolist()


def birds(names=None, first_id=1):
    """COCO labels of a bird that moves 6 pixels right in each picture."""
    names = names or [f"{letter}.png" for letter in "abcdef"]
    return {
        "images": [
            {"id": id, "file_name": name, "width": 128, "height": 96}
            for id, name in enumerate(names, first_id)
        ],
        "annotations": [
            {"id": 100 + i, "image_id": first_id + i, "category_id": 1, "iscrowd": 0}
            | {"bbox": [6 * i + 5, 15, 60, 50], "area": 2000, "num_keypoints": 3}
            | {"keypoints": triples(POINTS + np.array([6 * i, 0]))}
            for i in range(len(names))
        ],
        "categories": [{"id": 1, "name": "bird", "keypoints": BIRD}],
    }


def save(path, content, pictures=""):
    """Write JSON, and any pictures that it lists into the folder `pictures` beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for image in content["images"] if isinstance(content, dict) and pictures is not None else ():
        picture(path.parent / pictures / image["file_name"])
    path.write_text(json.dumps(content))
    return path


def yolo(root, config, rows=ROW, names=("images/a",)):
    for name in names:
        picture(root / f"{name}.png")
        label = root / f"{name.replace('images', 'labels')}.txt"
        label.parent.mkdir(parents=True, exist_ok=True)
        label.write_text(rows)
    root.mkdir(exist_ok=True)
    (root / "data.yaml").write_text(config)
    return root / "data.yaml"
