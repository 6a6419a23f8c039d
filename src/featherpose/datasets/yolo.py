"""YOLO pose labels, as Ultralytics, Roboflow and CVAT lay them out."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset, Faults, split_name
from featherpose.datasets.instances import Instance, assemble, read_points
from featherpose.datasets.skeletons import read_skeleton
from featherpose.datasets.values import identifier
from featherpose.datasets.yolo_files import check_pairing, label_file, split_files
from featherpose.errors import FeatherposeError
from featherpose.files import natural_key, read_text
from featherpose.geometry import Size
from featherpose.media.images import picture_size
from featherpose.skeleton import COCO, Skeleton, unnamed_points

_MOST_POINTS = 1000
_FAR_OUTSIDE = 0.5  # of the picture; a value beyond this is no fraction of it
_NAME_KEYS = ("kpt_names", "keypoint_names", "keypoints", "node_names")


def read_yaml(path: Path) -> dict[str, Any]:
    """A dataset's YAML, with its keys in lower case."""
    try:
        data = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise FeatherposeError(
            f"{path}: not valid YAML ({' '.join(str(error).split())})"
        ) from error
    return (
        {str(key).lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
    )


def read_yolo(path: Path, config: dict[str, Any], faults: Faults) -> list[tuple[str, Dataset]]:
    """Each split that the YAML at `path` names."""
    shape = _read_shape(path, config.get("kpt_shape"))
    skeleton = _read_skeleton(path, config, shape[0], faults)
    home = path.resolve().parent  # CVAT exports each split on its own
    folder = home.parent.name if split_name(home.name) and home.name.isalpha() else home.name
    classes = _class_names(config.get("names"))
    splits = []
    for split, key, files in split_files(path, config, faults):
        pictures = []
        for file in files:
            try:
                size = picture_size(file)
                rows = list(_read_rows(label_file(file), shape, size, path, faults))
            except FeatherposeError as error:
                faults.failed(error)
                continue
            pictures.append(assemble(file.stem, file, size, shape[0], rows, faults))
        check_pairing(path, key, files, faults)
        used = {id: str(id) for picture in pictures for id in picture.categories}
        data = Dataset(f"{folder} ({split})", skeleton, pictures, categories=used | classes)
        splits.append((split, data))
    if not splits:
        raise FeatherposeError(f"{path}: names no pictures under train, val or test")
    return splits


def _read_shape(path: Path, written: Any) -> tuple[int, int]:
    with suppress(TypeError, ValueError):
        parts = re.findall(r"[\d.]+", written) if isinstance(written, str) else written
        match [identifier(part) for part in parts]:
            case [int(count), 2 | 3 as values] if 0 < count <= _MOST_POINTS:
                return count, int(values)
    raise FeatherposeError(f"{path}: needs kpt_shape, as [number of points, 2 or 3]")


def _class_names(names: Any) -> dict[int | str, str]:
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict):
        return {}
    return {identifier(str(id)): name for id, name in names.items() if isinstance(name, str)}


def _read_skeleton(path: Path, config: dict[str, Any], count: int, faults: Faults) -> Skeleton:
    key = next((key for key in _NAME_KEYS if config.get(key)), None)
    names = config[key] if key else None
    if isinstance(names, dict):  # by class, or by index
        names = [names[key] for key in sorted(names, key=lambda key: natural_key(str(key)))]
    if isinstance(names, list) and isinstance(names[0], list):
        if any(other != names[0] for other in names):
            raise FeatherposeError(
                f"{path}: its classes name different points. Export each on its own."
            )
        names = names[0]
    flip = config.get("flip_idx")
    cocos = isinstance(flip, list) and list(map(str, flip)) == list(map(str, COCO.flip_order))
    if names is None and cocos and count == len(COCO):
        faults.note(path, "17 unnamed points with COCO's flip_idx are taken as COCO's skeleton")
        return COCO
    names = names or list(unnamed_points(count))
    if not isinstance(names, list) or len(names) != count:
        raise FeatherposeError(f"{path}: kpt_shape has {count} points, so it needs {count} names")
    if sleap := key == "node_names":
        faults.mend(path, "SLEAP's node_names name the points, and its limbs count from 0", "note")
        flip = None if flip == list(range(count)) else flip  # all that SLEAP ever writes
    sigmas = config.get("kpt_oks_sigmas") or config.get("sigmas")
    return read_skeleton(path, faults, names, config.get("skeleton"), sigmas, flip, sleap)


def _read_rows(
    path: Path, shape: tuple[int, int], size: Size, config_path: Path, faults: Faults
) -> Iterator[Instance]:
    """The well-formed rows of a label file. Each other row is a fault."""
    lines = read_text(path).splitlines() if path.exists() else []
    for number, line in enumerate(lines, 1):
        if cells := re.findall(r'[^\s,;"\x1a]+', line.partition("#")[0]):
            place = f"{path}:{number}"
            try:
                yield _parse_row(cells, shape, size, place, config_path, faults)
            except ValueError as error:
                decimal_commas = re.search(r"\d,\d", line) and "." not in line
                hint = "; write decimals with a point, not a comma" if decimal_commas else ""
                faults.error(place, f"{error}{hint}")


def _parse_row(
    cells: list[str],
    shape: tuple[int, int],
    size: Size,
    place: str,
    config_path: Path,
    faults: Faults,
) -> Instance:
    if len(cells) != (due := 5 + shape[0] * shape[1]):
        raise ValueError(f"has {len(cells)} columns, where {due} are due")
    row = np.array([float(cell) for cell in cells])
    if not np.isfinite(row[:5]).all():
        raise ValueError("holds a value that is not a finite number")
    if row[0] < 0 or row[0] % 1:
        raise ValueError(f"the class {cells[0]} is not a whole number")
    if row[3:5].min() < 0:
        raise ValueError("the box has a negative width or height")
    points, visibility = read_points(row[5:].reshape(shape), config_path, faults)
    labelled = points[visibility > ABSENT]
    if len(labelled) and not row[1:5].any():
        raise ValueError("has points, but its box is all zeros")
    beyond = np.abs(np.concatenate([row[1:5], labelled.ravel()]) - 0.5).max() - 0.5
    if beyond > _FAR_OUTSIDE:
        raise ValueError("lies far outside 0..1; values must be fractions of the picture's size")
    if beyond > 0:
        faults.warning(place, "lies just outside 0..1")
    centre, sides = row[1:3] * size - 0.5, row[3:5] * size
    box = np.concatenate([centre - sides / 2, centre + sides / 2])
    area = geometry.AREA_OF_BOX * float(sides.prod()) or None
    return Instance(place, int(row[0]), box, points * size - 0.5, visibility, area)
