"""Reading what others predicted: COCO results files of poses or of boxes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.evaluation.metrics import Predictions
from featherpose.files import read_json
from featherpose.geometry import Array
from featherpose.progress import say
from featherpose.skeleton import COCO


def read_poses(path: Path, data: Dataset) -> list[Predictions]:
    count = len(data.skeleton)
    with _records(path, data, f"{3 * count} keypoints values") as grouped:
        if any("bbox" in record for records in grouped for record in records):
            say(f"{path}: its bbox fields are ignored, since they would shift APm and APl.")
        return [
            Predictions(
                _column(records, "keypoints", 3 * count).reshape(-1, count, 3)[..., :2],
                _scores(records),
            )
            for records in grouped
        ]


def read_boxes(path: Path, data: Dataset) -> list[tuple[Array, Array]]:
    """Each picture's boxes as x1 y1 x2 y2, and their scores."""
    with _records(path, data, "a bbox") as grouped:
        found = []
        for records in grouped:
            if data.skeleton == COCO:  # a general detector's file holds other things too
                records = [record for record in records if record.get("category_id", 1) == 1]
            boxes = _column(records, "bbox", 4)
            boxes[:, 2:] += boxes[:, :2]
            found.append((boxes, _scores(records)))
        return found


def _column(records: list[Any], key: str, width: int) -> Array:
    values = np.array([record[key] for record in records], float).reshape(len(records), width)
    if not np.isfinite(values).all():
        raise ValueError(key)
    return values


def _scores(records: list[Any]) -> Array:
    return _column(records, "score", 1)[:, 0]


class _Finder:
    """The picture that a record means: by its `file_name`, or its `image_id` as an id or a name."""

    def __init__(self, path: Path, data: Dataset) -> None:
        self.path = path
        self.by_id: dict[str, list[int]] = defaultdict(list)
        self.by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for i, picture in enumerate(data.pictures):
            self.by_id[str(picture.id)].append(i)
            for ending in _endings((*picture.path.parent.parts, picture.path.stem)):
                self.by_ending[ending].append(i)

    def __call__(self, record: Any) -> int | None:
        id = str(record["image_id"])
        name = PureWindowsPath(record.get("file_name") or "")
        options = [
            self._named((*name.parent.parts, name.stem)),
            self.by_id.get(id, []),
            self._named((id,)),
        ]
        if unique := next((found for found in options if len(found) == 1), None):
            return unique[0]
        if any(options):
            raise FeatherposeError(
                f"{self.path}: several pictures are called {id}. Give each record a file_name with "
                "its folder."
            )
        return None

    def _named(self, parts: tuple[str, ...]) -> list[int]:
        return next((self.by_ending[end] for end in _endings(parts) if end in self.by_ending), [])


def _endings(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """A name under its last three folders, then two, one and none."""
    name = str(int(parts[-1])) if parts[-1].isdecimal() else parts[-1]  # 000123.jpg has the id 123
    return [(*parts[-count:-1], name) for count in (4, 3, 2, 1)]


@contextmanager
def _records(path: Path, data: Dataset, content: str) -> Iterator[list[list[Any]]]:
    """The records of each picture, best first."""
    find = _Finder(path, data)
    grouped: list[list[Any]] = [[] for _ in data.pictures]
    records = read_json(path)
    try:
        strangers = []
        for record in sorted(records, key=lambda record: -record["score"]):
            if (index := find(record)) is None:
                strangers.append(record["image_id"])
            else:
                grouped[index].append(record)
        if strangers:
            problem = (
                f"{path}: {len(strangers)} records are for images that {data.name} lacks, "
                f"such as {strangers[0]}"
            )
            if len(strangers) == len(records):
                raise FeatherposeError(problem)
            say(f"{problem}. They are left out.")
        yield grouped
    except (KeyError, TypeError, ValueError) as error:
        raise FeatherposeError(
            f"{path}: not COCO results for this data: a list of records, each with an image_id, "
            f"a score and {content}"
        ) from error
