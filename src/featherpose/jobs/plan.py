"""Giving every input outputs of its own, which overwrite nothing.

An input's outputs take its name, with `-2`, `-3` and so on if that is taken. A name that the same
job has finished is skipped, and one that it left unfinished is used again.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from featherpose.datasets.paths import fold
from featherpose.errors import FeatherposeError
from featherpose.files import naming, numbered, visible_files
from featherpose.jobs.outputs import Item, Settings
from featherpose.media.camera import camera_number
from featherpose.media.images import is_picture
from featherpose.media.sources import frame_files, is_video
from featherpose.model import Model
from featherpose.progress import say

Fail = Callable[[FeatherposeError], None]


def plan(
    sources: Sequence[str], out: Path, model: Model, settings: Settings, track: bool, fail: Fail
) -> list[Item]:
    """With `track`, a folder is one clip. A source that cannot be listed goes to `fail`."""
    files = [model.path, *(model.path.parent / n.file for n in model.manifest.networks.values())]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    items, seen = [], set()
    taken: set[str] = set()
    names: dict[tuple[str, bool], Iterator[str]] = {}  # so that namesakes do not try the same ones
    for source in sources:
        try:
            for path, name, clip in _inputs(source, out, track, len(sources) > 1, fail):
                location = path if camera_number(path) is not None else os.path.abspath(path)
                if location in seen:
                    continue
                seen.add(location)
                identity = repr((location, _stamp(location), digest, settings))
                job = hashlib.sha256(identity.encode()).hexdigest()[:20]
                item = Item(path, location, clip, str(out.absolute() / name), job)
                bases = names.setdefault((item.base, clip), numbered(item.base))
                items.append(_claim(item, bases, settings.endings(clip), taken))
        except FeatherposeError as error:
            fail(error)
    return items


def _inputs(
    source: str, out: Path, track: bool, nested: bool, fail: Fail
) -> Iterator[tuple[str, Path, bool]]:
    """Each input's path, the name of its outputs, and whether it is a clip."""
    if (number := camera_number(source)) is not None:
        yield source, Path(f"camera-{number}"), True
        return
    path = Path(source)
    with naming(path):
        path.stat()
    own_name = path.resolve().name or "root"
    if not path.is_dir():
        yield source, Path(path.stem), is_video(path)
    elif out.resolve() == path.resolve():
        raise FeatherposeError(f"{path}: --out must not be the folder that is read")
    elif track:
        frame_files(path)
        yield source, Path(own_name), True
    else:
        files = visible_files(path, out, fail)
        media = [file for file in files if is_picture(file) or is_video(file)]
        if not media:
            raise FeatherposeError(f"{path}: holds no pictures or videos")
        if others := [file for file in files if not (is_picture(file) or is_video(file))]:
            say(f"{path}: passing over {len(others)} other files, such as {others[0].name}")
        for file in media:
            name = Path(own_name if nested else "", file.relative_to(path)).with_suffix("")
            yield str(file), name, is_video(file)


def _stamp(location: str) -> object:
    """What changes when the input does."""
    if camera_number(location) is not None:
        return time.time_ns()
    path = Path(location)
    try:
        files = frame_files(path) if path.is_dir() else [path]
        return [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    except OSError:
        return None  # reading it will name the cause


def _claim(first: Item, bases: Iterator[str], endings: list[str], taken: set[str]) -> Item:
    for base in bases:
        item = replace(first, base=base)
        names = [fold(item.base + ending) for ending in (*endings, ".unfinished")]
        if taken.intersection(names):
            continue
        there = [os.path.lexists(item.base + ending) for ending in endings]
        if holder := item.reserved_by:
            if holder != item.job:
                continue
        elif all(there) and item.made_by == item.job:
            item = replace(item, finished=True)
        elif any(there):
            continue
        taken.update(names)
        return item
    raise AssertionError
