"""Which of the data's pictures and points a prediction is about."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from featherpose.datasets.clips import frame_number, source_name
from featherpose.datasets.dataset import Dataset
from featherpose.datasets.values import identifier
from featherpose.errors import FeatherposeError, counted
from featherpose.files import fold
from featherpose.geometry import Array
from featherpose.progress import say
from featherpose.skeleton import Skeleton

_Key = int | str
_PREDICT_PICTURES = "Predict on the labelled pictures themselves, whose names tell them apart."


class Record(NamedTuple):
    """One record of a results file."""

    image: _Key
    file_name: str
    frame: _Key | None
    tracked: bool
    category: _Key | None
    score: float
    values: Array


@dataclass(frozen=True)
class Match:
    """Records and pictures, joined by a key that both have."""

    by: str
    records: Sequence[Record]
    keys: Sequence[_Key]  # of each record
    pictures: dict[_Key, int]  # the index of the picture that has each key
    count: int

    @property
    def numbered(self) -> bool:
        return all(isinstance(key, int) for key in self.keys)

    @property
    def strangers(self) -> list[_Key]:
        return [key for key in dict.fromkeys(self.keys) if key not in self.pictures]

    def grouped(self, step: int = 0) -> list[list[Record]]:
        """Each picture's records, after `step` is added to their numbers."""
        groups: list[list[Record]] = [[] for _ in range(self.count)]
        for key, record in zip(self.keys, self.records, strict=True):
            if (
                index := self.pictures.get(key + step if isinstance(key, int) else key)
            ) is not None:
                groups[index].append(record)
        return groups


def match_pictures(
    path: Path, records: Sequence[Record], data: Dataset, others: Sequence[Path]
) -> Match:
    """One rule serves the whole file, since an id may be another picture's name or frame.

    A record that names one of the `others`, of another split, is not given to its namesake.
    """
    if any(record.file_name for record in records):
        match = _by_file_name(path, records, data, others)
    elif _are_frames(path, records, data):
        match = _by_frame(path, records, data)
    else:
        match = _by_id(path, records, data)
    if strangers := match.strangers:
        groups = match.grouped()
        bare = [p for p, group in zip(data.pictures, groups, strict=True) if not group]
        missed = [picture for picture in bare if picture.posed.any()]
        problem = (
            f"{path}: has results for {counted(len(strangers), 'image')} that {data.name} lacks, "
            f"such as {strangers[0]}"
        )
        # Results for a larger set are fine. As many strangers as pictures without results are not.
        if not any(groups) or (match.by != "frame" and 2 * len(missed) >= len(strangers)):
            first = (missed or bare)[0]
            raise FeatherposeError(
                f"{problem}, and none for {len(missed or bare):,} that it has, such as "
                f"{first.path.name} (id {first.id}). Give each record the labels' image_id, or "
                "its picture's file_name."
            )
        say(f"{problem}. They are left out.")
    return match


def _by_id(path: Path, records: Sequence[Record], data: Dataset) -> Match:
    """By the pictures' ids, or by their names less the suffix if more records fit those."""
    keys = [record.image for record in records]
    options = []
    own_keys: dict[str, Callable[[int], _Key]] = {
        "image_id": lambda i: data.pictures[i].id,
        "name": lambda i: data.pictures[i].path.stem,
        "file name": lambda i: data.pictures[i].path.name,
    }
    for by, own in own_keys.items():
        holders = defaultdict(list)
        for i in range(len(data)):
            holders[identifier(own(i))].append(i)
        options.append((by, {key: holders[key] for key in keys if key in holders}))
    by, found = max(options, key=lambda option: len(option[1]))
    for key, indices in found.items():
        if len(indices) > 1:
            raise _namesakes(path, key)
    return Match(by, records, keys, {key: i for key, [i] in found.items()}, len(data))


def _namesakes(path: Path, name: _Key) -> FeatherposeError:
    return FeatherposeError(
        f"{path}: several pictures are called {name}. Give each record a file_name with its folder."
    )


def _by_file_name(
    path: Path, records: Sequence[Record], data: Dataset, others: Sequence[Path]
) -> Match:
    """By the longest ending that two paths share. Of namesakes, the closest has the picture."""
    holders: dict[tuple[_Key, ...], list[int]] = defaultdict(list)
    for i, picture in enumerate(data.pictures):
        for stem in {picture.path.stem, source_name(picture.path)}:
            for ending in _endings(picture.path.parent.parts, stem):
                holders[ending].append(i)
    known = holders.keys() | {x for file in others for x in _endings(file.parent.parts, file.stem)}
    ids = {identifier(picture.id): i for i, picture in enumerate(data.pictures)}
    keys = [record.file_name or record.image for record in records]
    pictures: dict[_Key, int] = {key: ids[key] for key in keys if key in ids}
    claims: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for name, image in {r.file_name: r.image for r in records if r.file_name}.items():
        written = PureWindowsPath(name)
        endings = _endings(written.parent.parts, written.stem)
        if (ending := next((ending for ending in endings if ending in known), ())) in holders:
            found = holders[ending]
            if len(found) > 1:
                found = [i for i in found if data.pictures[i].path.suffix == written.suffix]
            if len(found) > 1:
                found = [i for i in found if data.coco_ids and data.pictures[i].id == image]
            if len(found) != 1:
                raise _namesakes(path, name)
            claims[found[0]].append((len(ending), name))
    for i, names in claims.items():
        names.sort(reverse=True)
        if len(names) > 1 and names[0][0] == names[1][0]:
            raise FeatherposeError(
                f"{path}: {names[0][1]} and {names[1][1]} could both be {data.pictures[i].path}. "
                "Keep only the results of the pictures that are labelled."
            )
        pictures[names[0][1]] = i
    return Match("file_name", records, keys, pictures, len(data))


def _endings(folders: tuple[str, ...], stem: str) -> list[tuple[_Key, ...]]:
    """A name under its last three folders, then two, one and none."""
    parts = (*map(fold, folders[-3:]), identifier(fold(stem)))
    return [parts[start:] for start in range(len(parts))]


def _are_frames(path: Path, records: Sequence[Record], data: Dataset) -> bool:
    if not records or not all(isinstance(record.image, int) for record in records):
        return False
    if all(isinstance(record.frame, int) for record in records):
        return True
    # Release 0.1.0 gave a clip's records only a track_id, and the frame's index as the image_id.
    from_zero = any(r.image == 0 for r in records) and all(p.id != 0 for p in data.pictures)
    return all(r.tracked for r in records) and (from_zero or path.name.endswith(".coco.json"))


def _by_frame(path: Path, records: Sequence[Record], data: Dataset) -> Match:
    """A clip's frames count from 0. Ids, such as CVAT's, often do not, so the names decide."""
    ids = [picture.id for picture in data.pictures]
    named = [n for picture in data.pictures if (n := frame_number(picture.path)) is not None]
    frames: Sequence[_Key] = named
    if len(set(named)) < len(data):
        if named or 0 not in ids:
            raise FeatherposeError(
                f"{path}: holds the frames of one clip, but the pictures of {data.name} do not "
                f"each have a frame's number of their own. {_PREDICT_PICTURES}"
            )
        frames = ids
    elif min(named) == 1 and ids != [n + 1 for n in named]:
        if ids != [n - 1 for n in named]:
            raise FeatherposeError(
                f"{path}: counts a clip's frames from 0, but the first picture of {data.name} has "
                f"the number 1, and could be frame 0 or frame 1. {_PREDICT_PICTURES}"
            )
        frames = ids
    keys = [record.image if record.frame is None else record.frame for record in records]
    return Match("frame", records, keys, {frame: i for i, frame in enumerate(frames)}, len(data))


def shared_points(data: Dataset, skeleton: Skeleton, whose: str) -> tuple[Dataset, list[int]]:
    """The labels of the points that `skeleton` has too, and where it has each."""
    found = skeleton.shared(data.skeleton)
    shared = [k for k, i in enumerate(found) if i is not None]
    if 2 * len(shared) < len(found):
        raise FeatherposeError(
            f"{whose} ({', '.join(skeleton.names[:3])}, ...) are not those of "
            f"{data.name} ({', '.join(data.skeleton.names[:3])}, ...). Train a model on this data."
        )
    order = [i for i in found if i is not None]
    if len(shared) == len(found):
        return data, order
    names, sigmas = zip(
        *((data.skeleton.names[k], data.skeleton.sigmas[k]) for k in shared), strict=True
    )
    part = data.matched_to(Skeleton.from_names(names, sigmas=sigmas))
    if not part.people:
        raise FeatherposeError(f"{whose} are never labelled in {data.name}")
    return replace(part, name=f"{data.name} ({len(shared)} of its {len(found)} points)"), order
