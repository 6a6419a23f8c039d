"""Making a picture's instances fit to train on and to score against, whatever their format."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, HIDDEN, VISIBLE, Faults, Picture
from featherpose.geometry import Array, Size

_FLAT_PIXELS = 4
_CONFIDENT = 0.5


class Instance(NamedTuple):
    """One label as its file has it, in pixels."""

    place: str  # its file, with the line or the record
    category: int | str
    box: Array  # x1 y1 x2 y2
    keypoints: Array
    visibility: Array
    area: float | None = None
    crowd: bool = False


def read_points(points: Array, path: Path, faults: Faults) -> tuple[Array, Array]:
    """The positions and the visibility of (K, 2 or 3) values.

    With no third column, a point at (0, 0) or at negative x and y is not labelled. A third column
    with fractions in it is a model's confidence.
    """
    positions = points[:, :2]
    if points.shape[1] == 2:
        visibility = np.where((positions > 0).any(1), VISIBLE, ABSENT)
    elif (flags := set(points[:, 2].tolist())) <= {-1, ABSENT, HIDDEN, VISIBLE}:
        visibility = np.maximum(points[:, 2], ABSENT)
    elif all(0 <= flag <= 1 or flag == VISIBLE for flag in flags):
        visibility = np.where(points[:, 2] >= _CONFIDENT, VISIBLE, ABSENT)
        faults.note(
            path,
            "visibilities between 0 and 1 are read as a model's confidence: points from "
            f"{_CONFIDENT} up are visible, and the rest absent",
        )
    else:
        raise ValueError("a visibility is not 0, 1 or 2, nor a confidence from 0 to 1")
    if not np.isfinite(positions).all():
        if not np.isfinite(positions[visibility > ABSENT]).all():
            raise ValueError("a labelled point is not a finite number")
        positions = np.nan_to_num(positions, posinf=0, neginf=0)
    return positions, visibility.astype(np.int8)


def assemble(
    id: int | str, path: Path, size: Size, count: int, instances: Iterable[Instance], faults: Faults
) -> Picture:
    """A picture of instances that have `count` points. Each mend is announced."""
    kept: dict[object, Instance] = {}
    for written in instances:
        one, posed = written, written.visibility.any()
        if posed and not one.crowd:
            one = _with_scale(_without_placeholders(one, faults), size, faults)
        if not posed and not (one.box[2:] > one.box[:2]).any():
            faults.mend(one.place, "has no points and an empty box, and is left out")
        elif (key := (one.category, one.box.tobytes(), one.keypoints.tobytes())) in kept:
            faults.mend(one.place, "repeats an earlier instance, and is left out")
        else:
            kept[key] = one
    found = kept.values()
    return Picture(
        id,
        path,
        size,
        boxes=np.array([one.box for one in found], float).reshape(-1, 4),
        keypoints=np.array([one.keypoints for one in found], float).reshape(-1, count, 2),
        visibility=np.array([one.visibility for one in found], np.int8).reshape(-1, count),
        areas=np.array([one.area or _estimated_area(one.box) for one in found], float),
        crowd=np.array([one.crowd for one in found], bool),
        categories=tuple(one.category for one in found),
    )


def _estimated_area(box: Array) -> float:
    return geometry.AREA_OF_BOX * float(geometry.box_area(box))


def _without_placeholders(one: Instance, faults: Faults) -> Instance:
    """Some tools put an unlabelled point at the origin, and still flag it as labelled."""
    x, y, right, bottom = one.box.tolist()
    if max(x, y) <= max(_FLAT_PIXELS, (right - x) / 4, (bottom - y) / 4):
        return one
    at_origin = (np.abs(one.keypoints + 0.25) < 0.3).all(1) & (one.visibility > ABSENT)  # 0 or -0.5
    if not at_origin.any():
        return one
    faults.mend(one.place, "has points at (0, 0), far from its box, which count as not labelled")
    return one._replace(visibility=np.where(at_origin, np.int8(ABSENT), one.visibility))


def _with_scale(one: Instance, size: Size, faults: Faults) -> Instance:
    """OKS divides by the area, so against a flat box or a token area every point is a miss."""
    sides = one.box[2:] - one.box[:2]
    short, long = sorted(sides.tolist())
    if short < min(_FLAT_PIXELS, long / 10) or long < 1:
        usable = np.maximum(sides, long / 4 if long >= 1 else min(size) / 10)
        before, after = ("{:.4g}x{:.4g}".format(*each) for each in (sides, usable))
        faults.mend(one.place, f"its box of {before} gives no scale, and is widened to {after}")
        box = one.box + np.concatenate([sides - usable, usable - sides]) / 2
        return one._replace(box=box, area=max(one.area or 0, _estimated_area(box)))
    if one.area and one.area <= 1 and short * long > 100:
        faults.mend(one.place, f"its area of {one.area:g} gives no scale, so its box's is used")
        return one._replace(area=None)
    return one
