"""Reading what others predicted: COCO results files of poses or of boxes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.evaluation.metrics import Guesses
from featherpose.files import read_json
from featherpose.geometry import Array
from featherpose.progress import say
from featherpose.skeleton import COCO


def read_poses(path: Path, data: Dataset) -> list[Guesses]:
    count = len(data.skeleton)
    with _records(path, data, f"{3 * count} keypoints values") as grouped:
        if any("bbox" in record for records in grouped for record in records):
            say(f"{path}: its bbox fields are ignored, since they would shift APm and APl.")
        return [
            Guesses(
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


@contextmanager
def _records(path: Path, data: Dataset, content: str) -> Iterator[list[list[Any]]]:
    """The records of each picture, best first. A picture goes by its id or its file's name."""
    by_id = {str(picture.id): i for i, picture in enumerate(data.pictures)}
    by_name = {_bare(picture.path.stem): i for i, picture in enumerate(data.pictures)}
    if len(by_name) < len(data):
        by_name = {}
    grouped: list[list[Any]] = [[] for _ in data.pictures]
    records = read_json(path)
    try:
        strangers = []
        for record in sorted(records, key=lambda record: -record["score"]):
            id = str(record["image_id"])
            name = (
                _bare(PureWindowsPath(record["file_name"]).stem) if "file_name" in record else None
            )
            index = by_name.get(name or "", by_id.get(id, by_name.get(_bare(id))))
            if index is None:
                strangers.append(id)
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


def _bare(stem: str) -> str:
    """Tools write the id of 000123.jpg as the number 123."""
    return str(int(stem)) if stem.isdecimal() else stem
