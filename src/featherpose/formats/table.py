"""The tidy CSV, with one row a point, and what every CSV of ours shares."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from featherpose.files import atomic
from featherpose.formats.results import Results
from featherpose.poses import Frame, rounded

Row = list[Any]

COLUMNS = ["frame", "time", "id", "joint", "x", "y", "x_raw", "y_raw", "score"]


def as_text(name: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def person_ids(frame: Frame) -> list[int]:
    """Track ids, or in a picture each person's rank from 1."""
    ids = frame.poses.ids
    return list(range(1, len(frame.poses) + 1)) if ids is None else ids.tolist()


def rows(frame: Frame) -> Iterator[Row]:
    """A frame with nobody in it has one row, with only its index and time."""
    poses, when = frame.poses, [frame.index, round(frame.time, 6)]
    if not len(poses):
        yield when + [""] * (len(COLUMNS) - len(when))
    names = [as_text(name) for name in poses.skeleton.names]
    columns = rounded(poses.keypoints, 2), rounded(frame.raw.keypoints, 2)
    for id, *person in zip(
        person_ids(frame), *columns, rounded(poses.keypoint_scores, 4), strict=True
    ):
        for name, point, raw, score in zip(names, *person, strict=True):
            yield [*when, id, name, *point, *raw, score]


def write(path: Path, results: Results) -> None:
    write_csv(path, [COLUMNS, *(row for frame in results for row in rows(frame))])
