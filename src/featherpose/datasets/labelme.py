"""labelme's JSON: one file a picture, in which shapes of one `group_id` are one animal."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import Faults
from featherpose.datasets.marks import Marked, Subject, group, places_of
from featherpose.datasets.values import MALFORMED, describe, number
from featherpose.media.images import PICTURE_SUFFIXES


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content and "imagePath" in content


def read(path: Path, content: Any, faults: Faults) -> Iterator[Marked]:
    points, boxes = [], {}
    try:
        for position, shape in enumerate(content["shapes"]):
            kind, owner, name = shape.get("shape_type"), shape.get("group_id"), str(shape["label"])
            places = [(number(x, "x"), number(y, "y")) for x, y in shape["points"]]
            if kind == "point":
                points.append((owner, name, places[0]))
            elif kind == "rectangle":
                box = geometry.box_around(np.array(places))
                boxes[("box", position) if owner is None else owner] = Subject({}, box, name)
            else:
                faults.note(path.parent, "leaving out shapes other than points and rectangles")
        tried = places_of(str(content["imagePath"]), path.parent, path.parent / ".." / "images")
        # A picture and its labels are often renamed together.
        if (suffix := tried[0].suffix).lower() in PICTURE_SUFFIXES:
            tried.insert(0, path.with_suffix(suffix))
        sides = [int(number(content.get(key) or 0, key)) for key in ("imageWidth", "imageHeight")]
        size = (sides[0], sides[1]) if min(sides) > 0 else None
        yield Marked(str(path), list(dict.fromkeys(tried)), group(points, boxes), size)
    except MALFORMED as error:
        faults.error(path, describe(error))
