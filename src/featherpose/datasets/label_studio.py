"""Label Studio's own JSON export.

sleap-io's reader drops the boxes, and does not know the `parentID` that ties a point to one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import Faults
from featherpose.datasets.marks import Marked, Subject, group, places_of
from featherpose.datasets.values import MALFORMED, describe, number
from featherpose.errors import counted
from featherpose.geometry import Array, Size
from featherpose.media.images import is_picture

_SHAPES = "keypointlabels", "rectanglelabels", "rectangle"
_SIZE = "original_width", "original_height"
_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def is_export(content: Any) -> bool:
    """Whether it holds tasks that somebody has annotated. A model's predictions do not count."""
    return any(
        isinstance(task, dict) and "data" in task and _annotations(task) for task in _tasks(content)
    )


def read(path: Path, content: Any, faults: Faults) -> Iterator[Marked]:
    skipped, uploads = 0, _uploads(path.parent)
    for position, task in enumerate(_tasks(content), 1):
        place = f"{path}: task number {position}"
        try:
            place = f"{path}: task {task['id']}" if "id" in task else place
            done = [each for each in _annotations(task) if not each.get("was_cancelled")]
            if not done:
                skipped += 1
                continue
            if len(done) > 1:
                faults.note(path, "of a task's annotations, the ground truth or the last is read")
            chosen = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))
            yield Marked(place, _places(path, task["data"], uploads), *_subjects(chosen["result"]))
            for region in chosen["result"]:
                if region["type"] not in (*_SHAPES, "relation"):
                    faults.note(path, f"leaving out regions of the type {region['type']!r:.40}")
        except MALFORMED as error:
            faults.error(place, describe(error))
    if skipped:
        faults.note(path, f"leaving out {counted(skipped, 'task')} that nobody has annotated")


def _tasks(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def _annotations(task: Any) -> Any:
    return task.get("annotations") or task.get("completions") or []


def _uploads(folder: Path) -> dict[str, list[str]]:
    """The pictures' names, by what an upload makes of them: no spaces, and few marks."""
    names = defaultdict(list)
    for name in {file.name for file in (*folder.glob("*"), *folder.glob("images/*"))}:
        names[re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))].append(name)
    return names


def _places(path: Path, data: Any, uploads: dict[str, list[str]]) -> list[Path]:
    """A URL is never fetched. An upload is stored under its own name, after eight hex digits."""
    texts = [value for value in data.values() if isinstance(value, str)]
    links = [unquote(text.split("?d=")[-1].partition("?")[0]) for text in texts]
    written = next((link for link in links if is_picture(Path(link))), None)
    if written is None:
        raise ValueError("its data names no picture file")
    written = re.sub(r"^(\w+://[^/]*)?/*", "", written)
    own = re.sub("^[0-9a-f]{8}-", "", PureWindowsPath(written).name)
    if len(uploads.get(own, ())) == 1:
        [own] = uploads[own]
    folders = path.parent, path.parent / "images"
    return list(dict.fromkeys(places_of(written, *folders) + places_of(own, *folders)))


def _subjects(regions: list[Any]) -> tuple[list[Subject], Size | None]:
    """A point belongs to its parent, or to the box that a relation ties it to."""
    boxes: dict[Any, Subject] = {}
    points, related, size = [], [], None
    for region in regions:
        if region["type"] == "relation":
            related += [(region["from_id"], region["to_id"]), (region["to_id"], region["from_id"])]
        elif region["type"] in _SHAPES:
            width, height = (int(number(region[k], k)) for k in _SIZE)
            size, value = (width, height), region["value"]
            corner = _pixels(value, ("x", "y"), size) - 0.5
            if region["type"] == "keypointlabels":
                if not value["keypointlabels"]:
                    raise ValueError("a point has no name")
                points.append((region, str(value["keypointlabels"][0]), tuple(corner)))
            else:
                sides = _pixels(value, ("width", "height"), size)
                turned = geometry.similarity((0, 0), corner, 1, float(value.get("rotation") or 0))
                box = geometry.box_around(geometry.transform(turned, _CORNERS * sides))
                kind = str(value.get("rectanglelabels"))
                boxes[region.get("id", len(boxes))] = Subject({}, box, kind)
    owners = {a: b for a, b in related if b in boxes}
    owned = [(r.get("parentID") or owners.get(r.get("id")), name, xy) for r, name, xy in points]
    return group(owned, boxes), size


def _pixels(value: Any, keys: tuple[str, str], size: Size) -> Array:
    return np.array([number(value[key], key) for key in keys]) * size / 100
