"""Reading what others predicted: COCO results files of poses or of boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.datasets.values import corners, describe, identifier, number, numbers
from featherpose.errors import FeatherposeError, counted
from featherpose.evaluation import mismatch
from featherpose.evaluation.matching import Record, match_pictures, shared_points
from featherpose.evaluation.metrics import Predictions
from featherpose.files import read_json
from featherpose.geometry import Array
from featherpose.progress import say
from featherpose.skeleton import COCO, Skeleton


@dataclass(frozen=True)
class GivenPoses:
    labels: Dataset  # of the points that the results have
    predictions: list[Predictions]
    matched: str  # how, in words


def read_poses(path: Path, data: Dataset, others: Sequence[Path]) -> GivenPoses:
    """Match each record to its picture, its category and the data's points, or refuse."""
    content = _content(path)
    skeleton = _named_points(path, content)
    own = skeleton or data.skeleton
    records = _records(path, content, lambda record: _keypoints(record, own))
    if any("bbox" in record for record in content):
        say(f"{path}: its bbox fields are ignored, since they would shift APm and APl.")
    order = list(range(len(own)))
    by_name = own.named and data.skeleton.named and skeleton is not None
    if by_name or len(own) != len(data.skeleton):
        data, order = shared_points(data, own, f"The points of {path}")

    # Our models have one class, whatever its id. Release 0.1.0 named no points in its results.
    used = {each.category for each in records}
    earlier = used == {1} and all(each.file_name or each.tracked for each in records)
    ours = len(used) == 1 and (skeleton is not None or earlier)
    if data.coco_ids and not ours:
        records = _of_categories(path, records, list(data.categories))
    by_category = data.coco_ids and not ours and len(data.categories) > 1
    by_category = by_category and all(each.category is not None for each in records)

    def predictions(groups: Sequence[list[Record]]) -> list[Predictions]:
        return [
            Predictions(
                np.reshape([each.values for each in group], (-1, len(own), 2))[:, order],
                np.array([each.score for each in group]),
                categories=tuple(each.category for each in group) if by_category else None,
            )
            for group in groups
        ]

    match = match_pictures(path, records, data, others)
    found = predictions(match.grouped())
    mismatch.check_units(path, data, np.concatenate([guess.keypoints for guess in found]))
    if not by_name:
        mismatch.check_point_order(path, data, found)
    if match.numbered:
        shifted = {step: predictions(match.grouped(step)) for step in (-1, 1)}
        mismatch.check_numbering(path, data, found, shifted)
    words = f"pictures by {match.by}, points by {'name' if by_name else 'order'}"
    return GivenPoses(data, found, words + ", each category on its own" * by_category)


def read_boxes(path: Path, data: Dataset, others: Sequence[Path]) -> list[tuple[Array, Array]]:
    """Each picture's boxes as x1 y1 x2 y2, and their scores."""
    records = _records(path, _content(path), lambda record: corners(record["bbox"]))
    mismatch.check_units(path, data, np.array([each.values for each in records]))
    used = {each.category for each in records}
    if len(used) > 1:  # a general detector finds other things too
        if data.skeleton == COCO:  # whose classes count from 1, and YOLO's from 0
            records = _of_categories(path, records, [0 if 0 in used else 1])
        elif data.coco_ids:
            records = _of_categories(path, records, list(data.categories))
    return [
        (np.reshape([each.values for each in group], (-1, 4)), np.array([e.score for e in group]))
        for group in match_pictures(path, records, data, others).grouped()
    ]


def _content(path: Path) -> list[Any]:
    content = None if path.suffix.lower() == ".jsonl" else read_json(path)
    if not isinstance(content, list):
        raise FeatherposeError(
            f"{path}: not COCO results, which are a list of records, as predict --format coco "
            "writes them"
        )
    return content


def _records(path: Path, content: list[Any], values: Callable[[Any], Array]) -> list[Record]:
    """Best first."""
    records = []
    for position, record in enumerate(content, 1):
        place = f"{path}: record {position}"
        try:
            if not isinstance(record, dict):
                raise ValueError("it is not an object with an image_id and a score")
            image = identifier(record["image_id"])
            place += f", of image {image}"
            category, frame = (
                None if record.get(key) is None else identifier(record[key])
                for key in ("category_id", "frame")
            )
            score, name = number(record["score"], "score"), str(record.get("file_name") or "")
            records.append(
                Record(image, name, frame, "track_id" in record, category, score, values(record))
            )
        except (KeyError, TypeError, ValueError, FeatherposeError) as error:
            raise FeatherposeError(f"{place}: {describe(error)}") from error
    return sorted(records, key=lambda record: -record.score)


def _named_points(path: Path, content: list[Any]) -> Skeleton | None:
    """The points of the first record that names them, as ours do."""
    named = (each.get("keypoint_names") for each in content if isinstance(each, dict))
    try:
        return next((Skeleton.from_names(names) for names in named if names), None)
    except FeatherposeError as error:
        raise FeatherposeError(f"{path}: keypoint_names: {error}") from error


def _keypoints(record: Any, skeleton: Skeleton) -> Array:
    values = numbers(record["keypoints"], "keypoints")
    if values.size != 3 * len(skeleton):
        raise ValueError(
            f"has {values.size} values, where {3 * len(skeleton)} keypoints values are due"
        )
    points = values.reshape(-1, 3)[:, :2]
    if not np.isfinite(points).all():
        raise ValueError(f"point {np.isfinite(points).all(1).argmin()} is not a finite number")
    if (names := tuple(record.get("keypoint_names") or skeleton.names)) != skeleton.names:
        order = [i for i in Skeleton.from_names(names).find(skeleton.names) if i is not None]
        if len(order) != len(skeleton) or len(names) != len(skeleton):
            raise ValueError("its keypoint_names are not those of the records before it")
        return points[order]
    return points


def _of_categories(path: Path, records: list[Record], wanted: list[int | str]) -> list[Record]:
    kept = [each for each in records if each.category is None or each.category in wanted]
    if others := sorted({str(each.category) for each in records} - {"None", *map(str, wanted)}):
        problem = (
            f"{path}: has {counted(len(records) - len(kept), 'record')} with the category_id "
            f"{', '.join(others[:5])}{', ...' * (len(others) > 5)}, but the labels' is "
            f"{' or '.join(map(str, wanted))}"
        )
        if not kept:
            raise FeatherposeError(problem)
        say(f"{problem}. They are left out.")
    return kept
