"""YOLO pose labels, as Ultralytics, Roboflow and CVAT lay them out."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, VISIBLE, Dataset, Faults, Picture, split_name
from featherpose.datasets.paths import find_below, fold
from featherpose.errors import FeatherposeError
from featherpose.files import natural_key, read_text, visible_files
from featherpose.geometry import Array
from featherpose.media.images import is_picture, picture_size
from featherpose.skeleton import COCO, Pairs, Skeleton, unnamed_points

_MOST_POINTS = 1000
_FAR_OUTSIDE = 0.5  # of the picture; a value beyond this is no fraction of it


def read_yaml(path: Path) -> dict[str, Any]:
    """A dataset's YAML, with its keys in lower case."""
    try:
        data = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise FeatherposeError(
            f"{path}: not valid YAML ({' '.join(str(error).split())})"
        ) from error
    return (
        {str(key).lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
    )


def read_yolo(path: Path, config: dict[str, Any], faults: Faults) -> list[tuple[str, Dataset]]:
    """Each split that the YAML at `path` names."""
    match config.get("kpt_shape"):
        case [int(count), 2 | 3 as values] if 0 < count <= _MOST_POINTS:
            skeleton = _read_skeleton(path, config, count, faults)
        case _:
            raise FeatherposeError(f"{path}: needs kpt_shape, as [number of points, 2 or 3]")
    home = path.resolve().parent  # CVAT exports each split on its own
    folder = home.parent.name if split_name(home.name) and home.name.isalpha() else home.name
    splits, classes = [], set()
    for key, places in config.items():
        split = "train" if key == "default" else split_name(key)
        if split is None or not places or not isinstance(places, str | list):
            continue
        files = [
            file
            for place in (places if isinstance(places, list) else [places])
            for file in _picture_files(path, config, key, str(place), faults)
        ]
        pictures = []
        for file in dict.fromkeys(files):
            try:
                size = picture_size(file)
            except FeatherposeError as error:
                faults.failed(error)
                continue
            rows = _read_rows(_label_file(file), count, values, faults)
            classes |= set(rows[:, 0].tolist())
            pictures.append(_picture(file, size, rows, count, values))
        _check_pairing(path, key, files, faults)
        splits.append((split, Dataset(f"{folder} ({split})", skeleton, pictures)))
    if not splits:
        raise FeatherposeError(f"{path}: names no pictures under train, val or test")
    named = config.get("names")
    if (total := max(len(classes), len(named) if isinstance(named, list | dict) else 0)) > 1:
        faults.note(path, f"{total} classes share one skeleton, and count as one class")
    return splits


def _read_skeleton(path: Path, config: dict[str, Any], count: int, faults: Faults) -> Skeleton:
    names = next(
        (config[k] for k in ("kpt_names", "keypoint_names", "keypoints") if config.get(k)), None
    )
    if isinstance(names, dict):  # by class, or by index
        names = [names[key] for key in sorted(names, key=lambda key: natural_key(str(key)))]
    if isinstance(names, list) and isinstance(names[0], list):
        if any(other != names[0] for other in names):
            raise FeatherposeError(
                f"{path}: its classes name different points. Export each on its own."
            )
        names = names[0]
    flip = config.get("flip_idx")
    if names is None and flip == COCO.flip_order and count == len(COCO):
        faults.note(path, "17 unnamed points with COCO's flip_idx are taken as COCO's skeleton")
        return COCO
    names = names or list(unnamed_points(count))
    if not isinstance(names, list) or len(names) != count:
        raise FeatherposeError(f"{path}: kpt_shape has {count} points, so it needs {count} names")
    pairs = _flip_pairs(path, flip, count, faults)
    try:
        sigmas = config.get("kpt_oks_sigmas") or config.get("sigmas")
        skeleton = Skeleton.from_labels(names, config.get("skeleton") or (), pairs, sigmas)
    except (FeatherposeError, TypeError, ValueError) as error:
        raise FeatherposeError(f"{path}: {error}") from error
    if pairs and set(map(frozenset, pairs)) != set(map(frozenset, skeleton.flip_pairs)):
        faults.warning(
            path, "flip_idx disagrees with the left and right names, so the names decide"
        )
    return skeleton


def _flip_pairs(path: Path, flip: Any, count: int, faults: Faults) -> Pairs:
    if flip is None:
        return ()
    identity = list(range(count))
    valid = (
        isinstance(flip, list) and all(type(i) is int for i in flip) and sorted(flip) == identity
    )
    if not valid or [flip[i] for i in flip] != identity:
        faults.warning(path, f"flip_idx does not swap {count} points in pairs, so it is not used")
        return ()
    if flip == identity:
        faults.warning(
            path,
            "flip_idx is the identity, which would swap left and right in mirrored pictures, so it "
            "is not used",
        )
    return tuple((i, j) for i, j in enumerate(flip) if i < j)


def _picture_files(
    path: Path, config: dict[str, Any], key: str, written: str, faults: Faults
) -> list[Path]:
    home = path.parent
    root = find_below(home, str(config.get("path") or "."))
    # Roboflow writes ../train/images for a folder that lies beside the YAML.
    tries = [
        (base, text)
        for text in (re.sub(r"^(\.\.[/\\])+", "", written), written)
        for base in (root, home)
    ]
    places = [base / text for base, text in tries]
    for base, text in tries:
        found = find_below(base, text)
        # Dropping folders must not turn test/images into all the images.
        if split_name(os.path.relpath(found, base)) == split_name(
            "/".join(PureWindowsPath(text).parts[-2:])
        ):
            places.append(found)
    place = next((place for place in places if place.exists()), None)
    if place is None:
        # Roboflow's YAML names all three splits, even those that it does not export.
        report = faults.error if split_name(key) == "train" else faults.warning
        report(path, f"{key}: {written} is not there")
        return []
    if place.is_dir():
        return [file for file in visible_files(place) if is_picture(file)]
    lines = (line.strip() for line in read_text(place).splitlines())
    return [find_below(place.parent, line) for line in lines if line]


def _label_file(picture: Path) -> Path:
    """The last `images` folder of the path becomes `labels`; with none, labels lie beside."""
    name = picture.with_suffix(".txt").name
    for folder in picture.parents:
        if fold(folder.name) == "images":
            wanted = ("labels", *picture.parent.relative_to(folder).parts, name)
            if (found := find_below(folder.parent, "/".join(wanted), whole=True)).exists():
                return found
            break
    return find_below(picture.parent, name)


def _check_pairing(path: Path, key: str, files: list[Path], faults: Faults) -> None:
    labels = [label for label in map(_label_file, dict.fromkeys(files)) if label.exists()]
    if bare := len(set(files)) - len(labels):
        faults.warning(path, f"{bare} pictures of {key} have no label file, and count as empty")
    seen: set[Path] = set()
    for label in labels:
        if label in seen:
            faults.error(label, "two pictures share this label file")
        seen.add(label)
    stems = {fold(file.stem) for file in _neighbours(files)} | {"classes"}
    for folder in sorted({label.parent for label in labels}):
        for label in sorted(folder.iterdir()):
            stray = label.suffix.lower() == ".txt" and fold(label.stem) not in stems
            if stray and not label.name.startswith("."):
                faults.warning(label, "has no picture")


def _neighbours(files: list[Path]) -> list[Path]:
    """Every picture in the folders of `files`, since a list file may name only some."""
    folders = {file.parent for file in files if file.parent.is_dir()}
    return [file for folder in folders for file in folder.iterdir() if is_picture(file)]


def _read_rows(path: Path, count: int, values: int, faults: Faults) -> Array:
    """The well-formed rows of a label file. Each other row is a fault."""
    rows: dict[bytes, Array] = {}
    try:
        lines = read_text(path).splitlines() if path.exists() else []
    except FeatherposeError as error:
        faults.failed(error)
        lines = []
    for number, line in enumerate(lines, 1):
        if cells := re.findall(r"[^\s,;]+", line):
            try:
                row, outside = _parse_row(cells, count, values)
            except ValueError as error:
                decimal_commas = re.search(r"\d,\d", line) and "." not in line
                hint = "; write decimals with a point, not a comma" if decimal_commas else ""
                faults.error(f"{path}:{number}", f"{error}{hint}")
                continue
            if outside:
                faults.warning(f"{path}:{number}", "lies just outside 0..1")
            if row.tobytes() in rows:
                faults.warning(f"{path}:{number}", "repeats an earlier row, and is left out")
            rows[row.tobytes()] = row
    return np.array(list(rows.values())).reshape(-1, 5 + count * values)


def _parse_row(cells: list[str], count: int, values: int) -> tuple[Array, bool]:
    if len(cells) != 5 + count * values:
        raise ValueError(f"has {len(cells)} columns, where {5 + count * values} are due")
    row = np.array([float(cell) for cell in cells])
    points = row[5:].reshape(count, values)
    if not np.isfinite(row).all():
        raise ValueError("holds a value that is not a finite number")
    if row[0] < 0 or row[0] % 1:
        raise ValueError(f"the class {cells[0]} is not a whole number")
    if row[3:5].min() <= 0:
        raise ValueError("the box has no width or no height")
    if values == 3 and not set(points[:, 2].tolist()) <= {0, 1, 2}:
        raise ValueError("a visibility is not 0, 1 or 2")
    used = np.concatenate([row[1:5], points[_visibility(points) > ABSENT, :2].ravel()])
    beyond = np.abs(used - 0.5).max() - 0.5
    if beyond > _FAR_OUTSIDE:
        raise ValueError("lies far outside 0..1; values must be fractions of the picture's size")
    return row, bool(beyond > 0)


def _visibility(points: Array) -> Array:
    """With no column for it, a point at (0, 0) or at negative x and y is not labelled."""
    if points.shape[-1] == 3:
        return points[..., 2].astype(np.int8)
    return np.where((points <= 0).all(-1), ABSENT, VISIBLE).astype(np.int8)


def _picture(path: Path, size: geometry.Size, rows: Array, count: int, values: int) -> Picture:
    points = rows[:, 5:].reshape(-1, count, values)
    centres, sides = rows[:, 1:3] * size - 0.5, rows[:, 3:5] * size
    return Picture(
        path.stem,
        path,
        size,
        boxes=np.concatenate([centres - sides / 2, centres + sides / 2], 1),
        keypoints=points[..., :2] * size - 0.5,
        visibility=_visibility(points),
        areas=geometry.AREA_OF_BOX * sides.prod(1),
        crowd=np.zeros(len(rows), bool),
    )
