"""labelme's JSON: one file a picture, in which shapes of one `group_id` are one animal."""

import base64
import os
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
        yield Marked(str(path), _places(path, content), group(points, boxes), size)
    except MALFORMED as error:
        faults.error(path, describe(error))


def _places(path: Path, content: Any) -> list[Path]:
    """A picture and its labels are often renamed together."""
    written = str(content["imagePath"])
    renamed = path.with_name(path.stem + PureWindowsPath(written).suffix)
    found = places_of(written, path.parent, path.parent / ".." / "images")
    return list(dict.fromkeys([*found, renamed]))
