"""labelme's JSON: one file a picture, in which shapes of one `group_id` are one animal."""

import base64
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import Faults
from featherpose.datasets.marks import Marked, Subject, group, places_of
from featherpose.datasets.values import MALFORMED, describe, number
from featherpose.errors import FeatherposeError
from featherpose.files import write_bytes


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content and "imagePath" in content


def unembedded(path: Path, content: Any, scratch: Callable[[], Path]) -> Any:
    """The content less its copy of the picture, which becomes a file if there is no other."""
    if content.get("imageData") and not any(map(os.path.isfile, _places(path, content))):
        copy = scratch().joinpath(*path.resolve().with_suffix(".png").parts[1:])
        try:
            write_bytes(copy, base64.b64decode(content["imageData"]))
        except (TypeError, ValueError) as error:
            raise FeatherposeError(f"{path}: its imageData is damaged ({error})") from error
        content = content | {"imagePath": str(copy)}
    return content | {"imageData": None}


def read(path: Path, content: Any, faults: Faults) -> Iterator[Marked]:
    points, boxes = [], {}
    try:
        for position, shape in enumerate(content["shapes"]):
            kind, owner, name = shape.get("shape_type"), shape.get("group_id"), str(shape["label"])
            places = [(number(x, "x"), number(y, "y")) for x, y in shape["points"]]
            if kind == "point":
                points.append((None if owner is None else str(owner), name.strip(), places[0]))
            elif kind == "rectangle":
                box = geometry.box_around(np.array(places))
                boxes[position if owner is None else str(owner)] = Subject({}, box, name)
            else:
                faults.note(path.parent, "leaving out shapes other than points and rectangles")
        sides = [int(number(content.get(key) or 0, key)) for key in ("imageWidth", "imageHeight")]
        size = (sides[0], sides[1]) if min(sides) > 0 else None
        tried = _places(path, content)
        if len({file.name for file in tried if os.path.isfile(file)}) > 1:
            other = PureWindowsPath(content["imagePath"]).name
            faults.warning(path, f"names {other}, but is taken for the picture of its own name")
        yield Marked(str(path), tried, group(points, _with_groups(boxes, points)), size)
    except MALFORMED as error:
        faults.error(path, describe(error))


def _places(path: Path, content: Any) -> list[Path]:
    """A picture and its labels are often renamed together."""
    written = str(content["imagePath"])
    folders = path.parent, path.parent / ".." / "images"
    found = places_of(written, *folders)
    if PureWindowsPath(written).stem == path.stem:
        return found
    return places_of(path.stem + PureWindowsPath(written).suffix, *folders) + found


def _with_groups(boxes: dict[Any, Subject], points: list[Any]) -> dict[Any, Subject]:
    """A group with no rectangle takes the smallest ungrouped one that holds most of its points."""
    boxes, groups = dict(boxes), defaultdict(list)
    for owner, _, place in points:
        if owner is not None and owner not in boxes:
            groups[owner].append(place)
    for owner, places in groups.items():
        fitting = {
            key: float(geometry.box_area(box))
            for key, subject in boxes.items()
            if isinstance(key, int) and (box := subject.box) is not None
            if geometry.inside(np.array(places), box).mean() > 0.8
        }
        if fitting:
            boxes[owner] = boxes.pop(min(fitting, key=fitting.__getitem__))
    return boxes
