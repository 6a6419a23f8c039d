"""What a dataset holds, and the faults that show only when its pictures are opened."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Picture
from featherpose.datasets.opening import Splits
from featherpose.errors import FeatherposeError, counted
from featherpose.inference.runtime import available_cores
from featherpose.media.images import picture_size, read_reduced
from featherpose.progress import progress_bar

DECODED_PICTURES = 2000
"""A larger dataset has only its pictures' headers read."""

_STRAY = "a labelled point lies far from its box, or the picture was resized after labelling"


def check(splits: Splits) -> None:
    """Add to the faults that reading the labels found."""
    faults, skeleton = splits.faults, splits.skeleton
    _check_pictures(splits)
    if not any(data.people for data in splits.parts.values()):
        faults.error(splits.path, "no picture has a labelled point")
    elif train := splits.parts.get("train"):
        counts = sum((picture.visibility > ABSENT).sum(0) for picture in train.pictures)
        for k in np.flatnonzero(counts == 0):
            faults.warning(splits.path, f"{skeleton.names[k]!r} is never labelled in train")
        if not splits.parts.get("val"):
            held = train.hold_out()[1]
            faults.note(
                splits.path,
                f"there is no validation split, so a seeded one of {counted(len(held), 'picture')} "
                f"is held out of training: {held.name}",
            )
    if not skeleton.flip_pairs:
        faults.note(
            splits.path,
            "no sure left and right pairs, so training will not flip pictures. To flip, name the "
            "points left_... and right_..., or give a flip_idx",
        )


def size_mismatch(picture: Picture, size: geometry.Size) -> str | None:
    if size == picture.size:
        return None
    turned = size == picture.size[::-1]
    cause = "they ignore its rotation tag" if turned else "it was resized after labelling"
    return "is {}x{}, but its labels are for {}x{}: perhaps {}".format(*size, *picture.size, cause)


def _check_pictures(splits: Splits) -> None:
    pictures = [picture for data in splits.parts.values() for picture in data.pictures]
    present = [picture for picture in pictures if os.path.isfile(picture.path)]
    if pictures and not present:
        splits.faults.error(
            splits.path,
            f"none of its {len(pictures):,} pictures is there; the first should be "
            f"{pictures[0].path}. Export again with the pictures.",
        )
        return

    decoded = len(pictures) <= DECODED_PICTURES

    def inspect(picture: Picture) -> geometry.Size | FeatherposeError:
        try:
            return read_reduced(picture.path, 64)[1] if decoded else picture_size(picture.path)
        except FeatherposeError as error:
            return error

    with (
        ThreadPoolExecutor(available_cores()) as pool,
        progress_bar("checking", len(pictures)) as show,
    ):
        # Headers are read under one lock, so threads would only wait for each other.
        sizes = (pool.map if decoded else map)(inspect, pictures)
        for done, (picture, size) in enumerate(zip(pictures, sizes, strict=True)):
            show(done, f"{done:,} pictures")
            if isinstance(size, FeatherposeError):
                splits.faults.failed(size)
            elif problem := size_mismatch(picture, size):
                splits.faults.error(picture.path, problem)
            elif _strays(picture):
                splits.faults.warning(picture.path, _STRAY)


def _strays(picture: Picture) -> bool:
    low, high = picture.boxes[:, None, :2], picture.boxes[:, None, 2:]
    apart = np.abs(picture.keypoints - picture.keypoints.clip(low, high)).max(2, initial=0)
    return bool(((apart > (high - low).max(2)) & (picture.visibility > ABSENT)).any())


def summary(splits: Splits) -> list[str]:
    skeleton = splits.skeleton
    lines = [
        f"{name}: {counted(len(data), 'image')}, "
        f"{counted(sum(len(p.boxes) for p in data.pictures), 'instance')} "
        f"({data.people:,} with points), "
        f"{counted(sum(not len(p.boxes) for p in data.pictures), 'empty image')}"
        for name, data in splits.parts.items()
    ]
    images = sum(map(len, splits.parts.values()))
    total = sum(len(p.boxes) for data in splits.parts.values() for p in data.pictures)
    pairs = ", ".join(f"{skeleton.names[a]}/{skeleton.names[b]}" for a, b in skeleton.flip_pairs)
    return [
        *lines,
        f"in all: {counted(images, 'image')}, {counted(total, 'instance')}",
        f"{counted(len(skeleton), 'point')}: {', '.join(skeleton.names)}",
        f"{counted(len(skeleton.limbs), 'limb')}; flip pairs: {pairs or 'none'}",
    ]
