"""COCO keypoint results. They carry no `bbox`, which would change the area in pycocotools."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.files import atomic
from featherpose.formats.results import Results
from featherpose.poses import Poses, rounded


def records(poses: Poses, image_id: int | str, **more: Any) -> Iterator[dict[str, Any]]:
    triples = np.concatenate([poses.keypoints, poses.keypoint_scores[..., None]], -1)
    for i, score in enumerate(rounded(poses.scores, 4)):
        track = {} if poses.ids is None else {"track_id": int(poses.ids[i])}
        keypoints = rounded(triples[i].ravel(), 3)
        yield (
            {"image_id": image_id, "category_id": 1, "keypoints": keypoints, "score": score}
            | track
            | more
        )


def write_records(path: Path, found: Iterable[dict[str, Any]]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write("[")
        for i, record in enumerate(found):
            file.write(("," if i else "") + "\n" + json.dumps(record))
        file.write("\n]\n")


def write(path: Path, clip: Results) -> None:
    """A frame's index is its image id."""
    write_records(path, (record for frame in clip for record in records(frame.poses, frame.index)))
