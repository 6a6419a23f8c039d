"""COCO keypoint JSON, as COCO itself, CVAT, Roboflow and FiftyOne lay it out."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, AREA_FROM_BOX, Dataset, Faults, Picture, split_name
from featherpose.datasets.instances import Instance, assemble, read_points
from featherpose.datasets.paths import find_below
from featherpose.datasets.skeletons import read_skeleton
from featherpose.datasets.values import (
    MALFORMED,
    corners,
    describe,
    identifier,
    number,
    numbers,
)
from featherpose.errors import FeatherposeError, counted
from featherpose.geometry import Array, Size
from featherpose.media.images import picture_size
from featherpose.skeleton import Skeleton, unnamed_points

_Id = int | str


def is_coco(data: Any) -> bool:
    return isinstance(data, dict) and all(
        isinstance(data.get(key), list) for key in ("images", "annotations", "categories")
    )


def has_keypoints(data: Any) -> bool:
    """Whether this is a keypoint file, and not the boxes or captions that lie beside one."""
    return is_coco(data) and (
        any(isinstance(each, dict) and "keypoints" in each for each in data["categories"])
        or any(isinstance(each, dict) and each.get("keypoints") for each in data["annotations"])
    )


def read_coco(path: Path, data: Any, faults: Faults) -> Dataset:
    """Read the parsed content of the file at `path`."""
    if not is_coco(data):
        raise FeatherposeError(f"{path}: not COCO JSON (images, annotations and categories)")
    if isinstance(data.get("info"), dict) and data["info"].get("model_labelled"):
        raise FeatherposeError(
            f"{path}: holds a model's guesses, which are not labels. Correct them in CVAT, and "
            "export as COCO Keypoints."
        )
    if not data["annotations"]:
        raise FeatherposeError(
            f"{path}: has no annotations. Label the pictures with a skeleton, and export them "
            "again as COCO Keypoints."
        )
    images, categories = _by_id(path, data, "images", faults), _by_id(path, data, "categories")
    posed = _posed_categories(path, data["annotations"], categories, faults)
    skeleton, orders = _read_categories(path, posed, faults)
    instances = _read_annotations(path, data["annotations"], images, categories, orders, faults)
    pictures = _read_images(path, images, instances, len(skeleton), faults)
    area = _area_source(path, pictures, instances, faults)
    # The file's name alone would not tell a subset from full COCO, or Roboflow's splits apart.
    folder = path.resolve().parent
    folder = folder.parent if folder.name == "annotations" else folder
    names = {id: str(category.get("name", id)) for id, category in posed.items()}
    return Dataset(f"{folder.name}/{path.name}", skeleton, pictures, area, names, coco_ids=True)


def _area_source(
    path: Path, pictures: list[Picture], instances: dict[_Id, list[Instance]], faults: Faults
) -> str:
    given = [
        area in {one.area for one in instances[picture.id]}
        for picture in pictures
        for area in picture.areas.tolist()
    ]
    if all(given):
        return "the labels' own"
    estimated = counted(given.count(False), "annotation")
    faults.note(path, f"{AREA_FROM_BOX} stands in for the area of {estimated}")
    return "the labels' own, or else " * any(given) + AREA_FROM_BOX


def _by_id(path: Path, data: Any, key: str, faults: Faults | None = None) -> dict[_Id, Any]:
    records = {}
    for position, record in enumerate(data[key], 1):
        try:
            id = identifier(record["id"])
        except MALFORMED as error:
            raise FeatherposeError(
                f"{path}: record {position} of its {key} is malformed ({describe(error)})"
            ) from error
        if faults and id in records:
            faults.error(f"{path}: image {id}", "two images have this id")
        records[id] = record
    return records


def _category_of(record: Any, categories: dict[_Id, Any]) -> _Id:
    if "category_id" not in record and len(categories) == 1:
        return next(iter(categories))
    if (id := identifier(record["category_id"])) not in categories:
        raise ValueError(f"no category has the id {id!r}")
    return id


def _posed_categories(
    path: Path, annotations: list[Any], categories: dict[_Id, Any], faults: Faults
) -> dict[_Id, Any]:
    """The annotated categories that have points. Where they name none, the labels give a count."""
    lengths: dict[_Id, Counter[int]] = defaultdict(Counter)
    for record in annotations:
        try:
            id = _category_of(record, categories)
            seen = lengths[id]
            if not categories[id].get("keypoints") and record.get("keypoints"):
                seen[numbers(record["keypoints"], "keypoints").size] += 1
        except MALFORMED:
            continue  # named when the annotations are read
    posed = {id: each for id, each in categories.items() if id in lengths and each.get("keypoints")}
    for id, seen in () if posed else lengths.items():
        if seen and (count := seen.most_common(1)[0][0] // 3):
            posed[id] = categories[id] | {"keypoints": unnamed_points(count)}
            faults.note(
                path, f"{posed[id].get('name', id)!r} names no points, so its {count} are numbered"
            )
    if not posed:
        raise FeatherposeError(
            f"{path}: no annotated category has keypoints. Export as COCO Keypoints."
        )
    return posed


def _read_categories(
    path: Path, categories: dict[_Id, Any], faults: Faults
) -> tuple[Skeleton, dict[_Id, list[int | None]]]:
    """The skeleton, and where its points are in each category."""
    first_id, first = next(iter(categories.items()))
    skeleton = read_skeleton(
        path, faults, first["keypoints"], first.get("skeleton"), first.get("sigmas")
    )
    orders = {}
    for id, category in categories.items():
        own = read_skeleton(path, faults, category["keypoints"], None, None)
        orders[id] = own.find(skeleton.names)
        if None in orders[id] or len(own) != len(skeleton):
            raise FeatherposeError(
                f"{path}: {first.get('name')!r} and {category.get('name')!r} have different "
                "points, and a model has one skeleton. Export each on its own."
            )
        if category.get("name") == category.get("supercategory") == "default":
            faults.distrust(
                path,
                "is Label Studio's COCO export, which merges all the animals of a picture into "
                "one, and writes points in the order of model_index but their names in another. "
                "Export as JSON, which does neither, and put that file in place of this one.",
            )
    return (
        replace(skeleton, category_id=first_id) if isinstance(first_id, int) else skeleton
    ), orders


def _read_annotations(
    path: Path,
    annotations: list[Any],
    images: dict[_Id, Any],
    categories: dict[_Id, Any],
    orders: dict[_Id, Any],
    faults: Faults,
) -> dict[_Id, list[Instance]]:
    instances = defaultdict(list)
    others = 0
    for position, record in enumerate(annotations, 1):
        place = f"{path}: annotation number {position}"
        try:
            place = f"{path}: annotation {record['id']}" if "id" in record else place
            if (image := identifier(record["image_id"])) not in images:
                raise ValueError(f"no image has the id {image!r}")
            if (category := _category_of(record, categories)) not in orders:
                others += 1
                continue
            values = _keypoint_values(record, len(orders[category]))[orders[category]]
            points, visibility = read_points(values, path, faults)
            box = _read_box(record, points[visibility > ABSENT])
            area = number(record.get("area") or 0, "area")
            crowd = bool(number(record.get("iscrowd") or 0, "iscrowd"))
        except MALFORMED as error:
            faults.error(place, describe(error))
            continue
        instances[image].append(
            Instance(place, category, box, points, visibility, area if area > 0 else None, crowd)
        )
    if others:
        faults.note(
            path, f"leaving out {counted(others, 'annotation')} of classes without keypoints"
        )
    return instances


def _keypoint_values(record: Any, count: int) -> Array:
    values = numbers(record.get("keypoints") or [0] * 3 * count, "keypoints")
    if values.size != 3 * count:
        raise ValueError(f"has {values.size} keypoint values, where {3 * count} are due")
    return values.reshape(count, 3)


def _read_box(record: Any, labelled: Array) -> Array:
    """A box that is missing, or all zeros, is the one around the points."""
    box = corners(record.get("bbox") or [0] * 4)
    return geometry.box_around(labelled) if len(labelled) and not box.any() else box


def _picture_folder(path: Path, names: list[str]) -> Path:
    """The folder, among those where the tools put pictures, that holds most of the first names."""
    split = path.stem.removeprefix("person_keypoints_")
    endings = [split, f"images/{split}", split.split("_")[-1], "images", "."]
    endings += [f"{split}/images", "data"]
    if known := split_name(path.stem):
        endings += [known, f"images/{known}", f"{known}/images"]
    folders = [base / end for base in (path.parent, path.parent / "..") for end in endings]

    def found(folder: Path) -> tuple[int, int]:
        """How many are there in some form, and how many as written."""
        loosely = sum(os.path.isfile(find_below(folder, name)) for name in names[:20])
        return loosely, sum(os.path.isfile(folder / name) for name in names[:20])

    return max(folders, key=found).resolve()


def _read_images(
    path: Path,
    images: dict[_Id, Any],
    instances: dict[_Id, list[Instance]],
    count: int,
    faults: Faults,
) -> list[Picture]:
    folder = _picture_folder(path, [str(image.get("file_name")) for image in images.values()])
    pictures, written = [], {}
    for id, image in images.items():
        place = f"{path}: image {id}"
        try:
            file = find_below(folder, name := str(image["file_name"]))
            if b"\0" in os.fsencode(name):
                raise ValueError(f"{name!r} cannot be a file's name")
            size = _read_size(image, file)
        except (*MALFORMED, FeatherposeError) as error:
            faults.error(place, describe(error))
            continue
        if file not in written:
            written[file] = name
        elif written[file] == name:
            faults.warning(place, f"{name} is listed twice, each time with labels of its own")
        else:
            faults.distrust(place, f"{written[file]} and {name} both lead only to {file}")
        pictures.append(assemble(id, file, size, count, instances.get(id, ()), faults))
    return pictures


def _read_size(image: Any, file: Path) -> Size:
    """A size that is missing, or zero, is the picture's own."""
    width, height = (int(number(image.get(key) or 0, key)) for key in ("width", "height"))
    return (width, height) if min(width, height) > 0 else picture_size(file)
