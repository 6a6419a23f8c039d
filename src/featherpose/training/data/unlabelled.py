"""What `--unlabelled` names: photos, clips, folders of either, or a detector's boxes."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.files import naming, read_json, visible_files
from featherpose.geometry import Array
from featherpose.media.images import is_picture, write_image
from featherpose.media.sources import is_video, read_frames
from featherpose.progress import say

FRAME_SECONDS = 1.0
"""A clip gives one frame this often. Closer ones teach little more."""


class Photo(NamedTuple):
    path: Path
    boxes: Array | None = None  # (N, 5) x1 y1 x2 y2 score, if a detector has been over it


def list_unlabelled(sources: Sequence[str], skip: Path) -> list[Photo]:
    """Photos and clips. A JSON of boxes stands for every photo below its own folder."""
    found = []
    for source in map(Path, sources):
        if not source.exists():
            raise FeatherposeError(f"{source}: no such file or folder")
        if source.suffix.lower() == ".json" and source.is_file():
            photos = _with_boxes(source, skip)
        else:
            files = visible_files(source, skip) if source.is_dir() else [source]
            photos = [Photo(file) for file in files if is_picture(file) or is_video(file)]
        if not photos:
            raise FeatherposeError(f"{source}: holds no photos or clips")
        found += photos
    return found


def _with_boxes(path: Path, skip: Path) -> list[Photo]:
    boxes = defaultdict(list)
    try:
        for record in read_json(path):
            x, y, width, height = record["bbox"]
            if record.get("category_id", 1) == 1:
                boxes[record["image_id"]].append((x, y, x + width, y + height, record["score"]))
        photos = []
        for file in filter(is_picture, visible_files(path.parent, skip)):
            name = file.as_posix().removeprefix(f"{path.parent.as_posix()}/")
            photos.append(Photo(file, np.array(boxes.pop(name, []), np.float32).reshape(-1, 5)))
    except (KeyError, TypeError, ValueError) as error:
        raise FeatherposeError(
            f"{path}: not COCO results: a list of records with an image_id, a score and a bbox"
        ) from error
    if boxes:
        raise FeatherposeError(
            f"{path}: the image_id {next(iter(boxes))!r} is not the path of a photo from its folder"
        )
    return photos


def with_frames(photos: Sequence[Photo], folder: Path) -> Iterator[Photo]:
    """The photos, with each clip replaced by some of its frames, which are kept in `folder`."""
    for photo in photos:
        if not is_video(photo.path):
            yield photo
            continue
        frames = []
        try:
            with naming(photo.path), photo.path.open("rb") as file:
                own = folder / hashlib.file_digest(file, "sha256").hexdigest()[:20]
            frames = [own]
            if not (own / ".whole").exists():
                _extract(photo.path, own)
        except FeatherposeError as error:
            say(f"passing over the rest of {error}")
        yield from (Photo(path) for own in frames for path in sorted(own.glob("[0-9]*.jpg")))


def _extract(clip: Path, folder: Path) -> None:
    due = -math.inf
    for index, time, image in read_frames(clip, 30.0):
        if time >= due:
            write_image(folder / f"{index:08}.jpg", image)
            due = time + FRAME_SECONDS - 1e-3
    with naming(folder):
        (folder / ".whole").touch()
