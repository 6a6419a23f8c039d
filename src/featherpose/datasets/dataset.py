"""The one form that every label format is read into."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from featherpose.datasets.clips import choose_held_out, find_clips
from featherpose.errors import FeatherposeError
from featherpose.geometry import AREA_OF_BOX, Array, Size
from featherpose.skeleton import Skeleton

UNKNOWN, ABSENT, HIDDEN, VISIBLE = -1, 0, 1, 2
"""A point's visibility. The last three are COCO's; UNKNOWN is a point that its dataset never
labels, which teaches neither a position nor a low score."""

SPLITS = ("train", "val", "test")
_SPLIT = "(train|val|test)(?:ing|id|idation)?"
HELD_OUT = "held-out slice"
AREA_FROM_BOX = f"{AREA_OF_BOX} x the box"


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
    categories: tuple[int | str, ...] = ()  # (N,) each one's class, as its label file has it

    @property
    def posed(self) -> Array:
        """Which people have at least one labelled point."""
        return (self.visibility > ABSENT).any(1) & ~self.crowd

    @property
    def fingerprint(self) -> str:
        """Tells its file from others, wherever the dataset is moved."""
        size = self.path.stat().st_size if self.path.is_file() else 0
        return hashlib.sha256(f"{size} ".encode() + bytes(Path(self.path.name))).hexdigest()[:10]

    def take(self, people: list[int]) -> "Picture":
        """The picture with only these of its labels."""
        arrays = ("boxes", "keypoints", "visibility", "areas", "crowd")
        categories = tuple(self.categories[i] for i in people)
        return replace(self, categories=categories, **{k: getattr(self, k)[people] for k in arrays})


@dataclass(frozen=True)
class Dataset:
    name: str
    skeleton: Skeleton
    pictures: list[Picture]
    area: str = AREA_FROM_BOX  # where the areas that scale OKS come from
    categories: dict[int | str, str] = field(default_factory=dict)  # each class's name
    coco_ids: bool = False  # whether pictures and classes have the ids that COCO results give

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
        return replace(self, skeleton=skeleton, pictures=pictures)

    def hold_out(self, by_clip: bool = True) -> tuple["Dataset", "Dataset"]:
        """Split off about a fifth of the pictures, 250 at most, seeded by their names.

        Frames go by whole clips or in runs. Without `by_clip` they go one by one, as they did for
        the runs and models of release 0.1.0.
        """
        paths = [picture.path for picture in self.pictures]
        singly = [[i] for i in range(len(self))]
        clips = find_clips(paths) if by_clip else singly
        held = choose_held_out(paths, [bool(p.posed.any()) for p in self.pictures], clips)
        kept = [picture for i, picture in enumerate(self.pictures) if i not in held]
        name = f"{self.name} ({HELD_OUT}{'' if clips == singly else ', by clip'})"
        return replace(self, pictures=kept), replace(
            self, name=name, pictures=[self.pictures[i] for i in sorted(held)]
        )


@dataclass(frozen=True)
class Fault:
    """Something wrong with, or worth knowing about, a dataset. An error stops training."""

    level: str  # "error", "warning" or "note"
    place: str  # a file, with its line or record where it has one
    message: str
    readable: bool = False  # for an error: the labels were read whole, but cannot be trusted

    def __str__(self) -> str:
        return f"{self.level}: {self.place}: {self.message}"


@dataclass
class Faults:
    """Collects every fault, so that one run reports them all."""

    found: list[Fault] = field(default_factory=list)
    mended: bool = False  # whether the labels were read other than as release 0.1.0 read them
    _noted: set[Fault] = field(default_factory=set)

    def error(self, place: object, message: str) -> None:
        self.found.append(Fault("error", str(place), message))

    def distrust(self, place: object, message: str) -> None:
        self.found.append(Fault("error", str(place), message, readable=True))

    def mend(self, place: object, message: str, level: str = "warning") -> None:
        self.mended = True
        self.found.append(Fault(level, str(place), message))

    def failed(self, error: FeatherposeError) -> None:
        """Keep an error whose message opens with its file."""
        self.error(*str(error).partition(": ")[::2])

    def warning(self, place: object, message: str) -> None:
        self.found.append(Fault("warning", str(place), message))

    def note(self, place: object, message: str) -> None:
        """Said once, however many records give cause."""
        if (fault := Fault("note", str(place), message)) not in self._noted:
            self._noted.add(fault)
            self.found.append(fault)

    @property
    def errors(self) -> list[Fault]:
        return [fault for fault in self.found if fault.level == "error"]


def folder_split(folder: Path) -> str | None:
    """The split that a folder's name speaks of, or that a folder above it is named for."""
    above = (name for name in folder.parts[::-1] if re.fullmatch(f"(?i){_SPLIT}", name))
    return split_name(folder.name) or split_name(next(above, ""))


def split_name(text: str) -> str | None:
    """The split, "train", "val" or "test", that a key or a file's name speaks of."""
    found = re.findall(f"(?<![a-z]){_SPLIT}(?![a-z])", text.lower())
    return found[-1] if found else None
