"""A model's guesses for somebody to correct, as CVAT and Label Studio import them.

Both are marked as model-labelled, and the readers of datasets refuse them as labels.
"""

import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from featherpose.files import atomic, write_bytes, write_json
from featherpose.geometry import Size
from featherpose.poses import KEYPOINT_THRESHOLD, Poses, rounded
from featherpose.skeleton import Skeleton

_CLASS = "animal"


class Guess(NamedTuple):
    picture: Path
    size: Size
    poses: Poses


def write_cvat(path: Path, guesses: Sequence[Guess], model: str) -> None:
    """COCO Keypoints with its pictures. A low-confidence point is flagged as not labelled."""
    skeleton, annotations = guesses[0].poses.skeleton, []
    for image, (_, _, poses) in enumerate(guesses, 1):
        for points, scores, box in zip(
            poses.keypoints, poses.keypoint_scores, poses.boxes, strict=True
        ):
            seen = (scores >= KEYPOINT_THRESHOLD).tolist()
            triples = zip(rounded(points, 2), seen, strict=True)
            annotations.append(
                {"image_id": image, "category_id": 1, "iscrowd": 0, "segmentation": []}
                | {"bbox": rounded(np.append(box[:2], box[2:] - box[:2]), 2)}
                | {"area": round(float(np.prod(box[2:] - box[:2])), 2), "num_keypoints": sum(seen)}
                | {"keypoints": [value for xy, sure in triples for value in (*xy, 2 * sure)]}
            )
    content = {
        "info": {"description": f"model-labelled by {model}", "model_labelled": True},
        "licenses": [],
        "categories": [
            {"id": 1, "name": _CLASS, "supercategory": "", "keypoints": skeleton.names}
            | {"skeleton": [(a + 1, b + 1) for a, b in skeleton.limbs]}
        ],
        "images": [
            {"id": id, "file_name": picture.name, "width": width, "height": height}
            for id, (picture, (width, height), _) in enumerate(guesses, 1)
        ],
        "annotations": [{"id": id} | each for id, each in enumerate(annotations, 1)],
    }
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr("annotations/person_keypoints_default.json", json.dumps(content))
        for guess in guesses:
            archive.write(guess.picture, f"images/default/{guess.picture.name}")


def write_label_studio(path: Path, guesses: Sequence[Guess], model: str) -> None:
    """Tasks with predictions, whose pictures are served from the folder of `path`."""
    tasks = []
    for picture, size, poses in guesses:
        link = f"/data/local-files/?d={quote(picture.relative_to(path.parent).as_posix())}"
        prediction = {
            "model_version": f"model-labelled by {model}",
            "score": round(float(min(poses.scores, default=0)), 4),
            "result": list(_regions(poses, size)),
        }
        tasks.append({"data": {"image": link}, "predictions": [prediction]})
    write_json(path, tasks)


def _regions(poses: Poses, size: Size) -> Iterator[dict[str, Any]]:
    shared = {"to_name": "image", "original_width": size[0], "original_height": size[1]}
    corners = (100 * (poses.boxes.reshape(-1, 2, 2) + 0.5) / size).clip(0, 100)
    points = (100 * (poses.keypoints + 0.5) / size).clip(0, 100)
    for i, (low, high) in enumerate(corners):
        box = dict(zip(("x", "y", "width", "height"), [*low, *high - low], strict=True))
        own = {"id": f"box{i}", "type": "rectanglelabels", "from_name": "box"}
        yield shared | own | {"value": box | {"rectanglelabels": [_CLASS]}}
        for k in np.flatnonzero(poses.keypoint_scores[i] >= KEYPOINT_THRESHOLD):
            (x, y), name = points[i, k], poses.skeleton.names[k]
            own = {"id": f"point{i}-{k}", "type": "keypointlabels", "from_name": "point"}
            value = {"x": x, "y": y, "width": 0.5, "keypointlabels": [name]}
            yield shared | own | {"parentID": f"box{i}", "value": value}


def write_label_studio_interface(path: Path, skeleton: Skeleton) -> None:
    view = ElementTree.Element("View")
    for tag, name, labels in (
        ("KeyPointLabels", "point", skeleton.names),
        ("RectangleLabels", "box", (_CLASS,)),
    ):
        control = ElementTree.SubElement(view, tag, name=name, toName="image")
        control.extend(ElementTree.Element("Label", value=label) for label in labels)
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoomControl="true")
    ElementTree.indent(view)
    write_bytes(path, ElementTree.tostring(view, "unicode").encode())
