"""The one form that every label format is read into."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array, Size
from featherpose.skeleton import Skeleton

UNKNOWN, ABSENT, HIDDEN, VISIBLE = -1, 0, 1, 2
"""A point's visibility. The last three are COCO's; UNKNOWN is a point that its dataset never
labels, which teaches neither a position nor a low score."""


@dataclass(frozen=True, eq=False)
class Picture:
    """A picture and its N labelled people, in pixels of the upright picture."""

    id: int | str
    path: Path
    size: Size
    boxes: Array  # (N, 4) x1 y1 x2 y2
    keypoints: Array  # (N, K, 2)
    visibility: Array  # (N, K)
    areas: Array  # (N,)
    crowd: Array  # (N,) True for a region of many people
    complete: bool = True  # False if it may show people who have no label
    model_labelled: bool = False  # True for an unlabelled photo, once a teacher has labelled it

    @property
    def posed(self) -> Array:
        """Which people have at least one labelled point."""
        return (self.visibility > ABSENT).any(1) & ~self.crowd


@dataclass(frozen=True)
class Dataset:
    name: str
    skeleton: Skeleton
    pictures: list[Picture]

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def people(self) -> int:
        """How many people have labelled points."""
        return sum(int(picture.posed.sum()) for picture in self.pictures)

    def matched_to(self, skeleton: Skeleton) -> "Dataset":
        """The same labels in the order of another skeleton, matched by name."""
        found = self.skeleton.find(skeleton.names)
        if found == list(range(len(self.skeleton))):
            return replace(self, skeleton=skeleton)
        order = [i or 0 for i in found]
        shared = np.array([i is not None for i in found])
        pictures = [
            replace(
                picture,
                keypoints=picture.keypoints[:, order],
                visibility=np.where(shared, picture.visibility[:, order], np.int8(UNKNOWN)),
            )
            for picture in self.pictures
        ]
        return Dataset(self.name, skeleton, pictures)

    def hold_out(self) -> tuple["Dataset", "Dataset"]:
        """Split off a fifth of the pictures, 250 at most, in an order seeded by their names."""
        ranked = sorted(
            self.pictures,
            key=lambda picture: hashlib.sha256(bytes(Path(picture.path.name))).digest(),
        )
        held = set(ranked[: min(max(1, len(self) // 5), 250)])
        kept = [picture for picture in self.pictures if picture not in held]
        return replace(self, pictures=kept), Dataset(
            f"{self.name} (held-out slice)", self.skeleton, [p for p in self.pictures if p in held]
        )


@dataclass(frozen=True)
class Fault:
    """Something wrong with, or worth knowing about, a dataset. An error stops training."""

    level: str  # "error", "warning" or "note"
    place: str  # a file, with its line or record where it has one
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {self.place}: {self.message}"


@dataclass
class Faults:
    """Collects every fault, so that one run reports them all."""

    found: list[Fault] = field(default_factory=list)

    def error(self, place: object, message: str) -> None:
        self.found.append(Fault("error", str(place), message))

    def failed(self, error: FeatherposeError) -> None:
        """Keep an error whose message opens with its file."""
        self.error(*str(error).partition(": ")[::2])

    def warning(self, place: object, message: str) -> None:
        self.found.append(Fault("warning", str(place), message))

    def note(self, place: object, message: str) -> None:
        self.found.append(Fault("note", str(place), message))

    @property
    def errors(self) -> list[Fault]:
        return [fault for fault in self.found if fault.level == "error"]


def split_name(text: str) -> str | None:
    """The split, "train", "val" or "test", that a key or a file's name speaks of."""
    found = re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", text.lower())
    return found[-1] if found else None
