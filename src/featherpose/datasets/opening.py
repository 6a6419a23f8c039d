"""From a folder, a label file or a zip to a dataset's splits."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from featherpose.datasets import consistency
from featherpose.datasets.archive import unpack
from featherpose.datasets.dataset import HIDDEN, SPLITS, VISIBLE, Dataset, Fault, Faults
from featherpose.datasets.readers import Scratch, read_file, read_folder
from featherpose.errors import FeatherposeError, unknown
from featherpose.files import PathLike, naming
from featherpose.skeleton import Skeleton


@dataclass
class Splits:
    path: Path  # as the user gave it
    root: Path  # where its files lie
    parts: dict[str, Dataset]
    faults: Faults
    as_written: dict[str, Skeleton]  # each split's points in its own file's order

    @property
    def skeleton(self) -> Skeleton:
        return next(iter(self.parts.values())).skeleton

    def for_training(self, by_clip: bool = True) -> tuple[Dataset, Dataset]:
        """The pictures to learn from, and those to validate on. See `Dataset.hold_out`."""
        if not self.parts.get("train"):
            raise FeatherposeError(
                f"{self.path}: has no training split, only {', '.join(self.parts)}"
            )
        if self.parts.get("val"):
            return self.parts["train"], self.parts["val"]
        return self.parts["train"].hold_out(by_clip)

    def named(self, split: str) -> Dataset:
        """A split, or "holdout" for the slice that training holds out when there is no val."""
        if split == "holdout" and "train" in self.parts:
            return self.parts["train"].hold_out()[1]
        if split not in self.parts:
            raise unknown("split", split, [*self.parts, *["holdout"] * ("train" in self.parts)])
        return self.parts[split]

    def describe(self, fault: Fault | Exception) -> str:
        """A fault's line, with files named as the user knows them."""
        return _unzipped(str(fault), self.root, self.path)

    def require_no_errors(self) -> None:
        if errors := self.faults.errors:
            more = f" (and {len(errors) - 1} more: run featherpose check)" * (len(errors) > 1)
            raise FeatherposeError(self.describe(errors[0]).removeprefix("error: ") + more)


@contextmanager
def open_dataset(source: PathLike) -> Iterator[Splits]:
    """Read the labels afresh. A zip's pictures, and a video's frames, last until the block ends."""
    path = Path(source)
    if not os.path.exists(path):
        raise FeatherposeError(f"{path}: no such file or folder")
    with ExitStack() as stack:

        def folder() -> Path:
            temporary = tempfile.TemporaryDirectory(prefix="featherpose-")
            return Path(stack.enter_context(temporary)).resolve()

        if path.suffix.lower() != ".zip" or path.is_dir():
            yield _read(path, path, cache(folder))
            return
        root = folder() / (path.stem.strip(".") or "zip")
        with naming(root):
            root.mkdir()
        unpack(path, root)
        try:
            yield _read(path, root, cache(folder))
        except FeatherposeError as error:
            raise FeatherposeError(_unzipped(str(error), root, path)) from error


def _unzipped(message: str, root: Path, path: Path) -> str:
    return message.replace(str(root), str(path))


def _read(path: Path, root: Path, scratch: Scratch) -> Splits:
    faults = Faults()
    with naming(path):
        found = (read_folder if root.is_dir() else read_file)(root, scratch, faults)
    found.sort(key=lambda each: SPLITS.index(each[0]))
    skeleton = found[0][1].skeleton
    parts: dict[str, Dataset] = {}
    for split, data in found:
        if len(data.skeleton) != len(skeleton) or None in data.skeleton.find(skeleton.names):
            raise FeatherposeError(
                f"{path}: {found[0][1].name} and {data.name} have different points. Give one."
            )
        data = data.matched_to(skeleton)
        parts[split] = _merged(path, split, parts[split], data) if split in parts else data
    pictures = [picture for data in parts.values() for picture in data.pictures]
    if not any((picture.visibility == VISIBLE).any() for picture in pictures):
        for picture in pictures:  # with no 2 anywhere, 1 means visible
            picture.visibility[picture.visibility == HIDDEN] = VISIBLE
    consistency.check(path, parts, faults)
    return Splits(path, root, parts, faults, {split: data.skeleton for split, data in found[::-1]})


def _merged(path: Path, split: str, a: Dataset, b: Dataset) -> Dataset:
    if {picture.path for picture in a.pictures} & {picture.path for picture in b.pictures}:
        raise FeatherposeError(
            f"{path}: two label files describe the same {split} pictures. Give one of the files."
        )
    pictures = a.pictures + b.pictures
    distinct = len({picture.id for picture in pictures}) == len(pictures)
    coco_ids = distinct and a.coco_ids and b.coco_ids and a.categories == b.categories
    if not coco_ids:
        pictures = [replace(picture, id=picture.path.stem) for picture in pictures]
    area = a.area if a.area == b.area else f"{a.area} + {b.area}"
    name, categories = f"{a.name} + {b.name}", a.categories | b.categories
    return Dataset(name, a.skeleton, pictures, area, categories, coco_ids)
