"""COCO keypoint JSON, as COCO itself, CVAT and Roboflow lay it out."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset, Faults, Picture
from featherpose.datasets.paths import find_below
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.skeleton import Skeleton

_Person = tuple[Array, Array, Array, float, bool]  # box, keypoints, visibility, area, crowd


def is_coco(data: Any) -> bool:
    return isinstance(data, dict) and all(
        isinstance(data.get(key), list) for key in ("images", "annotations", "categories")
    )


def has_keypoints(data: Any) -> bool:
    """Whether this is a keypoint file, and not the boxes or captions that lie beside one."""
    return is_coco(data) and any(
        isinstance(category, dict) and "keypoints" in category for category in data["categories"]
    )


def read_coco(path: Path, data: Any, faults: Faults) -> Dataset:
    """Read the parsed content of the file at `path`."""
    if not is_coco(data):
        raise FeatherposeError(f"{path}: not COCO JSON (images, annotations and categories)")
    if not data["annotations"]:
        raise FeatherposeError(
            f"{path}: has no annotations. Label the pictures with a skeleton, and export them "
            "again as COCO Keypoints."
        )
    try:
        skeleton, orders = _read_categories(path, data, faults)
        people = _read_annotations(path, data, skeleton, orders, faults)
        pictures = _read_images(path, data["images"], people, len(skeleton), faults)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FeatherposeError(f"{path}: a record is malformed ({_describe(error)})") from error
    # The file's name alone would not tell a subset from full COCO, or Roboflow's splits apart.
    folder = path.resolve().parent
    folder = folder.parent if folder.name == "annotations" else folder
    return Dataset(f"{folder.name}/{path.name}", skeleton, pictures)


def _describe(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


def _read_categories(
    path: Path, data: Any, faults: Faults
) -> tuple[Skeleton, dict[Any, list[int | None]]]:
    """The skeleton, and where its points are in each category that uses it."""
    used = {record.get("category_id") for record in data["annotations"]}
    categories = [c for c in data["categories"] if c.get("keypoints") and c["id"] in used]
    if not categories:
        raise FeatherposeError(
            f"{path}: no annotated category lists its keypoints. Export as COCO Keypoints."
        )
    first = categories[0]
    try:
        skeleton = Skeleton.from_labels(
            first["keypoints"], first.get("skeleton"), (), first.get("sigmas")
        )
    except FeatherposeError as error:
        raise FeatherposeError(f"{path}: {error}") from error
    orders = {}
    for category in categories:
        order = Skeleton.from_names(map(str, category["keypoints"])).find(skeleton.names)
        if None in order or len(order) != len(category["keypoints"]):
            raise FeatherposeError(
                f"{path}: {first.get('name')!r} and {category.get('name')!r} have different "
                "points, and a model has one skeleton. Export each on its own."
            )
        orders[category["id"]] = order
    if len(categories) > 1:
        faults.note(path, f"{len(categories)} classes share one skeleton, and count as one class")
    return skeleton, orders


def _read_annotations(
    path: Path, data: Any, skeleton: Skeleton, orders: dict[Any, Any], faults: Faults
) -> dict[Any, list[_Person]]:
    image_ids = {image["id"] for image in data["images"]}
    categories = {category["id"] for category in data["categories"]}
    people = defaultdict(list)
    estimated = others = 0
    for number, record in enumerate(data["annotations"], 1):
        try:
            if record["image_id"] not in image_ids:
                raise ValueError(f"no image has the id {record['image_id']!r}")
            if record["category_id"] not in categories:
                raise ValueError(f"no category has the id {record['category_id']!r}")
            if record["category_id"] not in orders:
                others += 1
                continue
            points = _read_points(record, len(skeleton))[orders[record["category_id"]]]
            box = _read_box(record, points)
            area = float(record.get("area") or 0)
            if not area > 0:
                estimated += 1
                area = geometry.AREA_OF_BOX * float(geometry.box_area(box))
        except (KeyError, TypeError, ValueError) as error:
            place = f"{path}: annotation {record.get('id', f'number {number}')}"
            faults.error(place, _describe(error))
            continue
        crowd = bool(record.get("iscrowd"))
        people[record["image_id"]].append((box, points[:, :2], points[:, 2], area, crowd))
    if estimated:
        faults.note(path, f"{estimated} annotations have no area, so 0.53 x the box is used")
    if others:
        faults.note(path, f"{others} annotations of classes without keypoints are left out")
    return people


def _read_points(record: Any, count: int) -> Array:
    values = np.array(record.get("keypoints") or [0] * 3 * count, float)
    if values.shape != (3 * count,):
        raise ValueError(f"has {values.size} keypoint values, where {3 * count} are due")
    points = values.reshape(count, 3)
    if not np.isfinite(values).all() or not set(points[:, 2].tolist()) <= {0, 1, 2}:
        raise ValueError("each keypoint must be x, y and a visibility of 0, 1 or 2")
    return points


def _read_box(record: Any, points: Array) -> Array:
    labelled = points[points[:, 2] > ABSENT, :2]
    if not any(record.get("bbox") or ()) and len(labelled):  # missing, or all zeros
        return geometry.box_around(labelled)
    box = np.array(record["bbox"], float)
    if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0:
        raise ValueError(f"the bbox {record['bbox']} is not x, y, width and height")
    box[2:] += box[:2]
    return box


def _picture_folder(path: Path, names: list[str]) -> Path:
    """The folder, among those where the tools put pictures, that holds most of the first names."""
    split = path.stem.removeprefix("person_keypoints_")
    endings = (split, f"images/{split}", split.split("_")[-1], "images", ".")
    folders = [base / end for base in (path.parent, path.parent / "..") for end in endings]
    best = max(folders, key=lambda f: sum(find_below(f, name).is_file() for name in names[:20]))
    return best.resolve()


def _read_images(
    path: Path, images: list[Any], people: dict[Any, list[_Person]], count: int, faults: Faults
) -> list[Picture]:
    folder = _picture_folder(path, [image["file_name"] for image in images])
    pictures: dict[Any, Picture] = {}
    for image in images:
        if image["id"] in pictures:
            faults.error(f"{path}: image {image['id']}", "two images have this id")
        columns = list(zip(*people.get(image["id"], ()), strict=True)) or [()] * 5
        pictures[image["id"]] = Picture(
            image["id"],
            find_below(folder, image["file_name"]),
            (int(image["width"]), int(image["height"])),
            boxes=np.array(columns[0], float).reshape(-1, 4),
            keypoints=np.array(columns[1], float).reshape(-1, count, 2),
            visibility=np.array(columns[2], np.int8).reshape(-1, count),
            areas=np.array(columns[3], float),
            crowd=np.array(columns[4], bool),
        )
    return list(pictures.values())
