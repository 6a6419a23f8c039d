"""Ultralytics YOLO pose: v8, 11 and 26, with or without NMS in the graph."""

from functools import partial
from typing import Any

import numpy as np
import yaml

from featherpose import geometry
from featherpose.geometry import Array
from featherpose.inference.external.export import Export, Recognised
from featherpose.inference.external.skeletons import by_count
from featherpose.inference.external.whole_picture import ExternalOneStage, as_ours
from featherpose.inference.manifest import NetworkManifest
from featherpose.media.images import SAMPLE, read_image
from featherpose.media.warp import warp
from featherpose.skeleton import Skeleton, unnamed_points

_COLOURS = (0, 0, 0), (255, 255, 255)
_MIN_SCORE, _NMS_IOU = 0.25, 0.7
_PEOPLE = {"person", "people", "human", "pedestrian"}


def recognise(export: Export) -> Recognised | None:
    """Without its metadata, an export of 17 points looks just like a detector of 52 classes."""
    if export.metadata.get("task", "pose") != "pose" or "kpt_shape" not in export.metadata:
        return None
    try:
        notes = {
            key: yaml.safe_load(export.metadata.get(key, default))
            for key, default in {
                "kpt_shape": "",
                "names": "{0: person}",
                "kpt_names": "{}",
                "imgsz": "[640, 640]",
                "stride": "32",
            }.items()
        }
        (count, columns), classes = map(int, notes["kpt_shape"]), len(notes["names"])
        stride, (height, width) = int(notes["stride"]), map(int, notes["imgsz"])
    except (yaml.YAMLError, TypeError, ValueError):
        return None
    size, run = export.size or (width, height), export.session(_COLOURS)
    if not (
        columns in (2, 3) and count > 0 and 0 < stride <= 128 and 0 < min(size) <= max(size) <= 4096
    ):
        return None
    photo = warp(read_image(SAMPLE), geometry.similarity((0, 0), (0, 0), 1), size)
    shapes = [x.shape for x in export.probe(run, photo[None])]
    if len(shapes) != 1 or len(shapes[0]) != 3:
        return None
    in_rows = shapes[0][2] == 6 + count * columns  # end to end, or after NMS
    if not in_rows and shapes[0][1] != 4 + classes + count * columns:
        return None

    def session(images: Array) -> list[Array]:
        [found] = run(images)
        if in_rows:
            boxes, scores = found[..., :4], found[..., 4]
        else:
            found = found.transpose(0, 2, 1)
            middles, halves = found[..., :2], found[..., 2:4] / 2
            boxes = np.concatenate([middles - halves, middles + halves], 2)
            scores = found[..., 4 : 4 + classes].max(2)
        points = found[..., -count * columns :].reshape(*scores.shape, count, columns)
        return as_ours(boxes, scores, points)

    network = NetworkManifest(export.path.name, "yolo-pose", size=size, stride=stride)
    skeleton = _skeleton(count, notes["names"], notes["kpt_names"])
    fixed = export.size is not None
    build = partial(
        ExternalOneStage, network, skeleton, fixed=fixed, centred=True, nms_iou=_NMS_IOU
    )
    return Recognised("one-stage", network, skeleton, session, build, _MIN_SCORE)


def _skeleton(count: int, classes: Any, points: Any) -> Skeleton:
    """The points' own names, or else the usual ones for a person or a hand, or else none."""
    subjects = {str(name).lower() for name in _values(classes)}
    usual = by_count(count, export_name="")
    given = {tuple(map(str, names)) for names in _values(points) if isinstance(names, list)}
    names = given.pop() if len(given) == 1 else ()
    if len(set(names)) == len(names) == count and not all(map(str.isdecimal, names)):
        same = usual.find(names) == list(range(count))
        return usual if same else Skeleton.from_names(names)
    is_usual = subjects <= ({"hand", "hands"} if count == 21 else _PEOPLE)
    return usual if is_usual else Skeleton.from_names(unnamed_points(count))


def _values(by_class: Any) -> list[Any]:
    if isinstance(by_class, dict):
        return list(by_class.values())
    return by_class if isinstance(by_class, list) else []
