"""Our own results: JSON for a picture, and JSON Lines for a clip."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.files import (
    PathLike,
    check_header,
    check_path,
    header,
    naming,
    read_json,
    write_json,
)
from featherpose.geometry import Size
from featherpose.poses import Frame, Poses, rounded
from featherpose.skeleton import Skeleton

VERSION = 1


@dataclass(frozen=True)
class Results:
    """A results file. Iterating reads its frames one at a time; a picture is one frame."""

    path: Path
    source: str
    size: Size
    skeleton: Skeleton
    job: str  # a digest of the input and the settings, by which a rerun knows finished work
    drawn: bool | None = None  # whether a drawing lies beside it; 0.1.0 did not say
    clock: str | None = None  # what timed a clip's frames
    source_bytes: int | None = None  # of a clip's file, which tell it from others of its name

    @property
    def is_clip(self) -> bool:
        return self.path.suffix.lower() == ".jsonl"

    def __iter__(self) -> Iterator[Frame]:
        if not self.is_clip:
            yield self._frame(read_json(self.path) | {"index": 0, "time": 0.0}, self.path)
            return
        lines = _lines(self.path)
        next(lines)
        for number, record in lines:
            yield self._frame(record, f"{self.path}:{number}")

    def _frame(self, record: Any, place: PathLike) -> Frame:
        try:
            people = record["people"]
            raw = poses = Poses.from_people(people, self.skeleton, tracked=self.is_clip)
            if self.is_clip:
                raw = replace(poses, keypoints=np.array([p["raw_keypoints"] for p in people]))
            return Frame(record["index"], record["time"], None, poses, raw)
        except (KeyError, TypeError, ValueError, FeatherposeError) as error:
            raise FeatherposeError(f"{place}: the record is damaged ({error})") from error

    def opening(self) -> dict[str, Any]:
        about: dict[str, Any] = {
            "job": self.job,
            "source": self.source,
            "width": self.size[0],
            "height": self.size[1],
        }
        notes = {"drawn": self.drawn, "clock": self.clock, "source_bytes": self.source_bytes}
        about |= {key: value for key, value in notes.items() if value is not None}
        return header("results", VERSION) | about | {"skeleton": self.skeleton.to_dict()}

    def write_picture(self, poses: Poses) -> None:
        write_json(self.path, self.opening() | poses.to_dict())


def frame_line(frame: Frame) -> str:
    people = frame.poses.to_dict()["people"]
    for person, raw in zip(people, rounded(frame.raw.keypoints, 2), strict=True):
        person["raw_keypoints"] = raw
    return json.dumps({"index": frame.index, "time": round(frame.time, 6), "people": people}) + "\n"


def read_results(path: PathLike) -> Results:
    """Open what `featherpose predict` wrote for a picture (.json) or a clip (.jsonl)."""
    path = check_path("path", path)
    is_clip = path.suffix.lower() == ".jsonl"
    first: Any = next(_lines(path), (0, None))[1] if is_clip else read_json(path)
    check_header(first, "results", VERSION, path)
    try:
        size, skeleton = (first["width"], first["height"]), Skeleton.from_dict(first["skeleton"])
        notes = map(first.get, ("drawn", "clock", "source_bytes"))
        return Results(path, first["source"], size, skeleton, first["job"], *notes)
    except (KeyError, TypeError, ValueError) as error:
        raise FeatherposeError(f"{path}: the header is damaged ({error})") from error


def _lines(path: Path) -> Iterator[tuple[int, Any]]:
    """The numbered records. A last line that was cut off as it was written is left out."""
    with naming(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except ValueError as error:
                if line.endswith(b"\n"):
                    raise FeatherposeError(f"{path}:{number}: not valid JSON ({error})") from error
