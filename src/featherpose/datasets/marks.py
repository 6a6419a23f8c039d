"""What the labelling tools share: named points on a picture, often with no box and no size."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, VISIBLE, Dataset, Faults, Picture
from featherpose.datasets.instances import Instance, assemble
from featherpose.datasets.paths import find_below
from featherpose.datasets.skeletons import read_skeleton
from featherpose.errors import FeatherposeError, counted
from featherpose.geometry import Array, Size
from featherpose.media.images import picture_size
from featherpose.skeleton import Skeleton, canonical_name, pairs_from_names

MARGIN = 0.15
"""Of a box that is derived from points, on each side, in diagonals of the box around them. Points
that lie in a line still get a box that holds the body."""

Point = tuple[float, float]


@dataclass
class Subject:
    """One animal or person. A point that is not named cannot be seen."""

    points: dict[str, Point] = field(default_factory=dict)
    box: Array | None = None
    kind: str = ""  # the class of its box


class Marked(NamedTuple):
    """A picture that somebody has labelled, as its label file has it."""

    place: str  # that file, with the line or the record
    tried: Sequence[Path]  # where the picture may be, best first
    subjects: list[Subject]
    size: Size | None = None
    split: str = "train"


def places_of(written: str, *folders: Path) -> list[Path]:
    """Where a file that was named on another machine may be: as written, or by its name alone."""
    names = written, PureWindowsPath(written).name
    found = (find_below(folder, name) for name in names for folder in folders)
    return list(dict.fromkeys(Path(os.path.normpath(path)) for path in found))


def first_there(tried: Sequence[Path]) -> Path:
    if found := next(filter(os.path.isfile, tried), None):
        return found
    raise FeatherposeError(
        f"{tried[0].name} is not there. Put it at one of the paths that were tried: "
        + ", ".join(map(str, tried))
    )


def group(points: Iterable[tuple[Any, str, Point]], owners: dict[Any, Subject]) -> list[Subject]:
    """Give each (owner, name, position) to its subject. One with no owner goes to the only subject,
    or to the only box that it lies in."""
    points = list(points)
    owners = {key: Subject() for key, _, _ in points if key is not None} | owners
    subjects = list(owners.values()) or [Subject()]
    for key, name, point in points:
        found = subjects if key is None else [owners[key]]
        if len(found) > 1:
            found = [
                s for s in found if s.box is not None and geometry.inside(np.array(point), s.box)
            ]
        if len(found) != 1 or name in found[0].points:
            raise ValueError(
                f"it is not clear whose {name!r} this is. With several animals in a picture, group "
                "each one's points, or draw a box around each"
            )
        found[0].points[name] = point
    return [subject for subject in subjects if subject.points or subject.box is not None]


def to_splits(
    path: Path,
    marked: Sequence[Marked],
    faults: Faults,
    names: Iterable[str] = (),
    limbs: Iterable[Sequence[Any]] = (),
) -> list[tuple[str, Dataset]]:
    """Points come in the order of `names`, and then as they are first met."""
    subjects = [subject for each in marked for subject in each.subjects if subject.points]
    if not subjects:
        first = "".join(f": {fault.place}: {fault.message}" for fault in faults.errors[:1])
        raise FeatherposeError(f"{path}: no picture has a labelled point{first}")
    spellings = list(dict.fromkeys([*names, *(name for s in subjects for name in s.points)]))
    skeleton = _skeleton(path, spellings, limbs, faults)
    rows = dict(zip(spellings, skeleton.find(spellings), strict=True))
    usual = float(np.median([_diagonal(subject) for subject in subjects]))
    kinds = {subject.kind for subject in subjects}
    if any(subject.box is None for subject in subjects):
        faults.note(path, "where there is no box, the one around the points is used, with a margin")

    def instance(place: str, subject: Subject, size: Size) -> Instance:
        points, visibility = np.zeros((len(skeleton), 2)), np.full(len(skeleton), ABSENT, np.int8)
        for name, point in subject.points.items():
            if not (np.abs(np.array(point) / size - 0.5) <= 1).all():
                where = "({:g}, {:g}), far outside its {}x{} picture".format(*point, *size)
                raise FeatherposeError(f"{name!r} is at {where}")
            points[rows[name]], visibility[rows[name]] = point, VISIBLE
        box = subject.box
        if box is None:
            # The fewer of its points show, the less they say of its size.
            length = max(_diagonal(subject), usual * np.mean(visibility == ABSENT))
            margin = MARGIN * (length if length >= 1 else min(size) / 3)
            box = geometry.box_around(points[visibility > ABSENT])
            box += margin * np.array([-1, -1, 1, 1])
            box = geometry.clip_boxes(box, geometry.frame_box(size))
        return Instance(place, 1, box, points, visibility)

    parts: dict[str, dict[Path, Picture]] = defaultdict(dict)
    for each in _with_pictures(marked):
        try:
            file = first_there(each.tried)
            size = each.size or picture_size(file)
            own = [instance(each.place, s, size) for s in each.subjects if s.kind in kinds]
        except FeatherposeError as error:
            faults.error(each.place, str(error))
            continue
        picture = assemble(file.stem, file, size, len(skeleton), own, faults)
        earlier = parts[each.split].setdefault(file, picture)
        if not np.array_equal(earlier.keypoints, picture.keypoints):
            faults.error(each.place, f"{file} has other labels already. Keep one set of them")
    if not parts:
        raise FeatherposeError(f"{faults.errors[-1].place}: {faults.errors[-1].message}")
    name = path.resolve().name
    return [
        (split, Dataset(name, skeleton, _with_own_ids(list(own.values())), categories={1: name}))
        for split, own in parts.items()
    ]


def _with_pictures(marked: Sequence[Marked]) -> Sequence[Marked]:
    """A project that has lost all of its pictures is told so once."""
    if not any(os.path.isfile(path) for each in marked for path in each.tried):
        try:
            first_there(marked[0].tried)
        except FeatherposeError as error:
            lost = counted(len(marked), "picture")
            raise FeatherposeError(f"{marked[0].place}: found none of {lost}. {error}") from None
    return marked


def _with_own_ids(pictures: list[Picture]) -> list[Picture]:
    """Each of DeepLabCut's folders may hold an `img001.png`."""
    if len({picture.id for picture in pictures}) == len(pictures):
        return pictures
    root = os.path.commonpath([picture.path.absolute() for picture in pictures])
    return [replace(p, id=p.path.absolute().relative_to(root).as_posix()) for p in pictures]


def _diagonal(subject: Subject) -> float:
    return float(np.hypot(*np.ptp(list(subject.points.values()), axis=0)))


def _skeleton(
    path: Path, spellings: list[str], limbs: Iterable[Sequence[Any]], faults: Faults
) -> Skeleton:
    """Limbs join names, even those that are numbers. `leftear` pairs with `rightear`."""
    first = {canonical_name(name): name for name in reversed(spellings)}
    names = [name for name in spellings if first[canonical_name(name)] == name]
    index = {name: k for k, name in enumerate(names)}
    ends = [[index.get(str(end), f"{end}") for end in limb] for limb in limbs]
    skeleton = read_skeleton(path, faults, names, ends, None, from_zero=True)
    spaced = [re.sub("(?i)left|right", r" \g<0> ", name) for name in names]
    return replace(skeleton, flip_pairs=pairs_from_names(spaced) or skeleton.flip_pairs)
