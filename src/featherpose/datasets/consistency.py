"""Faults that no one record shows: of a whole split, between classes, and between splits."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from featherpose.datasets.clips import clip_name, frame_number
from featherpose.datasets.dataset import ABSENT, Dataset, Faults
from featherpose.errors import counted
from featherpose.geometry import Array

_ENOUGH_INSTANCES = 3


def check(path: Path, parts: dict[str, Dataset], faults: Faults) -> None:
    _check_classes(path, list(parts.values()), faults)
    for name, data in parts.items():
        if problem := _wrong_coordinates(data):
            faults.distrust(path, f"in {name}, {problem}")
        if name != "train" and "train" in parts:
            _check_apart(path, parts["train"], name, data, faults)


def _check_classes(path: Path, parts: list[Dataset], faults: Faults) -> None:
    """A shorter skeleton is padded with zeros to the length of the longest."""
    names = {name for data in parts for name in data.categories.values()}
    if len(names) < 2:
        return
    faults.note(path, f"{len(names)} classes share one skeleton, and count as one class")
    lengths: dict[str, int] = defaultdict(int)
    for data in parts:
        for picture in data.pictures:
            written = (picture.visibility > ABSENT) | (picture.keypoints > 0).any(2)
            for i in np.flatnonzero(picture.posed):
                name = data.categories[picture.categories[i]]
                lengths[name] = max(lengths[name], int(np.flatnonzero(written[i])[-1]) + 1)
    longest = max(lengths, key=lengths.__getitem__, default="")
    for name, length in lengths.items():
        if length < lengths[longest]:
            faults.warning(
                path,
                f"{name!r} has only the first {length} of the {lengths[longest]} points of "
                f"{longest!r}. If they are two skeletons, export each on its own: a model has one",
            )


def _wrong_coordinates(data: Dataset) -> str | None:
    """Another convention than the format's, which every record then follows."""
    pictures = [(p, posed) for p in data.pictures[:500] if (posed := p.posed).any()]
    if not pictures:
        return None
    points = np.concatenate([p.keypoints[posed] for p, posed in pictures])
    labelled = np.concatenate([p.visibility[posed] > ABSENT for p, posed in pictures])
    boxes = np.concatenate([p.boxes[posed] for p, posed in pictures])[:, None]
    sizes = np.concatenate([[p.size] * posed.sum() for p, posed in pictures])[:, None]
    if (points[labelled] <= 1).all() and (points[labelled] % 1).any() and sizes.min() > 8:
        return "all points lie within a pixel of the origin: they must be pixels, not fractions"
    if len(points) < _ENOUGH_INSTANCES:
        return None
    low, high = boxes[..., :2], boxes[..., 2:]

    def share_within(end: Array, margin: Array | float) -> float:
        return float(((points >= low - margin) & (points <= end + margin)).all(2)[labelled].mean())

    if share_within(high, (high - low).max(2, keepdims=True) / 10) < 0.4:
        return (
            "most points lie outside their boxes: perhaps x and y are swapped, or the boxes are "
            "laid out as another format's"
        )
    overflowing = (high > 1.1 * sizes).any(2).mean() > 0.1 and (high >= 2 * low).all()
    if data.coco_ids and overflowing and share_within(high - low, 2.0) > 0.9:
        return "the boxes overflow the pictures: each bbox must end in a width and a height"
    return None


def _check_apart(path: Path, train: Dataset, name: str, data: Dataset, faults: Faults) -> None:
    learnt = {picture.path: picture for picture in train.pictures}
    if both := [picture for picture in data.pictures if picture.path in learnt]:
        unlike = [p for p in both if not np.array_equal(p.keypoints, learnt[p.path].keypoints)]
        if unlike:
            faults.distrust(
                path,
                f"train and {name} give different labels to {unlike[0].path}: perhaps the folder "
                "of one split's pictures is missing",
            )
        else:
            faults.warning(
                path,
                f"{name} shares {counted(len(both), 'picture')} with train, so AP will flatter",
            )
        return
    spans: dict[str, list[int]] = defaultdict(list)
    for picture in train.pictures:
        if frame := _frame(picture.path):
            spans[frame[0]].append(frame[1])
    ends = {clip: (min(numbers), max(numbers)) for clip, numbers in spans.items()}
    frames = (frame for picture in data.pictures if (frame := _frame(picture.path)))
    if between := sum(clip in ends and ends[clip][0] < n < ends[clip][1] for clip, n in frames):
        faults.warning(
            path,
            f"{name} has {counted(between, 'frame')} from between training frames of the same "
            "clip, so AP will flatter",
        )


def _frame(path: Path) -> tuple[str, int] | None:
    """The clip and the number of a picture whose name says that it is a named clip's frame."""
    clip, number = clip_name(path), frame_number(path)
    named = re.search(r".[_-](frame|mp4|mov|avi)[_-]?$", clip, re.IGNORECASE)
    return (clip, number) if named and number is not None else None
