"""COCO keypoint results. They carry no `bbox`, which would change the area in pycocotools."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.files import atomic
from featherpose.formats.results import Results
from featherpose.media.sources import frame_files
from featherpose.poses import Poses, rounded


def records(poses: Poses, image_id: int | str, **more: Any) -> Iterator[dict[str, Any]]:
    """Each names its points, by which `evaluate` matches them to the labels'."""
    triples = np.concatenate([poses.keypoints, poses.keypoint_scores[..., None]], -1)
    about = {"image_id": image_id, "category_id": poses.skeleton.category_id}
    names = {"keypoint_names": list(poses.skeleton.names)}
    for i, score in enumerate(rounded(poses.scores, 4)):
        track = {} if poses.ids is None else {"track_id": int(poses.ids[i])}
        pose = {"keypoints": rounded(triples[i].ravel(), 3), "score": score}
        yield about | pose | track | more | names


def write_records(path: Path, found: Iterable[dict[str, Any]]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write("[")
        for i, record in enumerate(found):
            file.write(("," if i else "") + "\n" + json.dumps(record))
        file.write("\n]\n")


def write(path: Path, clip: Results) -> None:
    """A frame's index is its image id, and its `frame`, which says that it is no label file's id.

    A frame from a folder has its picture's name too.
    """
    files = frame_files(Path(clip.source)) if os.path.isdir(clip.source) else []

    def found() -> Iterator[dict[str, Any]]:
        for frame in clip:
            named = {"file_name": files[frame.index].as_posix()} if frame.index < len(files) else {}
            yield from records(frame.poses, frame.index, frame=frame.index, **named)

    write_records(path, found())
